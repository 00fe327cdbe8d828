"""One partner's account with one data set. It adds a job's charges, and judges them by the rules or the defaults.

It does no I/O. `party.budgets` reads and stores its rows.
"""

import datetime
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from ninefold.errors import InputError, NeedsApproval
from ninefold.jobs.rules import Rules
from ninefold.party.records import SharedFit, Spent, Tried
from ninefold.plurals import counted
from ninefold.spec.table import CAPS, TableOptions
from ninefold.stage.charges import (
    DEFAULT_MIN_IDS,
    Charge,
    EpsilonCharge,
    EventsCharge,
    ExpectedFit,
    FitCharge,
    IdsCharge,
    JobCharge,
    OfferedIds,
    PredictionCharge,
    ReusedFit,
)

DEFAULT_EPSILON_BUDGET = 4.0
DEFAULT_JOBS_PER_DAY = 100
DEFAULT_IDS, DEFAULT_IDS_AN_OWN_ID, DEFAULT_IDS_DAYS = 30_000_000, 100, 30
"""Automatically approved jobs may try the larger of these two numbers of IDs in so many days.

That allows a daily job with a million IDs, or with three times the data set's own. Most countries have more mobile
numbers than the first figure.
"""


class Spender(NamedTuple):
    job: str
    automatic: bool = False
    """No person has approved the job, so the defaults bind it."""
    own_labels: bool = False
    """This party leads the job and has submitted it, so no approver has seen what it costs."""


def default_ids(own_ids: int, max_ids_per_job: int | None) -> int:
    return max(DEFAULT_IDS, DEFAULT_IDS_AN_OWN_ID * own_ids, max_ids_per_job or 0)


def refusal(data_set: str, partner: str, breach: str) -> InputError:
    return InputError(
        f'The rules of "{data_set}" for {partner} {breach}. Change the job, or register the data set with another '
        "--rule.",
        public=f'its rules for "{data_set}" {breach}',
    )


def referral(concerns: Iterable[str]) -> NeedsApproval:
    return NeedsApproval("; ".join(dict.fromkeys(concerns)))


