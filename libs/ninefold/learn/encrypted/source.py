"""A partner's half under `encrypted`: its rows as a few dense inputs, and its share of the layer's weights.

Shares can only be added to, so the layer learns by plain gradient descent. That works well on whitened inputs, and a
product's cost grows with their number. So the inputs are the first principal components of the partner's columns.
"""

import itertools
from collections.abc import Iterable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from ninefold.crypto import keystream
from ninefold.errors import InputError
from ninefold.learn.encoder import Records
from ninefold.learn.encrypted.bfv import Numbers
from ninefold.learn.network import SOURCE_INPUTS, generator_for

INPUT_BITS, GRADIENT_BITS = 6, 22
"""After the binary point. Weights have both and activations the first again, so no share is ever rounded."""
LARGEST_INPUT = 8
INPUTS_STEP = 16
"""Their number, which the lead learns, is a multiple of this."""

_COMMON_CODES, _MOST_NUMBERS = 1024, 4096
_FITTED_CHUNKS = 16
_RIDGE, _LEAST_VARIANCE = 0.05, 1e-5
_FIRST_SPREAD = 0.02


class Source(nn.Module):
    codes: Tensor
    """The commonest, in ascending order. Each is a column of the raw inputs, and the others are dropped."""
    mean: Tensor
    components: Tensor
    share: Tensor

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        for name in ("codes", "mean", "components", "share"):
            self.register_buffer(name, weights[name])

    @classmethod
    def fit(cls, rows: Iterable[Records], width: int, key: bytes) -> Self:
        chunks = list(itertools.islice(rows, _FITTED_CHUNKS))
        if (numbers := chunks[0]["numbers"].shape[1] + chunks[0]["pixels"].shape[1]) > _MOST_NUMBERS:
            raise InputError(
                f'The protection "encrypted" takes at most {_MOST_NUMBERS:,} numbers and pixels a row, and this data '
                f"set has {numbers:,}. Leave some out with `ignore`."
            )
        found, counts = np.unique(np.concatenate([chunk["codes"] for chunk in chunks]), return_counts=True)
        codes = torch.from_numpy(np.sort(found[np.argsort(-counts, kind="stable")[:_COMMON_CODES]]).astype(np.int64))
        count = sum(map(len, chunks))
        mean = torch.stack([_raw(chunk, codes).sum(0) for chunk in chunks]).sum(0) / count
        covariance = torch.zeros(len(mean), len(mean))
        for chunk in chunks:
            centred = _raw(chunk, codes) - mean
            covariance.addmm_(centred.T, centred, alpha=1 / count)
        variances, directions = (one.flip(-1)[..., :SOURCE_INPUTS] for one in torch.linalg.eigh(covariance))
        kept = int((variances > _LEAST_VARIANCE).sum())
        components = torch.zeros(len(mean), max(-(-kept // INPUTS_STEP), 1) * INPUTS_STEP)
        components[:, :kept] = directions[:, :kept] / (variances[:kept] + _RIDGE).sqrt()
        share = first_share(key, components.shape[1], width)
        return cls({"codes": codes, "mean": mean, "components": components, "share": share})

    def inputs(self, records: Records) -> Tensor:
        whitened = (_raw(records, self.codes.cpu()) - self.mean.cpu()) @ self.components.cpu()
        return whitened.clamp(-LARGEST_INPUT, LARGEST_INPUT)

    def fixed_inputs(self, records: Records) -> Numbers:
        return np.asarray((self.inputs(records) * 2**INPUT_BITS).round().numpy(), np.int64)

    def cut(self, records: Records) -> Tensor:
        """For the audit, a random layer of the same width. The real one's outputs are not the partner's to know."""
        return self.inputs(records) @ torch.randn(self.share.shape, generator=generator_for(0, "any layer"))


def first_share(key: bytes, inputs: int, width: int) -> Tensor:
    """Each party's part of the first weights. The first step's mask makes both shares uniform."""
    draws = keystream.words(key, inputs * width).reshape(inputs, width) / 2.0**63 - 1
    return torch.from_numpy(np.rint(draws * _FIRST_SPREAD * 2 ** (INPUT_BITS + GRADIENT_BITS)).astype(np.int64))


def _raw(records: Records, codes: Tensor) -> Tensor:
    own, numbers, pixels = (torch.from_numpy(records[name].copy()) for name in ("codes", "numbers", "pixels"))
    present = torch.zeros(len(records), len(codes) + 1)
    if len(codes):
        places = torch.searchsorted(codes, own.long()).clamp(max=len(codes) - 1)
        present.scatter_(1, torch.where(codes[places] == own, places, len(codes)), 1)
    return torch.cat([present[:, :-1], numbers, pixels / 255], dim=1)
