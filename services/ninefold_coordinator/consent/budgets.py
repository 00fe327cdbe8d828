"""What a data set's partners have used of its budgets. Charging a job again costs nothing more."""

from ninefold.jobs.rules import Rules
from ninefold.party.party import Party
from ninefold.party.records import Spent
from ninefold.spec.table import TableOptions
from ninefold_coordinator.job import Job


class Budgets:
    def __init__(self, party: Party, partner: str, data_set: str, rules: Rules) -> None:
        self._table, self._key, self._rules = party.spent, f"{partner}/{data_set}", rules

    async def train(self, job: Job, options: TableOptions, *, charge: bool) -> str | None:
        """What the job would exceed, if anything."""
        train, match, most = job.terms.learning, job.terms.match, self._rules.epsilon_budget(leads=job.leads)
        if not (train and train.epsilon):
            return None
        draw = repr((train.task, train.epsilon, options.label, options.id, options.time, match and match.keys))
        if job.terms.policy:
            draw += repr((options.action, options.reward, options.actions))
        if online := job.terms.online:  # whose events have other names than rows, and labels that a window decides
            draw += repr((options.event, online.window, online.memory if options.event else None))
            if online.stream and not options.event:  # then an event is named by its features, which a job can choose
                draw += job.id
        while True:
            draft = await self._table.draft(self._key)
            spent = draft.row = draft.row or Spent()
            spent.epsilons[draw] = train.epsilon
            if most is not None and (total := round(sum(spent.epsilons.values()), 9)) > most:
                return f"allow an `epsilon` of {most:g} in all, and the job would bring it to {total:g}"
            if not charge or await self._table.commit(draft):
                return None

    async def predict(self, job: Job, rows: int, day: str) -> str | None:
        while True:
            draft, most = await self._table.draft(self._key), self._rules.predictions_per_day
            spent = draft.row = draft.row or Spent()
            spent.day, spent.predictions = day, (spent.predictions if spent.day == day else {}) | {job.id: rows}
            if most is not None and (total := sum(spent.predictions.values())) > most:
                return f"allow {most:,} predictions a day, and the job would bring today's to {total:,}"
            if await self._table.commit(draft):
                return None
