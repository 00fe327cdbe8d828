"""The optional packages that a job can need."""

from importlib.util import find_spec

from ninefold.errors import InputError
from ninefold.spec.job import Train


def require_graph_extra(model: str) -> None:
    if model == "han" and find_spec("torch_geometric") is None:
        raise InputError('The model "han" needs an extra. Install Ninefold as `ninefold[graph]`, and resume the job.')


def require_extras(settings: Train) -> None:
    if settings.protection == "encrypted" and find_spec("tenseal") is None:
        raise InputError(
            'The protection "encrypted" needs an extra. Install Ninefold as `ninefold[encrypted]`, and resume the job.',
            public='it has not installed the extra for the protection "encrypted"',
        )
