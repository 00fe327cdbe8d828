"""The lead's attacks on its own labels, as in training, over the latest events that one partner has helped to learn."""

import numpy as np
from torch import nn

from ninefold.evaluation.metrics import Metrics
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.state import Ring
from ninefold.protection.audit import leak

_ROWS, _MOST_NUMBERS = 4096, 1 << 19
_ROWS_A_TEST = 256


class OnlineAudit(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ring = Ring(min(_ROWS, max(_MOST_NUMBERS // width, 512)), 2 * width + 1)

    def watch(self, activations: Array, sent: Array, truth: Array) -> None:
        self.ring.add(truth[:, None], activations, sent)

    def figures(self) -> Metrics:
        """Returns each attack's AUC, or None where the events have one class. There are no epochs to average over."""
        rows, found = self.ring.latest(), dict[str, float | None].fromkeys(leak.TESTS)
        if len(rows):
            truth, (activations, sent) = rows[:, 0] > 0, np.hsplit(rows[:, 1:], 2)
            runs = np.array_split(np.arange(len(rows)), -(-len(rows) // _ROWS_A_TEST))
            tests = [one for run in runs if None not in (one := leak.gradient_tests(sent[run], truth[run]))]
            if tests:
                found.update(zip(leak.GRADIENT_TESTS, np.array(tests, float).mean(0).tolist(), strict=True))
            found["spectral"], found["probe"] = leak.activation_tests(activations, truth)
        return found
