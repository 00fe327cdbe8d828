"""One of the lead's two models: its half of the joint one, or its own."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from ninefold.jobs.online.learning import kernel
from ninefold.jobs.online.learning.bottoms import LinearBottom, bottom_for
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.plan import Plan
from ninefold.jobs.online.learning.pool import Pool
from ninefold.models.watching import LatestRows
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.network import NORM_EPSILON, Design, LeadNetwork, Top
from ninefold.nn.optimisers import Adam
from ninefold.nn.wire import Diverged

_TASKS = {
    "binary": kernel.BINARY,
    "multiclass": kernel.MULTICLASS,
    "regression": kernel.REGRESSION,
    "ctr_cvr": kernel.CTR_CVR,
}
_MOMENTS_OVER = 2048
_LARGEST_OUTPUT = 1e6


class Learned(NamedTuple):
    outputs: Array
    """The outputs from before each event was learned."""
    gradients: Sequence[Tensor]
    """The gradient for each partner."""


class Bias(nn.Module):
    """Added to a network's outputs. By itself, it is a moving average of the labels that chooses its own length."""

    biases: Tensor
    debt: Tensor

    def __init__(self, design: Design, replaced: float) -> None:
        """`replaced` is as `Response` has it, or 0."""
        super().__init__()
        self._loss = _TASKS[design.settings.task], replaced
        self.register_buffer("biases", torch.zeros(design.outputs, 3, len(kernel.MEMORIES), dtype=torch.float64))
        self.register_buffer("debt", torch.zeros(design.outputs, dtype=torch.float64))

    @property
    def best(self) -> Tensor:
        """The biases that the kernel would choose."""
        biases = self.biases.flip(2)
        return biases[:, kernel.VALUE, biases[0, kernel.RECORD].argmin()].float()

    def learn(self, targets: Array, outputs: Array, *linear: Array) -> Array:
        """Returns the gradients. `linear` is the kernel's first five arguments, if there is a table."""
        rows, width = outputs.shape
        none = np.zeros((rows, 0), np.int32), np.zeros((rows, 0), np.float32), np.zeros((0, width), np.float32)
        table, codes, values, factors, rule = linear or (np.zeros((0, width, 3)), *none, np.ones(3))
        own, gradients = (self.biases.numpy(), self.debt.numpy(), np.zeros((4, width))), np.zeros((rows, width))
        kernel.learn(table, codes, values, factors, rule, *self._loss, *own, targets, outputs, gradients)
        if not np.abs(outputs).max(initial=0) < _LARGEST_OUTPUT:
            raise Diverged
        return gradients


