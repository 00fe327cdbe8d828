"""A party's checkpoint: the `state_dict` of a module whose tensors may have grown, and the bytes of the lead's feed."""

from typing import Any

import numpy as np
import orjson
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ninefold.errors import NinefoldError
from ninefold.nn import checkpointing
from ninefold.stage.context import StageContext

FORMAT = 2
"""Format 1 has no one-pass layers, no sample of a partner's activations, and an empty buffer for shares."""


class SavedState:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        self._tensors = tensors
        self.format = int(self._tensors.pop("format"))
        if self.format > FORMAT:
            raise NinefoldError(
                "The job's checkpoint was stored by a later release of Ninefold. Upgrade, and resume the job.",
                public="it could not load its checkpoint",
            )
        self.feed = as_bytes(self._tensors.pop("feed"))
        self.noted: dict[str, Any] = orjson.loads(as_bytes(self._tensors["_extra_state"]))
        """The attributes that the saved module names, for those that decide how it is built."""

    def load(self, module: nn.Module) -> None:
        """Loads the state into the module and lets go of it, so it can be called only once."""
        tensors, self._tensors = self._tensors, {}
        if self.format == 1:
            tensors = {name: tensors.get(name, fresh) for name, fresh in module.state_dict().items()}
        for name, buffer in module.named_buffers():
            if name in tensors and buffer.shape != tensors[name].shape:
                buffer.data = buffer.new_empty(tensors[name].shape)
        module.load_state_dict(tensors)


async def restore(context: StageContext) -> SavedState | None:
    tensors = await checkpointing.restore(context.checkpoints)
    return None if tensors is None else SavedState(tensors)


async def save(context: StageContext, number: int, module: nn.Module, feed: bytes = b"") -> None:
    own = {"format": torch.tensor(FORMAT), "feed": as_tensor(feed)}
    await checkpointing.save(context.checkpoints, number, module.state_dict() | own)


def grow(tensor: Tensor, rows: int) -> None:
    """Appends rows of zeros in place, so that whoever holds the tensor sees them."""
    tensor.data = torch.cat([tensor, tensor.new_zeros(rows - len(tensor), *tensor.shape[1:])])


def as_tensor(content: bytes) -> Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8) if content else torch.zeros(0, dtype=torch.uint8)


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.numpy().tobytes()


class Noted(nn.Module):
    """A module whose state includes the attributes that it names, which are values of JSON."""

    noted: tuple[str, ...] = ()

    def get_extra_state(self) -> Tensor:
        return as_tensor(orjson.dumps({name: getattr(self, name) for name in self.noted}))

    def set_extra_state(self, state: Any) -> None:
        vars(self).update(orjson.loads(as_bytes(state)))


class Ring(nn.Module):
    """The latest rows of a matrix."""

    held: Tensor
    count: Tensor

    def __init__(self, rows: int, width: int, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.register_buffer("held", torch.zeros(rows, width, dtype=dtype))
        self.register_buffer("count", torch.tensor(0))

    def add(self, *blocks: NDArray[Any]) -> None:
        """Adds rows, whose columns are these blocks from left to right."""
        held, end, rows = self.held.numpy(), int(self.count.add_(len(blocks[0]))), np.hstack(blocks)[-len(self.held) :]
        start = (end - len(rows)) % len(held)
        fits = min(len(rows), len(held) - start)
        held[start : start + fits], held[: len(rows) - fits] = rows[:fits], rows[fits:]

    def latest(self) -> NDArray[Any]:
        """Returns the rows, the oldest first."""
        return np.roll(self.held.numpy()[: int(self.count)], -int(self.count), axis=0)
