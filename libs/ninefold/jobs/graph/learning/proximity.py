"""The loss without labels: skip-gram with negative sampling. Negatives are drawn evenly, from the context's own type,
so that the product of two vectors says how likely their link is, popularity included."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ninefold.jobs.graph.learning.models import WINDOW, GraphModel, Walks
from ninefold.jobs.graph.partitions.layout import NO_NODE
from ninefold.jobs.graph.partitions.sampling import renumbered

NEGATIVES = 64
"""The number of negative samples that a batch shares."""


def proximity_loss(model: GraphModel, batch: Walks, offset: Tensor) -> Tensor:
    """Sums the loss over the pairs of these walks, in units of the pairs that one walk can have."""
    graph, (walks, kinds), node_types = model.graph, batch, len(model.graph.layout.node_types)
    present, window = walks != NO_NODE, 1 if model.settings.task == "link" else WINDOW
    negatives = graph.any_nodes(NEGATIVES * min(node_types, 4))
    nodes, places = renumbered(np.concatenate([negatives, np.where(present, walks, negatives[0]).ravel()]))
    types = functional.one_hot(torch.from_numpy(graph.types(nodes)), node_types).float()
    others, own = (
        torch.from_numpy(places[: len(negatives)]),
        torch.from_numpy(places[len(negatives) :].reshape(walks.shape)),
    )

    gaps = np.abs(np.subtract.outer(*[np.arange(walks.shape[1])] * 2))
    near = (gaps > 0) & (gaps <= window)
    pairs = torch.from_numpy(
        near & present[:, None] & present[..., None] & (walks[:, None] != walks[..., None])
    ).float()
    against = (pairs @ types[own]) @ (types[others] / types[others].sum(0).clamp(min=1)).T

    loss = torch.zeros(())
    for centres, contexts in model.views(nodes):
        theirs = functional.embedding(own, contexts)
        if kinds is not None and centres.ndim == 3:
            rows = own * centres.shape[1] + torch.from_numpy(kinds % centres.shape[1])[:, None]
            mine = functional.embedding(rows, centres.flatten(0, 1))
        else:
            mine = theirs if centres is contexts else functional.embedding(own, centres)
        products = (mine[:, :, None] * theirs[:, None]).sum(3) if walks.shape[1] == 2 else mine @ theirs.mT
        loss = loss + (functional.softplus(-products - offset) * pairs).sum()
        loss = loss + (functional.softplus(mine @ functional.embedding(others, contexts).T + offset) * against).sum()
    return loss / int(near.sum())