class Learner(nn.Module):
    pulls: Tensor
    """For each partner, the running means of its gradient, and of that times its activations' distance from theirs."""
    seen: Tensor

    def __init__(
        self, encoder: Encoder, design: Design, plan: Plan, partners: int, replaced: float, earlier: LeadNetwork | None
    ) -> None:
        """With `earlier`, the encoder is that network's."""
        super().__init__()
        self.plan, self._outputs = plan, design.outputs
        self.pool, self.latest = Pool(encoder, plan.settings.embeddings), LatestRows()
        self.bottom = bottom_for(self.pool.encoder, design, 0, plan)
        self.top, self.bias = Top(design, partners), Bias(design, replaced)
        self.optimiser = Adam(self.top.parameters(), plan.learning_rate)
        self.register_buffer("pulls", torch.zeros_like(self.top.moments))
        self.register_buffer("seen", torch.tensor(_MOMENTS_OVER if earlier else 0))
        if earlier:
            self.bottom.start_from(earlier.bottom, self.pool.adopt(encoder))
            self.top.take_over(earlier.top)
            self.bias.biases[:, kernel.BEND] = torch.from_numpy(kernel.MEMORIES).clamp(max=_MOMENTS_OVER) / 16

    def encode(self, events: pa.Table, *, admitting: bool) -> Records:
        records, new = self.pool.encode(events, admitting=admitting)
        if new.size:
            self.bottom.renew(self.pool.table_rows, new, self.pool.lots)
        return records

    def learn(self, records: Records, targets: Array, received: Sequence[Tensor], *, typical: bool = True) -> Learned:
        """Learns one batch. Unless its events are `typical`, they leave the running moments alone."""
        learned = self._learn(records, targets, received, typical=typical)
        if typical:
            self.latest.add(records, received, learned.outputs)
        return learned

    def _learn(self, records: Records, targets: Array, received: Sequence[Tensor], *, typical: bool) -> Learned:
        share = (
            len(records) / min(int(self.seen.add_(len(records))), max(_MOMENTS_OVER, len(records))) if typical else 0
        )
        for cut, (mean, variance) in zip(received, self.top.moments, strict=True):
            gap = cut.mean(0) - mean
            variance.lerp_(cut.var(0, correction=0) + (1 - share) * gap.square(), share)
            mean.add_(gap, alpha=share)
        if isinstance(self.bottom, LinearBottom):
            start = np.full((len(records), self._outputs), self.top.bias.detach().numpy(), np.float64)
            outputs = sum((cut.numpy() for cut in received), start)
            inputs = self.bottom.table.numpy(), *self.bottom.inputs(records), self.bottom.rule
            slopes = self.bias.learn(targets, outputs, *inputs)
            return Learned(outputs, [torch.from_numpy(slopes).float() for _ in received])

        cuts = [cut.detach().requires_grad_() for cut in (self.bottom.forward(records), *received)]
        said = self.top.forward(cuts[0], cuts[1:], training=False)
        slopes = self.bias.learn(targets, outputs := said.detach().double().numpy())
        product = (said * torch.from_numpy(slopes).float()).sum()
        own, *gradients = torch.autograd.grad(product, [*cuts, *self.top.parameters()])
        pace = self.plan.pace(int(np.count_nonzero(slopes.any(1))))
        self.optimiser.step(gradients[len(received) :], pace)
        self.bottom.learn(own)
        steadied = [self._steady(at, cut, gradients[at], share) for at, cut in enumerate(received)]
        return Learned(outputs, steadied)

    def learn_alone(self, records: Records, targets: Array, *, typical: bool = True) -> Array:
        """Learns any number of events, and returns their outputs. Each partner is taken to have sent its mean."""
        size, parts = len(records) if isinstance(self.bottom, LinearBottom) else self.plan.batch_size, []
        for start in range(0, len(records), size):
            some = records[start : start + size]
            means = [mean.repeat(len(some), 1) for mean, _ in self.top.moments]
            parts.append(self.learn(some, targets[start : start + size], means, typical=typical))
        return np.vstack([part.outputs for part in parts])

    def export(self) -> tuple[Encoder, dict[str, Tensor]]:
        """Returns the encoder and the weights as a `LeadNetwork` has them. The bias becomes part of the top's."""
        (encoder, rows), top = self.pool.export(), copy.deepcopy(self.top)
        with torch.no_grad():
            for bias, values in zip(top.biases, self.bias.best.chunk(len(top.biases)), strict=True):
                bias.add_(values)
        weights = {f"bottom.{name}": weight for name, weight in self.bottom.weights(rows).items()}
        return encoder, weights | top.state_dict(prefix="top.")

    def _steady(self, partner: int, cut: Tensor, gradient: Tensor, share: float) -> Tensor:
        """Takes out the part that only moves the mean and the variance, as a batch norm does (Chiley et al., 2019).

        The running moments would undo it for ever, while the partner's weights grew without bound.
        """
        dense, steadied = self.top.normalised, gradient.clone()
        (mean, variance), (shift, stretch) = self.top.moments[partner, :, dense], self.pulls[partner, :, dense]
        distance, own = (cut[:, dense] - mean) / (variance + NORM_EPSILON).sqrt(), gradient[:, dense]
        steadied[:, dense] -= (shift + stretch * distance) * own.any(1, keepdim=True)
        shift.lerp_(own.mean(0), share)
        stretch.lerp_((own * distance).mean(0), share)
        return steadied
