"""A partner's audit: how well a lead that knows its columns for some people could tell them for the others.

The attack is ridge regression from the cut layer and random features of it, fitted on half of a sample of rows.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.network import generator_for

_FEWEST_ROWS = 40
_ROWS_A_FEATURE = 4
_RIDGES = (1e-4, 1e-2, 1.0)
_COMMON_VALUES = 16


def recoverable(encoder: Encoder, records: Records, cut: Tensor) -> dict[str, float]:
    """By column, the share of its variance that the attack explains. A column that never varies is left out."""
    if len(records) < _FEWEST_ROWS:
        return {}
    values = cut.cpu().double()
    values = (values - values.mean(0)) / (values.std(0) + 1e-12)
    generator, width = generator_for(0, "exposure"), values.shape[1]
    mixing = torch.randn(width + 1, len(records) // 2 // _ROWS_A_FEATURE, generator=generator, dtype=torch.float64)
    features = torch.cat([values, (values @ mixing[1:] / width**0.5 + mixing[0]).relu()], dim=1)
    known, others = (half - features[::2].mean(0) for half in (features[::2], features[1::2]))
    left, sizes, right = torch.linalg.svd(known, full_matrices=False)
    others = others @ right.T

    shares = {}
    for name, column in _columns(encoder, records):
        targets = torch.from_numpy(column.astype(np.float64)).reshape(len(records), -1)
        given, hidden = (half - targets[::2].mean(0) for half in (targets[::2], targets[1::2]))
        if variance := float((hidden - hidden.mean(0)).square().sum()):
            seen = left.T @ given
            guesses = (others @ (seen * (sizes / (sizes**2 + ridge * len(known)))[:, None]) for ridge in _RIDGES)
            error = min(float((guess - hidden).square().sum()) for guess in guesses)
            shares[name] = round(max(1 - error / variance, 0), 3)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _columns(encoder: Encoder, records: Records) -> Iterator[tuple[str, NDArray[np.generic]]]:
    """As the network sees each. Of categories and lists, whether a row has each of the commonest values."""
    vectors = {name: len(vector.means) for name, vector in encoder.vectors.items()}
    sizes = {
        "numbers": dict.fromkeys(encoder.quantiles, 1) | vectors,
        "codes": dict.fromkeys(encoder.fields, 1) | {name: items.length for name, items in encoder.lists.items()},
        "pixels": {name: int(np.prod(shape)) for name, shape in encoder.images.items()},
    }
    for part, widths in sizes.items():
        ends = np.cumsum([*widths.values()], dtype=int)
        for name, cells in zip(widths, np.split(records[part], ends, axis=1), strict=False):
            if part != "codes":
                yield name, cells
            elif name not in encoder.quantiles:
                codes, counts = np.unique(cells, return_counts=True)
                common = codes[np.argsort(-counts, kind="stable")[:_COMMON_VALUES]]
                yield name, np.asarray((cells[..., None] == common).any(1))
