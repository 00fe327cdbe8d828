"""Scores with a stored model that was trained step by step under `encrypted`, in format 3.

Its layer has one fold and no noise, and its outputs are the cut layer of a split network.
"""

import numpy as np
import torch
from torch import Tensor

from ninefold.nn.encoder import Encoder, Records
from ninefold.protection.encrypted.bfv import Numbers

OUTPUT_UNIT = 2**34
_INPUT_UNIT, _LARGEST_INPUT = 2**6, 8


class StepwiseSource:
    """Principal components of the partner's commonest values, its numbers and its pixels."""

    def __init__(self, encoder: Encoder, weights: dict[str, Tensor]) -> None:
        self.encoder = encoder
        self._codes, self._mean, self._components = (weights[name] for name in ("codes", "mean", "components"))

    def terms(self, records: Records, width: int) -> tuple[Numbers, Numbers]:
        own, numbers, pixels = (torch.from_numpy(records[name].copy()) for name in ("codes", "numbers", "pixels"))
        codes = self._codes
        present = torch.zeros(len(records), len(codes) + 1)
        if len(codes):
            places = torch.searchsorted(codes, own.long()).clamp(max=len(codes) - 1)
            present.scatter_(1, torch.where(codes[places] == own, places, len(codes)), 1)
        whitened = (torch.cat([present[:, :-1], numbers, pixels / 255], dim=1) - self._mean) @ self._components
        inputs = (whitened.clamp(-_LARGEST_INPUT, _LARGEST_INPUT) * _INPUT_UNIT).round().long().numpy()
        return inputs, np.zeros((len(records), width), np.int64)
