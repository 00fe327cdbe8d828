"""Holds a lead's live predictions on one data set to the standing rules and to the day's budget."""

from ninefold.jobs.rules import Rules
from ninefold.party.budgets import today
from ninefold.party.party import Party
from ninefold.party.records import Spent
from ninefold.spec.training import Training

LIVE = "live"
"""The key under which the stored budget counts live predictions."""
_SHARE_AHEAD = 100
"""A replica charges a hundredth of what is left before it needs it, so that few requests wait for the store."""
_MOST_AHEAD = 1000


class Allowance:
    """A budget is charged before it is used, so neither a crash nor a further replica can exceed it."""

    def __init__(self, party: Party, lead: str, data_set: str) -> None:
        self._party, self._lead, self._data_set = party, lead, data_set
        self.rules: Rules | None = None
        """They are None while the data set is not shared with the lead."""
        self._day, self._charged = today(), 0
        """How many rows are charged and not yet served. Without a budget, it is negative until the next `refresh`."""
        self._spent = False

    async def refresh(self) -> None:
        data_set = await self._party.data_sets.get(self._data_set)
        share = data_set.shared_with.get(self._lead) if data_set else None
        rules, self.rules, self._spent = self.rules, share.rules if share else None, False
        self._reset_on_a_new_day()
        if self._charged < 0 or (self._charged and rules != self.rules):
            unused, self._charged = self._charged, 0
            await self._charge(-unused, None)

    def refusal(self, trained: Training | None) -> str:
        """Says why the lead may not be served with a model that was trained so. It is empty if the lead may."""
        if self.rules is None:
            return f'"{self._data_set}" is not shared with {self._lead}'
        breach = self.rules.breach_by_predicting(today(), trained, leads=False)
        if not breach and self._spent:
            breach = f"allow {self.rules.predictions_per_day:,} predictions a day, which have been made"
        return f'its rules for "{self._data_set}" {breach}' if breach else ""

    async def take(self, rows: int) -> int:
        """Charges for up to `rows` rows, and returns how many of them may be served."""
        self._reset_on_a_new_day()
        most = self.rules.predictions_per_day if self.rules else 0
        if most is not None:
            if self._charged < rows:
                charged = await self._charge(rows - self._charged, most)
                self._charged += charged
            self._spent = self._charged < rows
            rows = max(min(rows, self._charged), 0)
        self._charged -= rows
        return rows

    def _reset_on_a_new_day(self) -> None:
        if self._day != today():
            self._day, self._charged, self._spent = today(), 0, False

    async def _charge(self, rows: int, most: int | None) -> int:
        day, charged = self._day, rows

        def add(row: Spent | None) -> Spent:
            nonlocal charged
            spent = row or Spent()
            spent.turn_to(day)
            if most is not None:
                left = max(most - sum(spent.predictions.values()), 0)
                charged = min(max(rows, min(left // _SHARE_AHEAD, _MOST_AHEAD)), left)
            spent.predictions[LIVE] = max(spent.predictions.get(LIVE, 0) + charged, 0)
            return spent

        await self._party.spent.update(f"{self._lead}/{self._data_set}", add)
        return charged
