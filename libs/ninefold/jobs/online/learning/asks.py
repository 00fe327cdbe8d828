"""Counts how often a split network's lead has asked for each row, since it gets new activations every time."""

import numpy as np
import torch
from torch import Tensor, nn

from ninefold.evaluation.sampling import Rows
from ninefold.jobs.online.learning.state import grow


class Asks(nn.Module):
    counts: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(0, dtype=torch.int32))

    def add(self, row_indices: Rows) -> None:
        if (rows := int(row_indices.max()) + 1) > len(self.counts):
            grow(self.counts, max(rows, 2 * len(self.counts)))
        np.add.at(self.counts.numpy(), row_indices, 1)

    @property
    def most(self) -> int:
        return int(self.counts.numpy().max(initial=0))
