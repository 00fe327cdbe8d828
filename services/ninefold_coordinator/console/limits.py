"""What each partner has spent of a data set's budgets, beside the limit that binds it."""

from typing import NamedTuple

from ninefold.jobs.rules import Rules
from ninefold.party import accounts
from ninefold.party.budgets import Spending
from ninefold.party.records import Tried
from ninefold.plurals import counted
from ninefold_coordinator.overview import DataSetView

_UNSHARED = "It may not ask. These rules bind your own jobs with it."


class Meter(NamedTuple):
    label: str
    spent: float
    most: float | None
    """A rule or a cap refuses a job that would go beyond it."""
    otherwise: str | None = None
    """The limit that stands where none is written."""

    @property
    def exhausted(self) -> bool:
        return self.most is not None and self.spent >= self.most


class Allowed(NamedTuple):
    """How one partner's jobs with a data set are approved and limited."""

    partner: str | None
    """None stands for every partner that is not listed."""
    approval: str
    void: str | None
    rules: Rules
    meters: list[Meter]


def allowed(data_set: DataSetView, tried: dict[str, Tried]) -> list[Allowed]:
    """`tried` is the store's table of that name."""
    found = []
    for partner in dict.fromkeys([*data_set.shared_with, *data_set.withdrawn, *data_set.spent]):
        share = data_set.shared_with.get(partner)
        rules = share.rules if share else data_set.withdrawn.get(partner) or data_set.rules
        if share is None:
            approval = _UNSHARED
        else:
            approval = "Approved automatically, within the rules." if share.auto_approve else "Approved by a person."
        own_ids = tried.get(f"{partner}/{data_set.name}", Tried()).own_ids
        spent = data_set.spent.get(partner, Spending())
        defaults = _defaults(data_set, rules, own_ids) if share and share.auto_approve and not share.local else {}
        meters = _meters(data_set, rules, spent, defaults)
        found.append(Allowed(partner, approval, data_set.void_shares.get(partner), rules, meters))
    meters = [] if found else _meters(data_set, data_set.rules, Spending(), {})
    return [*found, Allowed(None, _UNSHARED, None, data_set.rules, meters)]


def _meters(data_set: DataSetView, rules: Rules, spent: Spending, defaults: dict[str, str]) -> list[Meter]:
    limits = {key: f"a person decides above {limit}" for key, limit in defaults.items()}
    if rules.implies_epsilon_budget:
        limits.setdefault("epsilon", f"at most {accounts.DEFAULT_EPSILON_BUDGET:g} in jobs that you lead")
    scores = f"Scores a person, {counted(spent.fits, 'fit')}"
    return [
        Meter("IDs tried", spent.ids_tried, data_set.max_ids_total, limits.get("ids")),
        Meter(scores, spent.scores_per_person, rules.scores_per_person, limits.get("fits")),
        Meter("Epsilon", spent.epsilon, rules.epsilon, limits.get("epsilon")),
        Meter("Jobs today", spent.jobs_per_day, rules.jobs_per_day, limits.get("jobs")),
        Meter("Predictions today", spent.predictions_per_day, rules.predictions_per_day),
    ]


def _defaults(data_set: DataSetView, rules: Rules, own_ids: int) -> dict[str, str]:
    """The limits of automatic approval."""
    return {
        "ids": f"{accounts.default_ids(own_ids, data_set.max_ids_per_job):,} in {accounts.DEFAULT_IDS_DAYS} days",
        "epsilon": f"{accounts.DEFAULT_EPSILON_BUDGET:g}",
        "jobs": f"{accounts.DEFAULT_JOBS_PER_DAY}",
    } | ({} if rules.allows_split_learning else {"fits": "1 fit"})
