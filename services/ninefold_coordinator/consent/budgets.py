"""What a data set's partners have used of its budgets. Charging a job again costs nothing more."""

import datetime
from typing import assert_never

from ninefold.jobs.kind import Charge, EpsilonCharge, PredictionCharge
from ninefold.jobs.rules import Rules
from ninefold.party.party import Party
from ninefold.party.records import Spent
from ninefold_coordinator.job import Job


class Budgets:
    def __init__(self, party: Party, partner: str, data_set: str, rules: Rules) -> None:
        self._table, self._key, self._rules = party.spent, f"{partner}/{data_set}", rules

    async def spend(self, job: Job, charges: list[Charge], today: datetime.date, *, commit: bool) -> str | None:
        """Returns the budget that the charges would exceed, in words. All of them are stored, or none is."""
        while charges:
            draft = await self._table.draft(self._key)
            spent = draft.row = draft.row or Spent()
            for charge in charges:
                if breach := self._add(spent, charge, job, today.isoformat()):
                    return breach
            if not commit or await self._table.commit(draft):
                break
        return None

    def _add(self, spent: Spent, charge: Charge, job: Job, day: str) -> str | None:
        if isinstance(charge, EpsilonCharge):
            spent.epsilons[charge.draw] = charge.epsilon
            budget, epsilon = self._rules.epsilon_budget(leads=job.leads), round(sum(spent.epsilons.values()), 9)
            if budget is not None and epsilon > budget:
                return f"allow an `epsilon` of {budget:g} in all, and the job would bring it to {epsilon:g}"
        elif isinstance(charge, PredictionCharge):
            spent.day, spent.predictions = day, (spent.predictions if spent.day == day else {}) | {job.id: charge.rows}
            most, rows = self._rules.predictions_per_day, sum(spent.predictions.values())
            if most is not None and rows > most:
                return f"allow {most:,} predictions a day, and the job would bring today's to {rows:,}"
        else:
            assert_never(charge)
        return None
