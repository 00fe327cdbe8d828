"""A party's own `torch.nn.Module`, in place of its bottom's dense layers. Only its settings can name one."""

import pkgutil

import torch
from torch import Tensor, nn

from ninefold.errors import InputError


class PlugIn(nn.Module):
    def __init__(self, name: str, inputs: int, outputs: int, generator: torch.Generator) -> None:
        """`name` is "package.module:Class", which is called with the two widths."""
        super().__init__()
        self._name = name
        self._outputs = outputs
        torch.set_rng_state(generator.get_state())
        try:
            self.module = pkgutil.resolve_name(name)(inputs, outputs)
        except Exception as error:
            raise self._unusable(f"cannot be made ({type(error).__name__}: {error})") from None
        if not isinstance(self.module, nn.Module):
            raise self._unusable("is no torch.nn.Module")

    def forward(self, values: Tensor) -> Tensor:
        try:
            cut = self.module(values)
        except Exception as error:  # whose text may quote the values
            raise self._unusable(f"raised {type(error).__name__} on a batch of shape {list(values.shape)}") from None
        if not isinstance(cut, Tensor) or cut.shape != (len(values), self._outputs):
            raise self._unusable(f"must give {self._outputs} numbers for each row")
        return cut

    def _unusable(self, why: str) -> InputError:
        return InputError(f"The module {self._name} {why}. Correct it, or [modules] in party.toml.")