@dataclass
class Account:
    data_set: str
    partner: str
    rules: Rules
    caps: TableOptions
    spent: Spent = field(default_factory=Spent)
    tried: Tried = field(default_factory=Tried)

    def add(self, charge: Charge, spender: Spender, today: datetime.date) -> str | None:
        """Raises InputError if a rule or a cap forbids the charge. Returns how it goes beyond a default, if it does."""
        match charge:
            case JobCharge():
                return self._add_job(spender.job, today)
            case EpsilonCharge():
                return self._add_epsilon(charge, spender)
            case PredictionCharge(rows, table):
                self.spent.turn_to(today)
                self._set_predictions(f"{spender.job} {table}".strip(), rows)
            case EventsCharge(events):
                self.spent.turn_to(today)
                rows = self.spent.predictions.get(spender.job, 0) + events
                self._set_predictions(spender.job, rows, needs_room=not events)
            case ExpectedFit():
                return self._expect_fit(charge, spender.job)
            case FitCharge():
                return self._add_fit(charge, spender.job)
            case ReusedFit(name, numbers):
                if name not in self.spent.fits:
                    self._require_limit(numbers)
                    return self._add_fit(FitCharge(name, numbers or 1), job="")
            case OfferedIds(ids):
                return self._judge_offer(ids)
            case IdsCharge():
                return self._add_ids(charge, spender, today)
            case _:
                assert_never(charge)
        return None

    def _add_job(self, job: str, today: datetime.date) -> str | None:
        self.spent.turn_to(today)
        self.spent.jobs = list(dict.fromkeys([*self.spent.jobs, job]))
        most, number = self.rules.jobs_per_day, self.spent.jobs.index(job) + 1
        if most is not None and number > most:
            raise self._refusal(f"allow {counted(most, 'job')} a day (`jobs_per_day`), which {self.partner} has had")
        if most is None and number > DEFAULT_JOBS_PER_DAY:
            return f"{self.partner} has submitted more than {DEFAULT_JOBS_PER_DAY} jobs today (`jobs_per_day`)"
        return None

    def _add_epsilon(self, charge: EpsilonCharge, spender: Spender) -> str | None:
        known = charge.draw in self.spent.epsilons
        self.spent.epsilons[charge.draw] = charge.epsilon
        most, total = self.rules.epsilon, self.spent.epsilon
        if most is None and spender.own_labels and self.rules.implies_epsilon_budget:
            most = DEFAULT_EPSILON_BUDGET
        if most is not None and total > most:
            raise self._refusal(f"allow an `epsilon` of {most:g} in all, and the job would bring it to {total:g}")
        if most is None and total > DEFAULT_EPSILON_BUDGET and not known:
            return f"it brings the epsilon spent to {total:g}, above {DEFAULT_EPSILON_BUDGET:g} (`epsilon`)"
        return None

    def _set_predictions(self, key: str, rows: int, *, needs_room: bool = False) -> None:
        self.spent.predictions[key] = rows
        most, total = self.rules.predictions_per_day, sum(self.spent.predictions.values())
        if most is not None and total > most:
            raise self._refusal(f"allow {most:,} predictions a day, and the job would bring today's to {total:,}")
        if most is not None and total == most and needs_room:
            raise self._refusal(f"allow {most:,} predictions a day, and none is left for the stream's events")

    def _expect_fit(self, expected: ExpectedFit, job: str) -> str | None:
        """A job that is tried again goes on with the fit that it has paid for."""
        fits = self.spent.fits
        if expected.kept in fits:
            return None
        self._require_limit(expected.numbers)
        if any(fit.job == job for fit in fits.values()):
            return None
        return self._judge_fits(len(fits) + 1, self.spent.scores_per_person + (expected.numbers or 0))

    def _require_limit(self, numbers: int | None) -> None:
        if numbers is None and (most := self.rules.scores_per_person) is not None:
            raise self._refusal(f"allow {most:,} `scores_per_person` in all, and the job's terms set no limit")

    def _add_fit(self, charge: FitCharge, job: str) -> str | None:
        known = self.spent.fits.get(charge.name)
        if known and known.numbers >= charge.numbers:
            return None
        self.spent.fits[charge.name] = SharedFit(job=job, numbers=charge.numbers)
        return self._judge_fits(len(self.spent.fits), self.spent.scores_per_person)

    def _judge_fits(self, fits: int, numbers: int) -> str | None:
        most = self.rules.scores_per_person
        if most is not None and numbers > most:
            raise self._refusal(f"allow {most:,} `scores_per_person` in all, and the job could bring it to {numbers:,}")
        if most is None and fits > 1 and not self.rules.allows_split_learning:
            return (
                f'{self.partner} has had {counted(fits - 1, "fit")} of "{self.data_set}", and another shows it new '
                "numbers of each person (`scores_per_person`)"
            )
        return None

    def _judge_offer(self, ids: int) -> str | None:
        least, offer = self.rules.min_ids, f"{self.partner} offers {counted(ids, 'ID')}"
        if least is not None and ids < least:
            raise self._refusal(f"ask for at least {counted(least, 'ID')} (`min_ids`), and {offer}")
        if least is None and ids < DEFAULT_MIN_IDS:
            return f"{offer}, fewer than {DEFAULT_MIN_IDS}, so the job could test single people (`min_ids`)"
        return None

    def _add_ids(self, charge: IdsCharge, spender: Spender, today: datetime.date) -> str | None:
        tried, ids = self.tried, charge.ids
        before = tried.jobs.get(spender.job, 0), tried.total
        for key, count, when in zip(CAPS, before, ("in this job", "in all"), strict=True):
            if ids and (cap := getattr(self.caps, key)) is not None and count + ids > cap:
                raise InputError(
                    f'{self.partner} would try {ids:,} IDs against "{self.data_set}", having tried {count:,} {when}, '
                    f"and `{key}` is {cap:,}. (Few IDs count as more, for their padding.) "
                    "To allow it, register the data set with a higher cap and --loosen, and resume the job.",
                    public=f"{self.partner} would try more IDs {when} than its cap allows",
                )
        tried.jobs[spender.job], tried.own_ids = before[0] + ids, max(tried.own_ids, charge.own_ids)
        if not (spender.automatic and ids):
            return None
        day, first = today.isoformat(), (today - datetime.timedelta(DEFAULT_IDS_DAYS - 1)).isoformat()
        tried.automatic = {one: count for one, count in tried.automatic.items() if one >= first}
        tried.automatic[day] = tried.automatic.get(day, 0) + ids - charge.padding
        most = default_ids(tried.own_ids, self.caps.max_ids_per_job)
        if self.caps.max_ids_total is None and (recent := sum(tried.automatic.values())) > most:
            return (
                f"{self.partner} would have tried {recent:,} IDs in {DEFAULT_IDS_DAYS} days, as a sweep of all "
                "possible IDs would (`max_ids_total`)"
            )
        return None

    def _refusal(self, breach: str) -> InputError:
        return refusal(self.data_set, self.partner, breach)
