"""The optional packages that a job can need."""

from importlib.util import find_spec

from ninefold.errors import InputError


def require_graph_extra(model: str) -> None:
    if model == "han" and find_spec("torch_geometric") is None:
        raise InputError('The model "han" needs an extra. Install Ninefold as `ninefold[graph]`, and resume the job.')
