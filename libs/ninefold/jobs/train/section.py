"""The section [train] of a job."""

from ninefold.spec.training import Training


class Train(Training):
    pass
