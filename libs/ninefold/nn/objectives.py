"""What each task asks of the network's outputs: its loss, its metrics and its scores. Only the lead has one."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from ninefold.evaluation.metrics import Chances, Floats, Metrics, mean, ratio
from ninefold.evaluation.splits import LabelTally
from ninefold.spec.training import TaskName

Measure = Callable[[Floats], Metrics]
"""Takes the rows' weights."""

_MOST_CLASSES_WITH_AUC = 16


@dataclass(frozen=True)
class Objective:
    """Labels are as `tables.targets` gives them. This class is the task `binary`."""

    compared: ClassVar[tuple[str, ...]] = ("auc", "log_loss")
    """The metrics in which the partners' lift is reported."""
    has_auc: ClassVar[bool] = True
    loss_name: ClassVar[str] = "log loss"
    diverged_loss: ClassVar[float] = 100
    top: ClassVar[int] = 20
    """How many items a recall's metrics are of."""

    classes: list[str] = field(default_factory=list)
    """Or a recall's items."""
    mean: float = 0
    deviation: float = 1
    """Of a regression's labels."""

    @property
    def outputs(self) -> int:
        return 1

    @property
    def label_values(self) -> int:
        return 2

    def prior(self, training: LabelTally) -> list[float]:
        """The outputs of a network that knows only the labels' shares."""
        return [log_odds(*training.by_class[::-1])]

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels, reduction="none")

    def log_chances(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """Of these labels, in a task that has classes."""
        return -self.losses(outputs, labels)

    def condense(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """All that `measure` needs of the outputs, in a few columns."""
        return outputs

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        return self.chances(condensed, labels).measure

    def chances(self, condensed: Floats, labels: Floats) -> Chances:
        return Chances(labels > 0, condensed[:, 0])

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> list[Metrics] | None:
        return self.chances(condensed, labels).curve(weights)

    def scores(self, outputs: Tensor) -> dict[str, Any]:
        """The columns of scores.parquet."""
        return {"score": outputs[:, 0].double().sigmoid().numpy()}


class ConversionObjective(Objective):
    """ESMM (Ma et al., SIGIR 2018): the second output is learned only through its product with the first."""

    compared = ("auc", "log_loss", "conversion_auc", "conversion_log_loss")

    @property
    def outputs(self) -> int:
        return 2

    @property
    def label_values(self) -> int:
        return 3

    def prior(self, training: LabelTally) -> list[float]:
        nothing, clicks, conversions = training.by_class
        return [log_odds(clicks + conversions, nothing), log_odds(conversions, clicks)]

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        wanted = torch.stack([labels > 0, labels > 1], dim=1).float()
        losses = functional.binary_cross_entropy_with_logits(self.condense(outputs, labels), wanted, reduction="none")
        return losses.sum(1)

    def log_chances(self, outputs: Tensor, labels: Tensor) -> Tensor:
        happened = torch.stack([labels > 0, labels > 1], dim=1)
        click, conversion = functional.logsigmoid(torch.where(happened, outputs, -outputs)).unbind(1)
        return click + conversion * (labels > 0)

    def condense(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The log odds of a click, and of a click and a conversion."""
        click, conversion = outputs.unbind(1)
        return torch.stack([click, -torch.stack([-click, -conversion, -click - conversion]).logsumexp(0)], dim=1)

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        clicks, conversions = self.chances(condensed, labels), Chances(labels > 1, condensed[:, 1])
        return lambda weights: (
            clicks.measure(weights)
            | {f"conversion_{name}": figure for name, figure in conversions.measure(weights).items()}
        )

    def scores(self, outputs: Tensor) -> dict[str, Any]:
        return dict(zip(("click", "conversion"), outputs.double().sigmoid().T.contiguous().numpy(), strict=True))


class MulticlassObjective(Objective):
    compared = ("accuracy", "log_loss")

    @property
    def outputs(self) -> int:
        return len(self.classes)

    @property
    def label_values(self) -> int:
        return len(self.classes)

    def prior(self, training: LabelTally) -> list[float]:
        return [math.log(weight / training.weight + 1 / (2 * training.rows)) for weight in training.by_class]

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, labels.long(), reduction="none")

    def condense(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The loss, whether the likeliest class is right, its chance, and for few classes the log chance of each."""
        chances = outputs.log_softmax(1)
        likeliest, chosen = chances.max(1)
        figures = torch.stack([self.losses(outputs, labels), (chosen == labels).float(), likeliest.exp()], dim=1)
        return torch.cat([figures, chances], dim=1) if self.outputs <= _MOST_CLASSES_WITH_AUC else figures

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        losses, right, sure, *each = condensed.T
        by_class = [Chances(labels == number, column) for number, column in enumerate(each)]

        def measure(weights: Floats) -> Metrics:
            aucs = [auc for one in by_class if (auc := one.auc(weights)) is not None]
            return {
                "accuracy": mean(right, weights),
                "auc": ratio(sum(aucs), len(aucs)),
                "log_loss": mean(losses, weights),
                "calibration": ratio(sure @ weights, right @ weights),
            }

        return measure

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> None:
        return None

    def scores(self, outputs: Tensor) -> dict[str, Any]:
        chances = outputs.double().softmax(1).T.contiguous().numpy()
        columns = {f"score_{name}": column for name, column in zip(self.classes, chances, strict=True)}
        return {"prediction": pa.array(self.classes).take(chances.argmax(0))} | columns


class RegressionObjective(Objective):
    """The network works in standard deviations of the label."""

    compared = ("rmse", "mae")
    has_auc = False
    loss_name = "relative squared error"
    diverged_loss = 1e8

    @property
    def label_values(self) -> int:
        return 0

    def prior(self, training: LabelTally) -> list[float]:
        return [0]

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[:, 0] - (labels - self.mean) / self.deviation).square()

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        labels, predicted = labels.astype(np.float64), self.mean + self.deviation * condensed[:, 0].astype(np.float64)

        def measure(weights: Floats) -> Metrics:
            squared = mean((predicted - labels) ** 2, weights)
            variance = mean((labels - (mean(labels, weights) or 0)) ** 2, weights)
            return {
                "rmse": squared and math.sqrt(squared),
                "mae": mean(np.abs(predicted - labels), weights),
                "r2": 1 - squared / variance if squared is not None and variance else None,
                "calibration": ratio(predicted @ weights, labels @ weights),
            }

        return measure

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> None:
        return None

    def scores(self, outputs: Tensor) -> dict[str, Any]:
        return {"score": self.mean + self.deviation * outputs[:, 0].double().numpy()}


class RetrievalObjective(Objective):
    """The loss and the scores are in `learn.recall`. A row's one figure is its item's rank, or 0 beyond the top."""

    compared = ("recall_at_20", "ndcg_at_20")
    has_auc = False
    loss_name = "softmax loss"

    @property
    def label_values(self) -> int:
        return 0

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        ranks = condensed[:, 0]
        gains = (ranks > 0) / np.log2(ranks.clip(1) + 1)
        return lambda weights: {"recall_at_20": mean(ranks > 0, weights), "ndcg_at_20": mean(gains, weights)}

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> None:
        return None


OBJECTIVES: dict[TaskName, type[Objective]] = {
    "binary": Objective,
    "ctr_cvr": ConversionObjective,
    "multiclass": MulticlassObjective,
    "regression": RegressionObjective,
    "recall": RetrievalObjective,
}


def slopes_of(losses: Callable[[Tensor], Tensor], outputs: Tensor) -> Tensor:
    """By row, kind and output: the loss's slope at the outputs, which is the residual, and at their mean, which is the
    centred label."""
    points = [one.detach().clone().requires_grad_() for one in (outputs, outputs.mean(0).expand_as(outputs))]
    return -torch.stack([torch.autograd.grad(losses(point).sum(), point)[0] for point in points], dim=1)


def log_odds(yes: float, no: float) -> float:
    least = 1e-6 * (yes + no) or 1
    return math.log(max(yes, least) / max(no, least))
