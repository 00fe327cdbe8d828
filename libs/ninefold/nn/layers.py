"""The dense parts from which networks are put together. Each draws its first weights from the generator it is given."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ninefold.nn.linear import linear
from ninefold.tables.values.images import Shape

_CROSS_LAYERS, _CROSS_RANK = 2, 64
_ATTENTION_WIDTH, _SHARPNESS, _HALF_WEIGHT_COSINE = 32, 12, 0.9
_CHANNELS, _LARGEST_MAP = (16, 32), 4


class Perceptron(nn.Module):
    """Linear layers with a ReLU between each two."""

    def __init__(self, widths: Sequence[int], generator: torch.Generator) -> None:
        super().__init__()
        self.weights = nn.ParameterList()
        for inputs, outputs in pairwise(widths):
            # Embeddings start from zero, and so with a bias of zero no gradient would pass the first ReLU.
            self.weights.extend([_uniform(shape, inputs, generator) for shape in ((outputs, inputs), (outputs,))])

    def forward(self, values: Tensor) -> Tensor:
        first, first_bias, *rest = self.weights
        values = linear(values, first, first_bias)
        for weight, bias in zip(rest[::2], rest[1::2], strict=True):
            values = linear(values.relu(), weight, bias)
        return values


class Cross(nn.Module):
    """The low-rank cross layers of DCN V2 (Wang et al., WWW 2021). Each raises the degree of the products by one."""

    def __init__(self, width: int, generator: torch.Generator) -> None:
        super().__init__()
        rank = max(1, min(width, _CROSS_RANK))
        self.down = nn.ModuleList(Perceptron([width, rank], generator) for _ in range(_CROSS_LAYERS))
        self.up = nn.ModuleList(Perceptron([rank, width], generator) for _ in range(_CROSS_LAYERS))

    def forward(self, first: Tensor) -> Tensor:
        values = first
        for down, up in zip(self.down, self.up, strict=True):
            values = torch.addcmul(values, first, up(down(values)))
        return values


class Bag(nn.Module):
    """Pools a list. Dividing by the root of its length keeps both a single item and the length in sight."""

    fields = 1

    def forward(self, items: Tensor, present: Tensor, query: Tensor | None) -> Tensor:
        return (items * present[..., None]).sum(1) * present.sum(1, keepdim=True).clamp(min=1).rsqrt()


class Places(Bag):
    """Pools a sequence. Each position scales its item by learned factors, which at first favour the latest."""

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        memories = torch.logspace(0, math.log10(2 * length), width)
        self.factors = nn.Parameter(2 * torch.exp(-torch.arange(length)[:, None] / memories))

    def forward(self, items: Tensor, present: Tensor, query: Tensor | None) -> Tensor:
        return super().forward(items * self.factors, present, query)


class Attention(Places):
    """DIN (Zhou et al., KDD 2018): each item of a sequence counts by how it bears on the candidate.

    At first that is by how alike their embeddings are, so the candidate itself stands out before anything is learned.
    It gives three fields: the sequence as any model has it, its weighted items, and their likeness to the candidate.
    """

    fields = 3

    def __init__(self, length: int, width: int, generator: torch.Generator) -> None:
        super().__init__(length, width)
        self.unit = Perceptron([4 * width, _ATTENTION_WIDTH, 1], generator)

    def forward(self, items: Tensor, present: Tensor, query: Tensor | None) -> Tensor:
        assert query is not None
        wide = query[:, None].expand_as(items)
        alike = functional.normalize(items, dim=2) * functional.normalize(query, dim=1)[:, None]
        learned = self.unit(torch.cat([items, wide, items - wide, alike], dim=2).flatten(0, 1)).view(present.shape)
        weights = (learned + _SHARPNESS * (alike.sum(2) - _HALF_WEIGHT_COSINE)).sigmoid().mul(present)[..., None]
        return torch.cat(
            [super().forward(items, present, query), (weights * items).sum(1), (weights * alike).sum(1)], 1
        )


class Sight(nn.Module):
    """Two convolutions over a small image, pooled to a map of at most 4 by 4."""

    def __init__(self, shape: Shape, generator: torch.Generator) -> None:
        super().__init__()
        self._shape = shape
        self._map = [min(-(-side // 2), _LARGEST_MAP) for side in shape[:2]]
        self.width = _CHANNELS[-1] * math.prod(self._map)
        self.weights = nn.ParameterList()
        for inputs, outputs in pairwise([shape[2], *_CHANNELS]):
            self.weights.extend([2 * _uniform((outputs, inputs, 3, 3), 9 * inputs, generator), torch.zeros(outputs)])

    def forward(self, pixels: Tensor) -> Tensor:
        first, first_bias, second, second_bias = self.weights
        values = pixels.reshape(-1, *self._shape).permute(0, 3, 1, 2) / 127.5 - 1
        values = functional.conv2d(values, first, first_bias, padding=1).relu()
        values = functional.conv2d(values, second, second_bias, stride=2, padding=1).relu()
        # The pooling's own gradient does not repeat exactly on a GPU.
        _, places = functional.adaptive_max_pool2d(values.detach(), self._map, return_indices=True)
        return values.flatten(2).gather(2, places.flatten(2)).flatten(1)


def _uniform(shape: tuple[int, ...], inputs: int, generator: torch.Generator) -> Tensor:
    bound = 1 / math.sqrt(max(inputs, 1))
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)
