"""The lead's report on a policy: what it would earn, and how far the log supports that."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ninefold.evaluation import splits
from ninefold.jobs.policy.bandits import Decisions
from ninefold.jobs.policy.estimates import Estimate, Floats, effective_size
from ninefold.jobs.policy.fitted_q import Choice, FittedQ
from ninefold.jobs.policy.fitting import BanditFit, SequenceFit
from ninefold.jobs.policy.log import by_episode, gathered
from ninefold.jobs.policy.trial import ALONE, CURRENT, LOGGED, NEW, Trial
from ninefold.plurals import counted
from ninefold.report.train_section import TrainSection
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import NO_ACTION, UNUSED, SnapshotFile

FEWEST_EFFECTIVE_ROWS, FEWEST_REWARDS, FEWEST_EPISODES = 100, 10, 30
MOST_EXCESS = 0.1
_LEAST_ESTIMATED = 0.01
"""An estimated propensity is at least this share of an even chance."""
_LISTED_ACTIONS = 20


@dataclass
class PolicyVerdict:
    report: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    better: bool = False
    """Whether the policy is shown to earn more than the version in use."""

    def add_metrics(self, section: TrainSection) -> None:
        section.metrics = own = {key: self.report.get(key) for key in ("value", "low", "high")}
        section.alone = {key: self.report.get(ALONE, own)[key] for key in own}

    def add_to(self, outcome: Outcome, context: StageContext) -> None:
        outcome.report["policy"] = self.report
        outcome.warnings += self.warnings
        if self.better and outcome.model and context.stored_model:
            outcome.model.beats = context.stored_model.path


def judge(trial: Trial, fit: BanditFit, snapshot: SnapshotFile, start: Training | None) -> PolicyVerdict:
    """`start` is how the version in use was trained."""
    named = by_episode(snapshot, fit.episodes, 0) if isinstance(fit, SequenceFit) else snapshot
    people = np.unique(gathered(named, "people", trial.rows), return_inverse=True)[1]
    if people.max(initial=0) < 1:
        doubt = "too few rows are held out to estimate its value"
        nothing: dict[str, Any] = dict.fromkeys(("value", "low", "high"))
        return PolicyVerdict(
            nothing | {"rows": len(trial.rows), "supported": False, "doubts": [doubt]}, [_unsupported([doubt])]
        )
    decisions, estimated = _decisions(trial, fit, snapshot, people)
    chances = {
        policy: np.where(actions == NO_ACTION, decisions.propensities, actions == trial.actions[LOGGED])
        for policy, actions in trial.actions.items()
        if policy != LOGGED
    }
    if isinstance(fit, SequenceFit):
        estimates, report, doubts = _of_sequences(trial, fit, decisions, chances)
    else:
        estimates, report, doubts = _of_bandit(trial, fit, decisions, chances)
    if abs(excess := decisions.excess(chances[NEW])) > MOST_EXCESS:
        total = decisions.counted(chances[NEW]).sum()
        lacks = f"the log lacks about {1 - total:.0%} of the new policy's choices, or its propensities are too high"
        doubts.append(lacks if excess < 0 else f"its weights average {total:.2f}, not 1, so propensities are too low")
    if (now := fit.schedule.settings).warm_start and start and _holdout(start) != _holdout(now):
        doubts.append("it started from a version with another `seed` or holdout, which may have learned held-out rows")

    new = estimates[NEW]
    report = new.interval() | report | {"rows": len(trial.rows), "supported": not doubts, "doubts": doubts}
    for policy in estimates.keys() - {NEW}:
        report[policy] = estimates[policy].interval() | {"gain": (new - estimates[policy]).interval()}
    report |= {"estimated_propensities": estimated, "actions": _mix(trial, snapshot.classes)}
    verdict = PolicyVerdict(report, better=not doubts and CURRENT in report and report[CURRENT]["gain"]["low"] > 0)
    if doubts:
        verdict.warnings.append(_unsupported(doubts))
    return verdict


def _holdout(settings: Training) -> tuple[object, ...]:
    return settings.seed, settings.holdout, settings.holdout_by


def _unsupported(doubts: list[str]) -> str:
    return f"The log cannot support a conclusion about this policy: {'; '.join(doubts)}."


def _decisions(trial: Trial, fit: BanditFit, snapshot: SnapshotFile, people: Any) -> tuple[Decisions, int]:
    """Returns the held-out decisions, and how many of their propensities are estimated."""
    propensities = np.maximum(trial.propensities, _LEAST_ESTIMATED / fit.log.count)
    missing = np.ones(len(people), np.bool_)
    if "propensities" in snapshot.columns:
        missing = np.isnan(logged := gathered(snapshot, "propensities", trial.rows))
        propensities = np.where(missing, propensities, logged)
    rewards = gathered(snapshot, "labels", trial.rows).astype(np.float64)
    seen = splits.tally(snapshot, fit.schedule.roles != UNUSED)
    bounds = float(seen.lowest), float(seen.highest)
    return Decisions(rewards, propensities, trial.weights, people, bounds), int(missing.sum())


Found = tuple[dict[str, Estimate], dict[str, Any], list[str]]
"""Each policy's value, more figures, and doubts."""


