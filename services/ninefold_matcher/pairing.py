"""This party's side of [match]: finds the shared IDs, and from them the rows, or only counts them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninefold.psi import ecdh, protocols
from ninefold.spec.job import Match
from ninefold.tables.origin import counted
from ninefold.work.step import Step
from ninefold_matcher import alignment, attribution, reporting
from ninefold_matcher.demands import Demands
from ninefold_matcher.order import IdGroups, Order
from ninefold_matcher.rows import Rows


@dataclass(frozen=True)
class Pairing:
    positions: NDArray[np.int64]
    """Of the matched rows, in the order that the parties share. A count has none."""
    figures: dict[str, Any]
    """For the report."""


async def pair(
    step: Step, section: Match, rows: Rows, order: Order, demands: Demands, progress: Callable[[float], None]
) -> Pairing:
    """Tries each kind of ID in turn, on the rows that are still unmatched."""
    sent_before = step.channel.bytes_sent
    left = rows.ids.is_valid().to_numpy().copy()
    skipped = {"missing_id": rows.ids.null_count} | reporting.not_data(demands)
    if rows.times is not None:
        left &= rows.times.is_valid().to_numpy()
        skipped["missing_time"] = len(rows) - rows.ids.null_count - int(left.sum())
    one_row_each = not (step.leads or section.count_only or rows.times is not None)
    for kind in list(rows.keys)[1:] if one_row_each else ():  # so that rows which differ show before anything is sent
        IdGroups.of(rows, order, kind, left).one_row_each(order, demands)

    def advance(share: float) -> None:
        progress((len(rounds) + share) / len(rows.keys))

    rounds: dict[str, _Round] = {}
    never_offered = left.copy()
    for kind in rows.keys:
        groups = IdGroups.of(rows, order, kind, left)
        offered = (
            IdGroups(groups.ids, np.ones_like(groups.sizes), groups.one_row_each(order, demands))
            if one_row_each
            else groups
        )
        never_offered[offered.positions] = False
        rounds[kind] = await _round(step, section, rows, offered, advance)
        left[groups.rows_of(rounds[kind].shared) if one_row_each else rounds[kind].positions] = False
    if one_row_each:
        skipped["duplicate"] = int(never_offered.sum())

    read, by_kind = len(rows) + demands.reader.not_data, {kind: one.figures for kind, one in rounds.items()}
    totals = {key: sum(figures[key] for figures in by_kind.values()) for key in ("matched", "ids", "shared_ids")}
    figures = {"rows": read, "used": read - sum(skipped.values()), "skipped": skipped, **totals}
    figures |= {"protocol": " and ".join(dict.fromkeys(one.protocol for one in rounds.values()))}
    figures |= {"count_only": True} if section.count_only else {}
    figures |= {"keys": by_kind} if section.keys else {}
    positions = np.concatenate([one.positions for one in rounds.values()])
    return Pairing(positions, figures | {"bytes_sent": step.channel.bytes_sent - sent_before})


class _Round(NamedTuple):
    shared: NDArray[np.int64]
    positions: NDArray[np.int64]
    protocol: str
    figures: dict[str, int]


async def _round(step: Step, section: Match, rows: Rows, groups: IdGroups, progress: Callable[[float], None]) -> _Round:
    (peer,), channel, columns = step.partners if step.leads else [step.lead], step.channel, rows.table.num_columns
    protocol = await protocols.agree(channel, peer, section, len(groups.ids))
    step.log(f"Matching {counted(len(groups.ids), 'ID')} with {peer.party}, by {protocol.name}.")
    tried = {"rows": len(groups.positions), "ids": len(groups.ids)}
    if section.count_only:
        counting = ecdh.count_at_lead if step.leads else ecdh.count_at_partner
        count = await counting(channel, peer, groups.ids, protocol.their_count, progress)
        step.log(f"Counted {counted(count, 'shared ID')}.")
        return _Round(
            np.zeros(0, np.int64), np.zeros(0, np.int64), protocol.name, tried | {"shared_ids": count, "matched": count}
        )

    role = protocol.lead if step.leads else protocol.partner
    shared = await role(channel, peer, groups.ids, protocol.their_count, progress)
    if rows.times is not None:
        times = rows.times.fill_null(0).to_numpy()
        if step.leads:
            positions = await attribution.lead(channel, peer, groups, shared, times, section.window_microseconds)
        else:
            positions = await attribution.partner(channel, peer, groups, shared, times, columns)
    elif step.leads:
        positions = await alignment.lead(channel, peer, groups, shared)
    else:
        positions = await alignment.partner(channel, peer, groups.positions[shared], columns)
    step.log(f"Matched {counted(len(positions), 'row')}.")
    return _Round(shared, positions, protocol.name, tried | {"shared_ids": len(shared), "matched": len(positions)})
