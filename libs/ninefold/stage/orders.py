"""How a subtask reaches a worker."""

from collections.abc import Callable
from typing import Protocol

from pydantic import BaseModel

Progress = Callable[[float], None]


def between(progress: Progress, start: float, end: float) -> Progress:
    return lambda share: progress(start + share * (end - start))


class Order(BaseModel):
    """A subtask as it reaches a worker, through this party's own store."""

    kind: str
    arguments: str
    line: int | None = None
    """If other parties work on the subtask too, their workers talk under this rank."""
    repeated: bool = False
    """This party has done its side before, so doing it again is no progress."""


class WorkerPool(Protocol):
    async def do(self, order: Order, progress: Progress) -> None:
        """Orders get a worker in turn. Raises the subtask's error, or TemporaryError if its worker is lost."""

    async def do_beside(self, order: Order) -> None:
        """Does an order that cannot wait for others to end. It gets a new worker, however busy the party is."""
