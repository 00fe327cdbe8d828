"""Settling futures that their holders are free to ignore or to cancel."""

import asyncio
from typing import Any, TypeVar

from ninefold.errors import Unavailable

T = TypeVar("T")

Receipt = asyncio.Future[None]

MAX_UNCONFIRMED_BYTES = 16 << 20
"""With more than this on its way to the bus, `publish` waits, so that a fast publisher cannot fill memory."""


def confirmed() -> Receipt:
    receipt: Receipt = asyncio.get_running_loop().create_future()
    receipt.set_result(None)
    return receipt


def fulfil(future: asyncio.Future[T], result: T) -> None:
    if not future.done():
        future.set_result(result)


def refuse(future: asyncio.Future[Any], reason: str) -> None:
    if not future.done():
        future.set_exception(Unavailable(reason))
        future.exception()  # marks it as seen, or asyncio would log each one that is ignored
