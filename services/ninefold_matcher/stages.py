"""The matcher's stages: each reads this party's table, matches it, and leaves a snapshot for the trainer."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ninefold.psi import protocols
from ninefold.spec.job import Match
from ninefold.tables.origin import counted
from ninefold.work.channel import Peer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step
from ninefold_matcher import alignment, reporting
from ninefold_matcher.demands import Demands
from ninefold_matcher.order import IdGroups, Order
from ninefold_matcher.rows import Rows

MATCHED = "matched.parquet"

_NEAR_ZERO = 0.02
_READ, _ALIGNED = 0.05, 0.95
"""The share of the stage that is done at those two points."""


async def check(step: Step) -> Outcome:
    """Whether the header suits this party's role in the job. Sends nothing and writes nothing."""
    Demands.of(step)
    return Outcome()


async def match(step: Step) -> Outcome:
    """Prepares the job's first table. With partners, its matched rows are also a result."""
    prepared = await _prepare(step)
    outcome = prepared.outcome
    outcome.report = {"data": prepared.accounts}
    if prepared.figures is not None:
        path = step.folders.result(MATCHED)
        with step.storage.create(path) as file:
            pq.write_table(prepared.rows.as_result(prepared.matched, prepared.demands), file)
        outcome.results = {MATCHED: path}
        outcome.report["match"] = prepared.figures
    step.progress(1)
    return outcome


async def match_to_score(step: Step) -> Outcome:
    """Prepares the table that [predict] names, in a job that trains on another."""
    prepared = await _prepare(step)
    outcome = prepared.outcome
    outcome.report = {"predict": {"data": prepared.accounts}}
    if prepared.figures is not None:
        outcome.report["predict"]["match"] = prepared.figures
    step.progress(1)
    return outcome


@dataclass(frozen=True)
class _Prepared:
    demands: Demands
    rows: Rows
    matched: NDArray[np.int64]
    accounts: dict[str, Any]
    figures: dict[str, Any] | None
    """For the report. None in a job of one party."""
    outcome: Outcome


async def _prepare(step: Step) -> _Prepared:
    started, demands = time.monotonic(), Demands.of(step)
    rows = Rows.read(demands)
    order = Order.of(rows)
    _log_reading(step, rows, demands)
    step.progress(_READ)

    matched, figures, warnings = order.positions, None, list(rows.warnings)
    if step.terms.match is not None:
        matched, figures = await _align(step, step.terms.match, rows, order, demands)
        figures["seconds"] = round(time.monotonic() - started, 3)
        if len(matched) <= _NEAR_ZERO * figures["used"]:
            figures["id_shapes"], warning = reporting.explain_few(rows, len(matched), demands)
            warnings.append(warning)

    positions = matched
    if step.leads:
        positions = np.concatenate([matched, order.positions[~np.isin(order.positions, matched)]])
    path = step.folders.work(f"{step.stage.name}.parquet")
    rows.snapshot(positions, len(matched), order.people).save(step.storage, path)
    accounts = reporting.account(rows, matched, figures["skipped"] if figures else {}, demands)
    outcome = Outcome(rows=path, features=rows.kinds, warnings=warnings)
    return _Prepared(demands, rows, matched, accounts, figures, outcome)


async def _align(
    step: Step, section: Match, rows: Rows, order: Order, demands: Demands
) -> tuple[NDArray[np.int64], dict[str, Any]]:
    def progress(share: float) -> None:
        step.progress(_READ + share * (_ALIGNED - _READ))

    async def agree(peer: Peer) -> protocols.Protocol:
        protocol = await protocols.agree(step.channel, peer, section, len(groups.ids))
        step.log(f"Matching {counted(len(groups.ids), 'ID')} with {peer.party}, by {protocol.name}.")
        return protocol

    groups, sent_before = IdGroups.of(rows, order), step.channel.bytes_sent
    skipped = {"missing_id": rows.ids.null_count} | reporting.not_data(demands)
    if step.leads:
        (peer,) = step.partners
        protocol = await agree(peer)
        matched = await alignment.lead(step.channel, peer, protocol, groups, progress)
    else:
        kept = groups.one_row_each(order, demands)
        skipped["duplicate"] = len(groups.positions) - len(kept)
        protocol = await agree(step.lead)
        columns = rows.table.num_columns
        matched = await alignment.partner(step.channel, step.lead, protocol, groups.ids, kept, columns, progress)
    step.log(f"Matched {counted(len(matched), 'row')}.")
    return matched, {
        "rows": len(rows) + demands.reader.not_data,
        "used": len(rows) + demands.reader.not_data - sum(skipped.values()),
        "skipped": skipped,
        "matched": len(matched),
        "protocol": protocol.name,
        "bytes_sent": step.channel.bytes_sent - sent_before,
    }


def _log_reading(step: Step, rows: Rows, demands: Demands) -> None:
    missing = f", {rows.ids.null_count:,} without an ID" if rows.id_column and rows.ids.null_count else ""
    step.log(f"Read {counted(len(rows), 'row')} of {demands.origin.file}{missing}.")
    if rows.kinds:
        counts = Counter(rows.kinds.values()).most_common()
        step.log(f"Features, by kind: {', '.join(f'{kind} {count:,}' for kind, count in counts)}.")
