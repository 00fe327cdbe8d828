"""The matcher's stages: each reads this party's table, matches it, and leaves a snapshot for the trainer."""

import time
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ninefold.tables.origin import counted
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step
from ninefold_matcher import reporting
from ninefold_matcher.demands import Demands
from ninefold_matcher.order import Order
from ninefold_matcher.pairing import pair
from ninefold_matcher.rows import Rows

MATCHED = "matched.parquet"

_ACCOUNTS = ("rows", "used", "skipped")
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
        outcome.report["match"] = prepared.figures
    if prepared.figures is not None and prepared.matched is not None:
        path = step.folders.result(MATCHED)
        with step.storage.create(path) as file:
            pq.write_table(prepared.rows.as_result(prepared.matched, prepared.demands), file)
        outcome.results = {MATCHED: path}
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
    matched: NDArray[np.int64] | None
    """None after a mere count."""
    accounts: dict[str, Any]
    figures: dict[str, Any] | None
    """For the report. None in a job of one party."""
    outcome: Outcome


async def _prepare(step: Step) -> _Prepared:
    started, demands, section = time.monotonic(), Demands.of(step), step.terms.match
    rows = Rows.read(demands)
    order = Order.of(rows)
    _log_reading(step, rows, demands)
    step.progress(_READ)

    def progress(share: float) -> None:
        step.progress(_READ + share * (_ALIGNED - _READ))

    matched, figures, outcome = order.positions, None, Outcome(features=rows.kinds, warnings=list(rows.warnings))
    if section is not None:
        pairing = await pair(step, section, rows, order, demands, progress)
        matched, figures = pairing.positions, pairing.figures
        figures["seconds"] = round(time.monotonic() - started, 3)
        if figures["shared_ids"] <= _NEAR_ZERO * figures["ids"]:
            figures["id_shapes"], warning = reporting.explain_few(rows, figures["matched"], demands)
            outcome.warnings.append(warning)
        elif not figures["matched"]:
            outcome.warnings.append(reporting.explain_none_in_window(figures["shared_ids"], demands))
        if section.count_only:
            return _Prepared(demands, rows, None, {key: figures[key] for key in _ACCOUNTS}, figures, outcome)
        figures |= reporting.label_rates(rows, matched, demands)

    positions = matched
    if step.leads:
        positions = np.concatenate([matched, order.positions[~np.isin(order.positions, matched)]])
    outcome.rows = step.folders.work(f"{step.stage.name}.parquet")
    rows.snapshot(positions, len(matched), order.people).save(step.storage, outcome.rows)
    accounts = reporting.account(rows, matched, figures["skipped"] if figures else {}, demands)
    return _Prepared(demands, rows, matched, accounts, figures, outcome)


def _log_reading(step: Step, rows: Rows, demands: Demands) -> None:
    missing = f", {rows.ids.null_count:,} without an ID" if rows.keys and rows.ids.null_count else ""
    step.log(f"Read {counted(len(rows), 'row')} of {demands.origin.file}{missing}.")
    if rows.kinds:
        counts = Counter(rows.kinds.values()).most_common()
        step.log(f"Features, by kind: {', '.join(f'{kind} {count:,}' for kind, count in counts)}.")
