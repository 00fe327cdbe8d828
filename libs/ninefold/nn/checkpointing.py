"""Saves and restores tensors on top of the commit protocol, for every kind of training.

Each worker of a process group has a file of its own. The first worker commits once all have written theirs.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from ninefold.nn.devices import storable
from ninefold.nn.process_group import ALONE, ProcessGroup
from ninefold.stage.checkpoints import Checkpoints


async def restore(checkpoints: Checkpoints, group: ProcessGroup = ALONE) -> dict[str, Tensor] | None:
    """Returns this worker's tensors at the last commit, or None if there was none."""
    saved = await checkpoints.restore() if group.first else None
    number, attempt = restored(checkpoints, group)
    if number and not group.first:
        saved = checkpoints.read(number, attempt, group.rank)
    return None if saved is None else safetensors.torch.load(saved)


def restored(checkpoints: Checkpoints, group: ProcessGroup) -> tuple[int, int]:
    """Tells every worker the number and the attempt of the commit that `restore` found."""
    number, attempt = group.numbers(*checkpoints.restored)[0]
    return number, attempt


def due(checkpoints: Checkpoints, group: ProcessGroup, least_interval: float = 0) -> bool:
    """Tells every worker whether it is time to save, by the first worker's clock."""
    return bool(group.numbers(checkpoints.due(least_interval))[0][0])


async def save(
    checkpoints: Checkpoints, number: int, tensors: Mapping[str, Tensor], group: ProcessGroup = ALONE
) -> None:
    """At the first worker, it returns once the checkpoint is committed."""
    content = safetensors.torch.save(storable(tensors))
    if not group.first:
        checkpoints.write(number, content, group.rank)
    group.wait_for_all()
    if group.first:
        await checkpoints.save(number, content)


@dataclass
class NumericCursor:
    """A training loop's position. A checkpoint holds its fields as one tensor, so their order must not change."""

    def as_tensor(self) -> Tensor:
        return torch.tensor(astuple(self), dtype=torch.float64)

    @classmethod
    def from_tensor(cls, values: Tensor) -> Self:
        return cls(*(type(default)(value) for default, value in zip(astuple(cls()), values.tolist(), strict=True)))
