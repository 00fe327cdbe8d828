import time

from torch import nn


class Slow(nn.Linear):
    """A party's own network, which makes that party slow."""

    def forward(self, values):
        time.sleep(0.12)
        return super().forward(values)
