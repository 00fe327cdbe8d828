"""Charges a job to the accounts of every data set that it reads. The coordinator and the workers both do so here."""

import datetime
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from ninefold.jobs.rules import Rules
from ninefold.party.accounts import Account, Spender, referral
from ninefold.party.party import Party
from ninefold.party.records import DataSet, Spent, Tried
from ninefold.spec.table import Source, TableOptions
from ninefold.stage.charges import Charge, Demands
from ninefold.store.base import Write


def today() -> datetime.date:
    return datetime.datetime.now(datetime.UTC).date()


async def open_account(
    party: Party, data_set: str, partner: str, rules: Rules, caps: TableOptions
) -> tuple[Account, Callable[[], list[Write]]]:
    """Also returns a function for the writes that store the account, unless another process has changed it."""
    spent, tried = await party.spent.draft(f"{partner}/{data_set}"), await party.tried.draft(f"{partner}/{data_set}")
    account = Account(data_set, partner, rules, caps, spent.row or Spent(), tried.row or Tried())

    def changes() -> list[Write]:
        spent.row = account.spent if account.spent != Spent() else None
        tried.row = account.tried if account.tried != Tried() else None
        return [write for write in (spent.write(), tried.write()) if write.value != write.expect]

    return account, changes


class Budgets:
    """It reads the registrations for every charge, so a new rule or cap also binds a stage that is running."""

    def __init__(self, party: Party, spender: Spender, source: Source) -> None:
        self._party, self._spender, self._source = party, spender, source

    async def judge(self, peers: Sequence[str], charges: Sequence[Charge]) -> list[str]:
        """Stores nothing. Raises InputError if a rule forbids the charges, and returns how they exceed defaults."""
        return (await self._draft(peers, charges))[0]

    async def spend(self, peers: Sequence[str], charges: Sequence[Charge], *, commit: bool = True) -> None:
        """Stores all of the charges or none. Raises NeedsApproval if only a person may allow them."""
        while True:
            concerns, writes = await self._draft(peers, charges)
            if concerns and self._spender.automatic:
                raise referral(concerns)
            if not (commit and writes) or await self._party.store.commit(*writes):
                return

    async def demands(self, peer: str) -> Demands:
        rules = [data_set.rules_for(peer) for data_set in (await self._data_sets()).values()]
        return Demands(
            ecdh=any(one.protocol for one in rules),
            limits_predictions=any(one.predictions_per_day is not None for one in rules),
        )

    async def _draft(self, peers: Sequence[str], charges: Sequence[Charge]) -> tuple[list[str], list[Write]]:
        concerns, writes = list[str](), list[Write]()
        for name, data_set in (await self._data_sets()).items() if charges else ():
            caps = data_set.options.with_lower_caps(self._source.options if name == self._source.name else None)
            for peer in peers:
                account, changes = await open_account(self._party, name, peer, data_set.rules_for(peer), caps)
                concerns += filter(None, [account.add(charge, self._spender, today()) for charge in charges])
                writes += changes()
        return concerns, writes

    async def _data_sets(self) -> dict[str, DataSet]:
        """One that has just been removed is still charged. The job fails when its next stage starts."""
        removed = DataSet(path="", options=TableOptions())
        return {name: await self._party.data_sets.get(name) or removed for name in self._source.data_sets}


class Spending(BaseModel):
    """What one partner has spent of one data set's budgets. A key that is a rule's is counted as that rule counts."""

    ids_tried: int = 0
    fits: int = 0
    scores_per_person: int = 0
    epsilon: float = 0
    jobs_per_day: int = 0
    predictions_per_day: int = 0


async def spending(party: Party) -> dict[str, dict[str, Spending]]:
    """By data set and partner. It has every partner that may ask for the data set, or that has had a job with it."""
    spent, tried = await party.spent.all(), await party.tried.all()
    shares = {f"{one}/{name}" for name, row in (await party.data_sets.all()).items() for one in row.shared_with}
    found: dict[str, dict[str, Spending]] = {}
    for key in sorted(shares | spent.keys() | tried.keys()):
        partner, _, name = key.partition("/")
        found.setdefault(name, {})[partner] = spending_of(spent.get(key), tried.get(key))
    return found


def spending_of(spent: Spent | None, tried: Tried | None) -> Spending:
    (spent := spent or Spent()).turn_to(today())
    return Spending(
        ids_tried=tried.total if tried else 0,
        fits=len(spent.fits),
        scores_per_person=spent.scores_per_person,
        epsilon=spent.epsilon,
        jobs_per_day=len(spent.jobs),
        predictions_per_day=sum(spent.predictions.values()),
    )
