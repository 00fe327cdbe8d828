import datetime

from ninefold.jobs.rules import Rules
from ninefold.party.records import DataSet, Share, Spent
from ninefold.spec.table import TableOptions
from ninefold_trainer.serving import allowance
from tests.jobs.online.events.streams import party_in


async def test_replicas_share_one_budget_which_a_new_rule_on_a_new_day_does_not_reset(tmp_path, monkeypatch):
    async def allow(most):
        shares = {"bank": Share(rules=Rules(predictions_per_day=most))}
        await party.data_sets.put("people", DataSet(path="people", options=TableOptions(), shared_with=shares))
        for replica in replicas:
            await replica.refresh()

    today, tomorrow = datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)
    monkeypatch.setattr(allowance, "today", lambda: today)
    async with party_in(tmp_path) as party:
        replicas = [allowance.Allowance(party, "bank", "people") for _ in range(2)]
        await allow(1000)
        assert sum([await replica.take(7) for _ in range(100) for replica in replicas]) == 1000
        await allow(100_000)
        assert await replicas[0].take(1) == 1

        monkeypatch.setattr(allowance, "today", lambda: tomorrow)
        await party.spent.put("bank/people", Spent(day=tomorrow.isoformat(), predictions={"job": 6000}))
        await allow(5000)
        assert await replicas[0].take(1) == 0
