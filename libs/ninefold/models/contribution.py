"""What partners contribute when a stored model scores rows, in a job and live. Each level implements these."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ninefold.models.lookup import Integers, Lookup
from ninefold.nn.scoring import CutLayer
from ninefold.stage.channel import Channel, Peer
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tables.values.text import Column

Received = NDArray[np.float32]
"""One partner's numbers, with a row for each person."""

ReceiveEntries = Callable[[int], Awaitable[Integers]]
"""Receives a partner's numbers, under their pads, for the next so many of its entries for look-ups."""
SendEntries = Callable[[range, Integers], Awaitable[None]]
"""Sends the numbers of a range of entries, each under its row of the pads."""


class Contribution(NamedTuple):
    """What the lead's joint network needs to score the matched rows of a job."""

    rows: SnapshotFile
    """The lead's rows, with any features that partners add."""
    cuts: Sequence[CutLayer]
    """Each partner's cut layer, if the network has such layers."""

    @classmethod
    def none(cls, snapshot: SnapshotFile) -> Self:
        return cls(snapshot, [])


class Receiver(Protocol):
    async def receive(self, table_indices: Integers, row_indices: Integers) -> Received:
        """Receives a partner's numbers for some rows, each given by its table and its row index there."""


class Sender(Protocol):
    async def send(self, table_indices: Integers, row_indices: Integers) -> None: ...


class LiveLead(ABC):
    """The lead's side of live predictions with one version."""

    @abstractmethod
    async def open(self, channel: Channel, partner: Peer) -> Receiver: ...

    def join(self, received: list[Received], rows: list[int], count: int) -> tuple[dict[str, Column], list[Received]]:
        """Turns the partners' numbers for these `rows`, of a batch of `count`, into the joint network's inputs.

        Returns further features for the whole batch, and the cut layers of the `rows`.
        """
        return {}, received


class LivePartner(ABC):
    """A partner's side of live predictions with one version."""

    @abstractmethod
    async def open(self, channel: Channel, lead: Peer) -> Sender: ...

    def serves(self, table: Lookup) -> bool:
        """Tells whether the lead may ask for the matched rows of this table."""
        return True
