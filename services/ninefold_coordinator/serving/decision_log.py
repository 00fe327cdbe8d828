"""Stores a policy's decisions and rewards before they are answered. Concurrent entries share one write."""

import asyncio
import threading
from dataclasses import dataclass, field

from ninefold.errors import NinefoldError, Unavailable
from ninefold.storage.base import Storage
from ninefold.tables.decision_log.journal import JournalWriter
from ninefold_coordinator.serving.prediction_router import Busy

MOST_WAITING = 4096


@dataclass
class _PendingWrite:
    entries: list[bytes] = field(default_factory=list)
    fault: str | None = "its write was interrupted"


class DecisionLog:
    """Appends to the log of one model."""

    def __init__(self, storage: Storage, model: str) -> None:
        self._writer, self._writing, self._open = JournalWriter(storage, model), asyncio.Lock(), _PendingWrite()

    async def add(self, entry: bytes) -> None:
        if len((batch := self._open).entries) >= MOST_WAITING:
            raise Busy
        batch.entries.append(entry)
        async with self._writing:
            if batch is self._open:
                self._open = _PendingWrite()
                await self._write(batch)
        if batch.fault:
            raise Unavailable(f"The log of decisions could not be stored, so ask again: {batch.fault}")

    async def _write(self, batch: _PendingWrite) -> None:
        try:
            await asyncio.to_thread(self._writer.append, batch.entries)
        except (OSError, NinefoldError) as error:
            batch.fault = str(error)
            return
        batch.fault = None
        if self._writer.can_merge:  # A merge is safe to interrupt, so nothing waits for it.
            threading.Thread(target=self._writer.merge, name="merge decisions", daemon=True).start()
