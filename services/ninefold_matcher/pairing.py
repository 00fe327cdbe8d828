"""This party's side of [match]: finds the shared IDs, and from them the rows, or only counts them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
    channel, sent_before = step.channel, step.channel.bytes_sent
    (peer,) = step.partners if step.leads else [step.lead]
    groups, columns = IdGroups.of(rows, order), rows.table.num_columns
    skipped = {"missing_id": rows.ids.null_count} | reporting.not_data(demands)
    if rows.times is not None:
        skipped["missing_time"] = len(rows) - rows.ids.null_count - len(groups.positions)
    elif not step.leads and not section.count_only:
        kept = groups.one_row_each(order, demands)
        skipped["duplicate"] = len(groups.positions) - len(kept)

    protocol = await protocols.agree(channel, peer, section, len(groups.ids))
    step.log(f"Matching {counted(len(groups.ids), 'ID')} with {peer.party}, by {protocol.name}.")
    if section.count_only:
        counting = ecdh.count_at_lead if step.leads else ecdh.count_at_partner
        matched = await counting(channel, peer, groups.ids, protocol.their_count, progress)
        positions = np.zeros(0, np.int64)
        step.log(f"Counted {counted(matched, 'shared ID')}.")
    else:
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
            positions = await alignment.partner(channel, peer, kept[shared], columns)
        matched = len(positions)
        step.log(f"Matched {counted(matched, 'row')}.")

    read = len(rows) + demands.reader.not_data
    figures = {"rows": read, "used": read - sum(skipped.values()), "skipped": skipped, "matched": matched}
    figures |= {"ids": len(groups.ids), "shared_ids": matched if section.count_only else len(shared)}
    figures |= {"count_only": True} if section.count_only else {}
    return Pairing(positions, figures | {"protocol": protocol.name, "bytes_sent": channel.bytes_sent - sent_before})
