"""The split MLP: a bottom at every party, and a top at the lead that joins their cut layers."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ninefold.learn.features import Encoder, Inputs
from ninefold.learn.linear import linear
from ninefold.spec.job import Train

_NORM_EPSILON = 1e-5


class Perceptron(nn.Module):
    """Linear layers with a ReLU between each two. It can run on a copy of its weights, which pipelining needs."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            bound = 1 / math.sqrt(max(inputs, 1))
            # Embeddings start from zero, and so with a bias of zero no gradient would pass the first ReLU.
            for shape in (outputs, inputs), (outputs,):
                self.weights.append(torch.empty(shape).uniform_(-bound, bound, generator=generator))

    def forward(self, values: Tensor, weights: Iterable[Tensor] | None = None) -> Tensor:
        first, first_bias, *rest = self.parameters() if weights is None else weights
        values = linear(values, first, first_bias)
        for weight, bias in zip(rest[::2], rest[1::2], strict=True):
            values = linear(values.relu(), weight, bias)
        return values


class Bottom(nn.Module):
    """From one party's columns to its cut layer. All columns share one embedding table, so a batch is one look-up."""

    table: Tensor

    def __init__(self, encoder: Encoder, settings: Train, position: int) -> None:
        """`position` is the party's place in the job, so that no two bottoms start alike."""
        super().__init__()
        # From zero, a code that training never saw adds nothing to a row.
        self.register_buffer("table", torch.zeros(sum(encoder.code_counts), settings.embedding))
        width = len(encoder.code_counts) * settings.embedding + len(encoder.quantiles)
        self.layers = Perceptron([width, *settings.bottom], _generator(settings.seed, f"bottom {position}"))

    def look_up(self, inputs: Inputs) -> Tensor:
        return functional.embedding(inputs.codes, self.table)

    def forward(self, inputs: Inputs, embedded: Tensor | None = None, weights: list[Tensor] | None = None) -> Tensor:
        embedded = self.look_up(inputs) if embedded is None else embedded
        return self.layers.forward(torch.cat([embedded.flatten(1), inputs.numbers], dim=1), weights)


class Top(nn.Module):
    """From all cut layers to a logit.

    What partners send passes a batch norm without affine terms, which takes out the drift of their stale weights.
    """

    moments: Tensor
    """For each partner, the mean and variance that stand in for a batch's when scoring."""

    def __init__(self, settings: Train, partners: int) -> None:
        super().__init__()
        cut = settings.bottom[-1]
        self.register_buffer("moments", torch.zeros(partners, 2, cut))
        self.layers = Perceptron([cut * (1 + partners), *settings.top, 1], _generator(settings.seed, "top"))

    def start_from(self, labels: NDArray[np.float32]) -> None:
        """Makes the untrained network predict the share of positive labels."""
        base_rate = float(labels.mean(dtype=np.float64))
        nn.init.constant_(self.layers.weights[-1], math.log(base_rate / (1 - base_rate)))

    def forward(self, own: Tensor, received: Sequence[Tensor], *, training: bool) -> Tensor:
        normalised = [
            functional.batch_norm(cut, None, None, training=True, eps=_NORM_EPSILON)
            if training
            else (cut - mean) / (variance + _NORM_EPSILON).sqrt()
            for cut, (mean, variance) in zip(received, self.moments, strict=True)
        ]
        return self.layers.forward(torch.cat([own, *normalised], dim=1).relu()).squeeze(1)


class LeadNetwork(nn.Module):
    """The lead's half; with no partners, a whole model."""

    def __init__(self, encoder: Encoder, settings: Train, partners: int) -> None:
        super().__init__()
        self.cut_width = settings.bottom[-1]
        self.bottom = Bottom(encoder, settings, position=0)
        self.top = Top(settings, partners)

    @torch.no_grad()
    def logits(self, inputs: Inputs, received: Sequence[Tensor]) -> Tensor:
        return self.top.forward(self.bottom.forward(inputs), received, training=False)


def _generator(seed: int, purpose: str) -> torch.Generator:
    digest = hashlib.sha256(f"{seed} {purpose}".encode()).digest()
    return torch.Generator().manual_seed(int.from_bytes(digest[:8]))
