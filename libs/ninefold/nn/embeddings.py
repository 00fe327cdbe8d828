"""Embedding tables, divided between the workers of a process group. Of n workers, the one of rank r holds
rows r, r + n, r + 2n and so on.

A vocabulary has its commonest values first, so this shares the work as evenly as the memory.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ninefold.nn.process_group import ProcessGroup

TABLES = ("table", "items", "histories")
"""The names of all embedding tables in a network."""

_ROWS_AT_ONCE = 1 << 16
_RANK_SHIFT = 32


def new_table(group: ProcessGroup, rows: int, width: int, spread: float, generator: torch.Generator) -> Tensor:
    """Returns this worker's part of a new table. A row starts the same with any number of workers."""
    table = torch.zeros(len(range(group.rank, rows, group.size)), width)
    for start in range(0, rows if spread else 0, _ROWS_AT_ONCE):
        block = torch.empty(min(_ROWS_AT_ONCE, rows - start), width)
        set_rows(group, table, start, block.normal_(0, spread, generator=generator))
    return table


def set_rows(group: ProcessGroup, table: Tensor, start: int, rows: Tensor) -> None:
    """Given some rows of the whole table, stores those that belong to this worker."""
    skipped = (group.rank - start) % group.size
    first, own = (start + skipped) // group.size, rows[skipped :: group.size]
    table[first : first + len(own)] = own


def whole(group: ProcessGroup, table: Tensor, *, everywhere: bool) -> Tensor:
    """Gathers all rows on the CPU. Unless `everywhere`, only the first worker gets any."""
    if group.size == 1:
        return table.cpu()
    counts = [count for (count,) in group.numbers(len(table))]
    takers = range(group.size if everywhere else 1)
    takes = group.rank in takers
    rows = torch.empty(sum(counts) if takes else 0, table.shape[1])
    for start in range(0, counts[0], _ROWS_AT_ONCE):
        own = table[start : start + _ROWS_AT_ONCE].cpu()
        sending = [len(own) if rank in takers else 0 for rank in range(group.size)]
        receiving = [min(max(count - start, 0), _ROWS_AT_ONCE) if takes else 0 for count in counts]
        for rank, part in enumerate(group.exchange(own.repeat(len(takers), 1), sending, receiving).split(receiving)):  # type: ignore[no-untyped-call]
            rows[start * group.size + rank :: group.size][: len(part)] = part
    return rows


class LookUp:
    """Fetches a batch's rows from their holders, each row once, and later takes their gradients back."""

    def __init__(self, group: ProcessGroup, table: Tensor, codes: Tensor) -> None:
        self._group = group
        if group.size == 1:
            self._held, self.values = codes, functional.embedding(codes, table)
            return
        by_holder = ((codes % group.size).long() << _RANK_SHIFT) + codes // group.size
        wanted, self._places = torch.unique(by_holder, return_inverse=True)
        counts, each = torch.bincount(wanted.cpu() >> _RANK_SHIFT, minlength=group.size), [1] * group.size
        self._wanted, self._asked = counts.tolist(), group.exchange(counts, each, each).tolist()
        self._held = group.exchange((wanted % (1 << _RANK_SHIFT)).int(), self._wanted, self._asked)
        rows = group.exchange(functional.embedding(self._held, table), self._asked, self._wanted)
        self.values = functional.embedding(self._places, rows)

    def returned(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Takes the gradients of `values`. Returns the used rows of this worker's part, with their gradients."""
        if self._group.size == 1:
            return self._held, gradients
        sums = gradients.new_zeros(sum(self._wanted), gradients.shape[-1])
        sums.index_add_(0, self._places.flatten(), gradients.flatten(0, -2))
        return self._held, self._group.exchange(sums, self._wanted, self._asked)
