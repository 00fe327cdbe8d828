"""Checkpoints that all parties commit together.

Each partner writes and syncs its file, and says so. Then the lead writes its own, and that write is the commit: the
lead holds a checkpoint only if every partner does. No party removes a file before it knows of a later commit. So
whoever dies, and whenever, the lead's newest file names a checkpoint that all can load.

A file is named by its step and by the attempt that wrote it, so halves of different attempts never combine, and a
frozen worker that wakes can only add a checkpoint that is whole at every party.

Where a party has several workers, the first does all this. The others each write a file of their own before it starts.
"""

import copy
import hashlib
import re
import time
from collections.abc import Callable
from typing import Self

from ninefold.errors import Damaged, NinefoldError, ProtocolError, TemporaryError
from ninefold.stage.channel import Channel, Peer
from ninefold.storage.base import Storage
from ninefold.v1.checkpoint_pb2 import Committed, Resume, Saved

_MAGIC = b"ninefold checkpoint 1\n"
_DIGEST_BYTES = 32
_NAME = re.compile(r"([0-9]+)-([0-9]+)(?:\.([0-9]+))?")


class Checkpoints:
    """Every party calls `restore` once, and then `save` at the same points of the protocol."""

    def __init__(
        self,
        storage: Storage,
        folder: str,
        attempt: int,
        channel: Channel,
        *,
        lead: Peer | None,
        partners: list[Peer],
        interval: float,
        on_commit: Callable[[int], None] = lambda step: None,
        hurried: Callable[[], bool] = lambda: False,
    ) -> None:
        """At the lead, `lead` is None."""
        self._storage = storage
        self._folder = folder
        self._attempt = attempt
        self._channel = channel
        self._lead = lead
        self._partners = partners
        self._interval = interval
        self._on_commit = on_commit
        self._hurried = hurried
        self._saved_at = time.monotonic()
        self.restored = (0, 0)
        """The step and the attempt of the commit that `restore` found."""

    def series(self, name: str, *, alone: bool = False) -> Self:
        """Starts a separate series of checkpoints in this stage. With `alone`, no partner takes part in it."""
        other = copy.copy(self)
        other._folder = f"{self._folder}-{name}"
        if alone:
            other._lead, other._partners = None, []
        return other

    @property
    def partners(self) -> list[Peer]:
        """At the lead, the partners that save each checkpoint too."""
        return self._partners

    def due(self, least_interval: float = 0) -> bool:
        """Whether it is time to save. Only the lead asks, and tells its partners the answer."""
        return self._hurried() or time.monotonic() - self._saved_at >= max(self._interval, least_interval)

    def note_progress(self) -> None:
        """Records work that a stage has stored by itself, so that interruptions before and after do not count as in a
        row."""
        self._on_commit(1)

    async def restore(self) -> bytes | None:
        """This party's state at the last commit, or None if there was none."""
        if self._lead is None:
            step, attempt = max(self._held(), default=(0, 0))
            for partner in self._partners:
                await self._channel.send(partner, Resume(step=step, attempt=attempt))
        else:
            resume = await self._channel.receive(self._lead, Resume)
            step, attempt = resume.step, resume.attempt
        self._saved_at, self.restored = time.monotonic(), (step, attempt)
        return self.read(step, attempt) if step else None

    async def save(self, step: int, state: bytes) -> None:
        """Returns once the checkpoint is committed. Steps start at 1 and grow."""
        if self._lead is None:
            for partner in self._partners:
                _expect(step, (await self._channel.receive(partner, Saved)).step)
            self.write(step, state)
            for partner in self._partners:
                await self._channel.send(partner, Committed(step=step))
        else:
            self.write(step, state)
            await self._channel.send(self._lead, Saved(step=step))
            _expect(step, (await self._channel.receive(self._lead, Committed)).step)
        for path, held, _, _ in self._files():
            if held < step:
                self._storage.delete(path)
        self._saved_at = time.monotonic()
        self._on_commit(step)

    def write(self, step: int, state: bytes, rank: int = 0) -> None:
        with self._storage.create(self._path(step, self._attempt, rank)) as file:
            file.write(_MAGIC + hashlib.sha256(state).digest())
            file.write(state)

    def read(self, step: int, attempt: int, rank: int = 0) -> bytes:
        path = self._path(step, attempt, rank)
        try:
            with self._storage.open(path) as file:
                header, state = file.read(len(_MAGIC) + _DIGEST_BYTES), file.read()
        except (Damaged, FileNotFoundError):
            if any(later > step for later, _ in self._held()):
                raise TemporaryError("an earlier attempt committed a later checkpoint meanwhile") from None
            header = state = b""
        if header != _MAGIC + hashlib.sha256(state).digest():
            raise NinefoldError(
                f"The checkpoint {path} is missing or damaged. Restore it and resume the job, or submit it again.",
                public="it could not load its checkpoint",
            )
        return state

    def _path(self, step: int, attempt: int, rank: int) -> str:
        return f"{self._folder}/{step}-{attempt}" + (f".{rank}" if rank else "")

    def _files(self) -> list[tuple[str, int, int, int]]:
        """The path, step, attempt and rank of each stored file."""
        names = ((path, _NAME.fullmatch(path.rpartition("/")[2])) for path in self._storage.files(self._folder))
        return [(path, int(name[1]), int(name[2]), int(name[3] or 0)) for path, name in names if name]

    def _held(self) -> list[tuple[int, int]]:
        return [(step, attempt) for _, step, attempt, rank in self._files() if not rank]


def _expect(step: int, theirs: int) -> None:
    if theirs != step:
        raise ProtocolError(f"A checkpoint of step {step} was answered with one of step {theirs}.")
