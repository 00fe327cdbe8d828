"""Embedding tables, divided between a team: of n members, the one of rank r holds rows r, r + n, r + 2n and so on.

A vocabulary has its commonest values first, so this shares the work as evenly as the memory.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ninefold.learn.team import Team

TABLES = ("table", "items", "histories")
"""The names of all such tensors in a network."""

_ROWS_AT_ONCE = 1 << 16
_RANK_SHIFT = 32


def new_table(team: Team, rows: int, width: int, spread: float, generator: torch.Generator) -> Tensor:
    """This member's part. A row starts the same in a team of any size."""
    table = torch.zeros(len(range(team.rank, rows, team.size)), width)
    for start in range(0, rows if spread else 0, _ROWS_AT_ONCE):
        block = torch.empty(min(_ROWS_AT_ONCE, rows - start), width)
        set_rows(team, table, start, block.normal_(0, spread, generator=generator))
    return table


def set_rows(team: Team, table: Tensor, start: int, rows: Tensor) -> None:
    """Of some rows of the whole table, takes those that are this member's."""
    skipped = (team.rank - start) % team.size
    first, own = (start + skipped) // team.size, rows[skipped :: team.size]
    table[first : first + len(own)] = own


def whole(team: Team, table: Tensor, *, everywhere: bool) -> Tensor:
    """All rows, on the CPU. Unless `everywhere`, only the first member gets any."""
    if team.size == 1:
        return table.cpu()
    counts = [count for (count,) in team.numbers(len(table))]
    takers = range(team.size if everywhere else 1)
    rows = torch.empty(sum(counts) * (team.rank in takers), table.shape[1])
    for start in range(0, counts[0], _ROWS_AT_ONCE):
        own = table[start : start + _ROWS_AT_ONCE].cpu()
        sending = [len(own) * (rank in takers) for rank in range(team.size)]
        receiving = [min(max(count - start, 0), _ROWS_AT_ONCE) * (team.rank in takers) for count in counts]
        for rank, part in enumerate(team.exchange(own.repeat(len(takers), 1), sending, receiving).split(receiving)):  # type: ignore[no-untyped-call]
            rows[start * team.size + rank :: team.size][: len(part)] = part
    return rows


class LookUp:
    """Fetches a batch's rows from their holders, each row once, and later takes their gradients back."""

    def __init__(self, team: Team, table: Tensor, codes: Tensor) -> None:
        self._team = team
        if team.size == 1:
            self._held, self.values = codes, functional.embedding(codes, table)
            return
        by_holder = ((codes % team.size).long() << _RANK_SHIFT) + codes // team.size
        wanted, self._places = torch.unique(by_holder, return_inverse=True)
        counts, each = torch.bincount(wanted.cpu() >> _RANK_SHIFT, minlength=team.size), [1] * team.size
        self._wanted, self._asked = counts.tolist(), team.exchange(counts, each, each).tolist()
        self._held = team.exchange((wanted % (1 << _RANK_SHIFT)).int(), self._wanted, self._asked)
        rows = team.exchange(functional.embedding(self._held, table), self._asked, self._wanted)
        self.values = functional.embedding(self._places, rows)

    def returned(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """Given the gradients of `values`: the rows of this member's part that anyone used, and their gradients."""
        if self._team.size == 1:
            return self._held, gradients
        sums = gradients.new_zeros(sum(self._wanted), gradients.shape[-1])
        sums.index_add_(0, self._places.flatten(), gradients.flatten(0, -2))
        return self._held, self._team.exchange(sums, self._wanted, self._asked)
