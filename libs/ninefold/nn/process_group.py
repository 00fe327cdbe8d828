"""One party's workers on one training, joined by torch.distributed's Gloo. A sole worker is a group of one.

Every worker must make the same calls in the same order. What they exchange stays within their party.
"""

import contextlib
import datetime
import time
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed

from ninefold.errors import InputError, ProtocolError, TemporaryError
from ninefold.nn.devices import storable
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.storage.base import Storage

PATIENCE = datetime.timedelta(minutes=30)
"""Heartbeats tell of a dead worker much sooner. This ends the wait for a live one behind a broken network."""
GRACE = 5.0
"""The seconds before a broken connection is reported, so that the other worker's own error comes first."""
_CPU = torch.device("cpu")


class ProcessGroup:
    def __init__(self, rank: int = 0, size: int = 1, device: torch.device = _CPU) -> None:
        self.rank, self.size, self.device = rank, size, device
        self._group: Any = None

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @contextlib.contextmanager
    def joined(self, context: StageContext) -> Iterator[Self]:
        """Waits for all workers. Each attempt's group meets in a folder of its own, so no earlier worker can join."""
        if self.size == 1:
            yield self
            return
        gloo, host = distributed.ProcessGroupGloo, context.own_host()
        options = gloo._Options()  # type: ignore[attr-defined]
        try:
            options._devices = [gloo.create_device(hostname=host)]
        except RuntimeError:
            raise InputError(f"A worker cannot listen on {host}. Check `jobs.worker_host` in party.toml.") from None
        options._timeout, options._threads = PATIENCE, 1
        rendezvous = _Rendezvous(context.storage, context.folders.work("team"))
        try:
            with _noticing_loss():
                self._group = gloo(rendezvous, self.rank, self.size, options)
            yield self
            self.wait_for_all()
        finally:
            self._group = None

    @property
    def first(self) -> bool:
        return self.rank == 0

    def tensor(self, values: NDArray[Any]) -> Tensor:
        """Copies an array to this worker's device."""
        return torch.from_numpy(np.array(values, order="C")).to(self.device)

    def part(self, count: int) -> range:
        """Returns this worker's share of `count` things."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def wait_for_all(self) -> None:
        if self.size > 1:
            self._call("barrier")

    def add_up(self, values: Tensor) -> Tensor:
        """Sums over all workers, which all get the same bits. `values` may be overwritten."""
        if self.size == 1:
            return values
        self._call("allreduce", [total := values.cpu()])
        return total.to(values.device)

    def exchange(self, values: Tensor, sending: list[int], receiving: list[int]) -> Tensor:
        """Sends each worker its run of the rows, and returns the runs that came, in the order of rank."""
        received = torch.empty(sum(receiving), *values.shape[1:], dtype=values.dtype)
        self._call("alltoall_base", received, values.cpu().contiguous(), receiving, sending)
        return received.to(values.device)

    def numbers(self, *own: int) -> list[list[int]]:
        """Gathers every worker's numbers, in the order of rank."""
        table = torch.zeros(self.size, len(own), dtype=torch.int64)
        table[self.rank] = torch.tensor(own)
        return self.add_up(table).tolist()

    def told(self, lead: Peer, *own: int) -> None:
        """Makes sure that the lead has told every worker the same."""
        if any(theirs != list(own) for theirs in self.numbers(*own)):
            raise ProtocolError(f"{lead.party}'s workers contradict each other.")

    def message(self, own: bytes, source: int = 0) -> bytes:
        """Gives every worker the message of the worker `source`."""
        if self.size == 1:
            return own
        (length,) = self.numbers(len(own))[source]
        message = np.frombuffer(bytearray(own) if source == self.rank else bytearray(length), np.uint8)
        self._call("broadcast", torch.from_numpy(message), source)
        return message.tobytes()

    def tensors(self, own: dict[str, Tensor]) -> dict[str, Tensor]:
        """Gives every worker the first worker's tensors, on the CPU."""
        return own if self.size == 1 else safetensors.torch.load(self.message(safetensors.torch.save(storable(own))))

    def stacked(self, rows: NDArray[Any]) -> NDArray[Any]:
        """Gathers every worker's rows, in the order of rank."""
        parts = [np.frombuffer(self.message(rows.tobytes(), source), rows.dtype) for source in range(self.size)]
        return np.concatenate(parts).reshape(-1, *rows.shape[1:])

    def _call(self, name: str, *arguments: object) -> None:
        with _noticing_loss():
            getattr(self._group, name)(*arguments).wait()


ALONE = ProcessGroup()


@contextlib.contextmanager
def _noticing_loss() -> Iterator[None]:
    try:
        yield
    except RuntimeError:
        time.sleep(GRACE)
        raise TemporaryError("a trainer's worker lost its connection to another") from None


class _Rendezvous(distributed.Store):  # type: ignore[name-defined,misc]
    """Workers leave their addresses in storage, since torch's own store would listen on every interface."""

    def __init__(self, storage: Storage, folder: str) -> None:
        super().__init__()
        self._storage = storage
        self._folder = folder

    def set(self, key: str, value: Any) -> None:
        with self._storage.create(f"{self._folder}/{key.encode().hex()}") as file:
            file.write(value)

    def get(self, key: str) -> bytes:
        give_up = time.monotonic() + PATIENCE.total_seconds()
        while time.monotonic() < give_up:
            with (
                contextlib.suppress(FileNotFoundError),
                self._storage.open(f"{self._folder}/{key.encode().hex()}") as file,
            ):
                return file.read()
            time.sleep(0.05)
        raise TemporaryError("one of the trainer's workers never started")

    def wait(self, keys: list[str], timeout: object = None) -> None:
        for key in keys:
            self.get(key)
