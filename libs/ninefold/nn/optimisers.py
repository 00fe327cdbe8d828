"""Adam for dense layers and row-wise Adagrad for embeddings, as modules, so that `state_dict` holds their state.

torch.optim is not used: its first use imports torch._dynamo, which adds seconds to the start of every worker.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ninefold.nn.embeddings import LookUp
from ninefold.nn.network import Bottom, NetworkInputs
from ninefold.nn.process_group import ALONE, ProcessGroup

_MEAN_DECAY, _SQUARE_DECAY = 0.9, 0.999
_EPSILON = 1e-8
_TINY, _STEPS_TO_TIDY = 1e-30, 64
"""A dead unit's moments fade to zero or to subnormal numbers, on which a processor is several times slower."""
EMBEDDING_RATE_FACTOR = 20
_AVERAGINGS_PER_EPOCH = 16
_AVERAGE_SHARE = 1 / 8


class Adam(nn.Module):
    """Every worker of the process group takes the same step, by the sum of their gradients."""

    steps: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, weights: Iterable[Tensor], rate: float, group: ProcessGroup = ALONE) -> None:
        super().__init__()
        self._weights = list(weights)
        self._sizes = [weight.numel() for weight in self._weights]
        self._rate = rate
        self._group = group
        self.register_buffer("steps", torch.zeros((), dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(sum(self._sizes), device=group.device))
        self.register_buffer("square", torch.zeros(sum(self._sizes), device=group.device))

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], pace: float = 1) -> None:
        """`pace` scales the rate of this step."""
        if not self._weights:
            return
        steps = int(self.steps.add_(1))
        gradient = self._group.add_up(torch.cat([gradient.flatten() for gradient in gradients]))
        self.mean.lerp_(gradient, 1 - _MEAN_DECAY)
        self.square.lerp_(gradient.square_(), 1 - _SQUARE_DECAY)
        if steps % _STEPS_TO_TIDY == 1:
            self.mean.masked_fill_(self.mean.abs() < _TINY, 0)
            self.square.clamp_(min=_TINY)
        direction = self.mean / (self.square / (1 - _SQUARE_DECAY**steps)).sqrt_().add_(_EPSILON)
        for weight, part in zip(self._weights, direction.split_with_sizes(self._sizes), strict=True):
            weight.sub_(part.view_as(weight), alpha=pace * self._rate / (1 - _MEAN_DECAY**steps))


class RowAdagrad(nn.Module):
    """Keeps one number for each row of a table, and touches only the rows of a batch."""

    square: Tensor

    def __init__(self, table: Tensor, rate: float) -> None:
        super().__init__()
        self._table = table
        self._rate = rate
        self.register_buffer("square", table.new_zeros(len(table)))

    @torch.no_grad()
    def step(self, codes: Tensor, gradients: Tensor) -> None:
        if len(self._table) <= codes.numel():  # then finding the batch's rows costs more than going over all
            rows, places = torch.arange(len(self._table), device=codes.device), codes.flatten().long()
        else:
            rows, places = torch.unique(codes.flatten().long(), return_inverse=True)
        gradient = gradients.new_zeros(len(rows), self._table.shape[1]).index_add_(0, places, gradients.flatten(0, -2))
        self.square.index_add_(0, rows, gradient.square().mean(1))
        scale = -self._rate / self.square[rows].sqrt_().add_(_EPSILON)
        self._table.index_add_(0, rows, gradient.mul_(scale[:, None]))


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, steps_done: int, steps_per_epoch: int) -> None:
    """Keeps `average` a moving average of the network over about half an epoch, which scores better than any one step.

    Call it after each step. It acts a few times an epoch, the last step included, since it reads whole tables.
    """
    per_epoch = min(_AVERAGINGS_PER_EPOCH, steps_per_epoch)
    count = steps_done * per_epoch // steps_per_epoch
    if count > (steps_done - 1) * per_epoch // steps_per_epoch:
        share = max(_AVERAGE_SHARE, 4 / (count + 3))  # larger at first, to forget the untrained weights
        for averaged, current in zip(average.state_dict().values(), network.state_dict().values(), strict=True):
            if averaged.is_floating_point():
                averaged.lerp_(current, share)
            else:
                averaged.copy_(current)


class ForwardPass(NamedTuple):
    """One batch on its way through a bottom, with the weights that it met, kept until its gradient comes."""

    cut: Tensor
    embedded: LookUp
    weights: list[Tensor]


class BottomOptimiser(nn.Module):
    """Trains a bottom whose gradients come `depth` batches late."""

    def __init__(self, bottom: Bottom, rate: float, depth: int) -> None:
        super().__init__()
        self._bottom, self._late = [bottom], depth > 0  # in a list, so that it is no part of this module's state
        self._weights = {name: weight for name, weight in bottom.named_parameters() if weight.requires_grad}
        # Each dense weight takes depth + 1 steps before it sees the effect of one. Most embedding rows do not.
        self.dense = Adam(self._weights.values(), rate / (depth + 1), bottom.group)
        self.sparse = RowAdagrad(bottom.table, rate * EMBEDDING_RATE_FACTOR)

    def forward(self, inputs: NetworkInputs) -> ForwardPass:
        (bottom,) = self._bottom
        embedded = bottom.look_up(inputs)
        values = embedded.values.requires_grad_()
        if not self._late:
            return ForwardPass(bottom.forward(inputs, values), embedded, list(self._weights.values()))
        copies = {name: weight.detach().clone().requires_grad_() for name, weight in self._weights.items()}
        cut = torch.func.functional_call(bottom, copies, (inputs, values))
        return ForwardPass(cut, embedded, list(copies.values()))

    def step(self, forward: ForwardPass, gradient: Tensor, pace: float = 1) -> None:
        # The same as passing `grad_outputs`, which would import sympy.
        product = (forward.cut * gradient).sum()
        wanted = [forward.embedded.values, *forward.weights]
        embedded, *dense = torch.autograd.grad(product, wanted, materialize_grads=True)
        self.dense.step(dense, pace)
        self.sparse.step(*forward.embedded.returned(embedded))
