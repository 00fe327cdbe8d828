"""Finds each user's best items, by Faiss's exact search for the largest inner product."""

import numpy as np
import torch
from numpy.typing import NDArray

from ninefold.evaluation.sampling import Rows
from ninefold.models.recall.interactions import HISTORY, NO_ITEM, Interactions

Vectors = NDArray[np.float32]


class ItemIndex:
    def __init__(self, items: Vectors, interactions: Interactions) -> None:
        import faiss

        faiss.omp_set_num_threads(torch.get_num_threads())
        self._interactions = interactions
        self._index = faiss.IndexFlatIP(items.shape[1])
        self._index.add(items)

    def best(self, users: Vectors, firsts: Rows, ends: Rows, top: int) -> tuple[Rows, Vectors]:
        """Returns each user's best items and their scores, padded with NO_ITEM.

        It leaves out the items that a user already has, which are in the rows from `firsts` to `ends`.
        """
        items, scores = np.full((len(users), top), NO_ITEM), np.zeros((len(users), top), np.float32)
        rounded = 2 ** np.ceil(np.log2(np.maximum(ends - firsts, HISTORY))).astype(np.int64)
        for had in np.unique(rounded).tolist():  # users with about as many items are searched together
            some = np.flatnonzero(rounded == had)
            found_scores, found = self._index.search(users[some], min(top + had, self._index.ntotal))
            for user, user_scores, user_items in zip(some, found_scores, found, strict=True):
                new = np.flatnonzero(~np.isin(user_items, self._interactions.items[firsts[user] : ends[user]]))[:top]
                items[user, : len(new)], scores[user, : len(new)] = user_items[new], user_scores[new]
        return items, scores
