"""Sends a job's result: as it is stored, or a table as CSV."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Iterator
from typing import BinaryIO

from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from ninefold.errors import NinefoldError
from ninefold.party.party import Party
from ninefold_coordinator.console.figures import csv_name
from ninefold_coordinator.job import Job

BLOCK_BYTES = 1024 * 1024
MOST_CONVERSIONS = 4
"""Each is a process, so further downloads wait."""


class Downloads:
    def __init__(self, party: Party) -> None:
        self._party, self._turns = party, asyncio.Semaphore(MOST_CONVERSIONS)

    async def of(self, job: Job, name: str) -> Response:
        stored = job.results()
        paths = {csv_name(one): path for one, path in stored.items()} | stored
        try:
            file = await asyncio.to_thread(self._party.storage.open, paths[name])
        except (KeyError, FileNotFoundError):
            raise HTTPException(404, f"Job {job.id} has no result {name!r} in this party's storage.") from None
        if name in stored:
            return StreamingResponse(_blocks(file), media_type="application/octet-stream")
        file.close()
        return _CsvResponse([str(self._party.home.path), paths[name]], self._turns)


class _CsvResponse(Response):
    """The converting process lives as long as the response is being sent."""

    def __init__(self, arguments: list[str], turns: asyncio.Semaphore) -> None:
        super().__init__()
        self._command, self._turns = [sys.executable, "-P", "-m", "ninefold.runtime.csv_export", *arguments], turns

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with self._turns:
            process = await asyncio.create_subprocess_exec(
                *self._command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE
            )

            async def blocks(block: bytes) -> AsyncIterator[bytes]:
                while block:
                    yield block
                    block = await _read(process)

            try:
                # A failure before the first block gets an error's status. A later one breaks the connection off.
                await StreamingResponse(blocks(await _read(process)), media_type="text/csv")(scope, receive, send)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()


async def _read(process: asyncio.subprocess.Process) -> bytes:
    """Gives no bytes only once the whole table has been written."""
    assert process.stdout is not None
    block = await process.stdout.read(BLOCK_BYTES)
    if not block and await process.wait():
        raise NinefoldError("The result could not be converted to CSV. See the coordinator's log.")
    return block


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while block := file.read(BLOCK_BYTES):
            yield block
