"""Runs each policy on the held-out rows: the new one, the lead's own, and the version in use."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.evaluation.sampling import Rows
from ninefold.jobs.policy import comparing
from ninefold.jobs.policy.estimates import Floats
from ninefold.jobs.policy.fitting import BanditFit
from ninefold.jobs.policy.objective import Actions
from ninefold.nn import scoring
from ninefold.nn.encoder import Records
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.wire import Diverged, is_finite
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import NO_ACTION, SnapshotFile

LOGGED, NEW, ALONE, CURRENT = "logged", "new", "alone", "current"

Describe = Callable[[Records, Tensor, list[Tensor]], list[NDArray[Any]]]
"""Takes some rows, their outputs and all parties' cut layers, and returns arrays with a line for each row."""


@dataclass(frozen=True)
class Trial:
    rows: Rows
    """The held-out rows, in ascending order."""
    weights: Floats
    actions: dict[str, Actions]
    """Each policy's actions, with NO_ACTION where it has none that the row allows."""
    values: dict[str, Floats]
    """The new network's values of those actions. The logged action stands in for NO_ACTION."""
    propensities: Floats
    """The propensities as the new network estimates them, if it does."""
    states: NDArray[np.float32]
    """For sequences, the networks' representation of each row."""


async def of_others(
    context: StageContext, snapshot: SnapshotFile, main: BanditFit, own: BanditFit
) -> tuple[Trial, int]:
    """Runs the policies that the new one is compared with. Also returns how many numbers a partner sent for a row.

    The holdout of the lead's own policy starts with its matched rows.
    """
    group, objective, log, matched = own.group, own.objective, own.log, len(main.rows.holdout)

    def describe(records: Records, outputs: Tensor, cuts: list[Tensor]) -> list[NDArray[Any]]:
        chosen = objective.choose(outputs, log.allowed(records["row"]))
        return [records["row"], records["targets"][:, 1], chosen, _states(own, cuts)]

    chunks = itertools.chain(own.rows.holdout.chunks(0, matched), own.rows.holdout.chunks(matched))
    rows, weights, chosen, states = await _pass([], own, chunks, describe) or [np.zeros(0, np.int64)] * 4
    actions = {LOGGED: log.actions[rows].astype(np.int64)} | ({ALONE: chosen} if context.partners else {})
    current, numbers = await comparing.lead(context, snapshot, log, rows) if group.first else (None, 0)
    if told := group.message(b"" if current is None else current.tobytes()):
        actions[CURRENT] = np.frombuffer(told, np.int64)
    return Trial(rows, weights.astype(np.float64), actions, {}, np.zeros(0), states), numbers


async def completed(trial: Trial, endpoints: Sequence[scoring.CutLayer], main: BanditFit, own: BanditFit) -> Trial:
    """Adds the new policy to the trial. On rows that are not matched, it is the lead's own policy."""
    objective, log = own.objective, own.log
    # In one pass, what the partners add to a state is in the joint network's own bottom.
    joint_cuts = slice(0 if main is not own and not endpoints else 1, None)

    def describe(records: Records, outputs: Tensor, cuts: list[Tensor]) -> list[NDArray[Any]]:
        places, lines, allowed = (
            trial.rows.searchsorted(records["row"]),
            np.arange(len(records)),
            log.allowed(records["row"]),
        )
        actions = np.stack([*(one[places] for one in trial.actions.values()), objective.choose(outputs, allowed)])
        values = objective.earnings(outputs)[lines, np.where(actions == NO_ACTION, actions[0], actions)]
        chances = np.ones(len(records))
        if objective.imitates:
            chances = (
                objective.log_propensities(outputs.cpu(), torch.from_numpy(allowed)).exp().numpy()[lines, actions[0]]
            )
        return [actions[-1], values.T, chances.astype(np.float64), _states(own, cuts[joint_cuts], len(records))]

    parts = [await _pass(endpoints, main, main.rows.holdout.chunks(), describe)]
    parts += [await _pass([], own, own.rows.holdout.chunks(len(main.rows.holdout)), describe)]
    if not any(parts):
        return trial
    *figures, theirs = zip(*filter(None, parts), strict=True)
    chosen, values, chances = map(np.concatenate, figures)
    states = np.zeros((len(chosen), theirs[0].shape[1] + 1), np.float32)
    states[: len(theirs[0]), :-1], states[: len(theirs[0]), -1] = theirs[0], 1
    actions = trial.actions | {NEW: chosen}
    by_policy = dict(zip(actions, values.T, strict=True))
    return Trial(trial.rows, trial.weights, actions, by_policy, chances, np.hstack([trial.states, states]))


def _states(fit: BanditFit, cuts: list[Tensor], rows: int = 0) -> NDArray[np.float32]:
    if fit.objective.discount is None or not cuts:
        return np.zeros((len(cuts[0]) if cuts else rows, 0), np.float32)
    return torch.cat([cut.cpu() for cut in cuts], dim=1).relu().numpy()


async def _pass(
    endpoints: Sequence[scoring.CutLayer], fit: BanditFit, chunks: Iterable[Records], describe: Describe
) -> list[NDArray[Any]]:
    """Describes the rows of all workers, in their order. With no rows, the list is empty."""
    network, group, first, parts = fit.kept, fit.group, 0, []
    for records in scoring.own_rows(group, chunks):
        cuts = [network.bottom.cut(records), *[await one.scored(first, len(records)) for one in endpoints]]
        with torch.no_grad():
            outputs = network.top.forward(cuts[0], [cut.to(group.device) for cut in cuts[1:]], training=False)
        if not is_finite(outputs.cpu()):
            raise Diverged("policy")
        if network.watcher:
            network.watcher(records, cuts[1:], outputs)
        first, real = first + len(records), records["targets"][:, 1] > 0
        parts.append([one[real] for one in (records["row"], *describe(records, outputs, cuts))])
    if not parts:
        return []
    rows, *others = (_stacked(group, np.concatenate(own)) for own in zip(*parts, strict=True))
    order = rows.argsort()
    return [one[order] if one.size else np.zeros((len(rows), 0), one.dtype) for one in others]


def _stacked(group: ProcessGroup, values: NDArray[Any]) -> NDArray[Any]:
    return group.stacked(values) if math.prod(values.shape[1:]) else values