def _of_bandit(trial: Trial, fit: BanditFit, decisions: Decisions, chances: dict[str, Floats]) -> Found:
    values = trial.values
    estimates = {
        policy: decisions.doubly_robust(own, values[LOGGED], values[policy]) for policy, own in chances.items()
    }
    others = {
        "ips": decisions.ips(chances[NEW]),
        "snips": decisions.snips(chances[NEW]),
        "doubly_robust": estimates[NEW],
    }
    weights, rewards = decisions.counted(chances[NEW]), decisions.rewards
    size, doubts = effective_size(weights), []
    kinds, counts = np.unique(rewards, return_counts=True)
    unusual = rewards != kinds[counts.argmax()]
    if size < FEWEST_EFFECTIVE_ROWS:
        doubts.append(f"its effective sample size is only {size:,.0f}, of {counted(len(rewards), 'held-out row')}")
    if (telling := int(np.count_nonzero(weights[unusual]))) < FEWEST_REWARDS:
        doubts.append(
            f"too few rewards: of {counted(int(unusual.sum()), 'held-out row')} with a reward other than "
            f"{kinds[counts.argmax()]:g}, it takes the logged action on {telling}"
        )
    report = {
        "estimator": "doubly_robust",
        "effective_sample_size": size,
        "estimates": {name: one and one.interval() for name, one in others.items()},
    }
    return estimates | {LOGGED: decisions.logged()}, report, doubts


def _of_sequences(trial: Trial, fit: SequenceFit, decisions: Decisions, chances: dict[str, Floats]) -> Found:
    episodes = fit.episodes.only(np.isin(fit.episodes.rows, trial.rows))
    steps, discount = trial.rows.searchsorted(episodes.rows), fit.objective.discount or 0
    choices = {
        policy: Choice(
            np.where(actions == NO_ACTION, trial.actions[LOGGED], actions)[steps], trial.values[policy][steps]
        )
        for policy, actions in trial.actions.items()
    }
    model = FittedQ(
        episodes, decisions.people[steps], trial.states[steps], choices[LOGGED], choices[NEW].values, discount
    )
    fitted = {
        policy: model.evaluate(choices[policy], max(-decisions.excess(own), 0)) for policy, own in chances.items()
    }
    count, size, doubts = int(episodes.last.sum()), fitted[NEW].size, []
    if count < FEWEST_EPISODES:
        doubts.append(f"the holdout has only {counted(count, 'episode')}")
    if size < FEWEST_EFFECTIVE_ROWS:
        doubts.append(f"its effective sample size is only {size:,.0f}, of {counted(len(steps), 'held-out step')}")
    if not all(one.stable for policy, one in fitted.items() if policy != ALONE):
        doubts.append("fitted Q evaluation does not settle, as when a policy leads to states that the log rarely has")
    report = {"estimator": "fitted_q", "effective_sample_size": size, "episodes": count, "discount": discount}
    estimates = {policy: one.estimate for policy, one in fitted.items()} | {LOGGED: model.logged()}
    return estimates | {NEW: estimates[NEW].reaching(model.network_value())}, report, doubts


def _mix(trial: Trial, names: list[str]) -> list[dict[str, Any]]:
    """Returns each policy's share of the commonest actions."""
    shares = {
        policy: np.bincount(actions + 1, trial.weights, len(names) + 1)[1:] / trial.weights.sum()
        for policy, actions in trial.actions.items()
        if policy != ALONE
    }
    listed = np.argsort(-np.max(list(shares.values()), axis=0) - shares[NEW], kind="stable")[:_LISTED_ACTIONS]
    return [
        {"action": names[one]} | {policy: round(float(own[one]), 6) for policy, own in shares.items()} for one in listed
    ]
