"""How a partner's activations cross for a live prediction: as numbers, or under `encrypted` as ciphertexts."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from ninefold.learn.encoder import Records
from ninefold.learn.network import Bottom
from ninefold.learn.wire import pack, unpack
from ninefold.v1.learn_pb2 import RowsToScore
from ninefold.work.channel import Channel, Peer


class Receiver(Protocol):
    async def receive(self, rows: int) -> NDArray[np.float32]: ...


class Sender(Protocol):
    async def send(self, records: Records) -> None: ...


class ClearReceiver:
    def __init__(self, channel: Channel, partner: Peer, width: int) -> None:
        self._channel, self._partner, self._width = channel, partner, width

    async def receive(self, rows: int) -> NDArray[np.float32]:
        message = await self._channel.receive(self._partner, RowsToScore)
        return unpack(message.values, self._partner, rows, self._width).numpy()


class ClearSender:
    def __init__(self, channel: Channel, lead: Peer, bottom: Bottom) -> None:
        self._channel, self._lead, self._bottom = channel, lead, bottom

    async def send(self, records: Records) -> None:
        await self._channel.send(self._lead, RowsToScore(values=pack(self._bottom.cut(records))))
