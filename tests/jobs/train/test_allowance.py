import datetime

import pytest

from ninefold.jobs.rules import Rules
from ninefold.party import accounts
from ninefold.party.accounts import LiveUse
from ninefold.party.records import DataSet, Share, Spent
from ninefold.spec.table import TableOptions
from ninefold_trainer.serving import allowance
from tests.jobs.online.events.streams import party_in


async def allow(party, replicas, most=None, **caps):
    shares = {"bank": Share(rules=Rules(predictions_per_day=most))}
    await party.data_sets.put("people", DataSet(path="people", options=TableOptions(**caps), shared_with=shares))
    for replica in replicas:
        await replica.refresh()


async def test_replicas_share_one_budget_which_a_new_rule_on_a_new_day_does_not_reset(tmp_path, monkeypatch):
    today, tomorrow = datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)
    monkeypatch.setattr(allowance, "today", lambda: today)
    async with party_in(tmp_path) as party:
        replicas = [allowance.Allowance(party, "bank", "people", LiveUse()) for _ in range(2)]
        await allow(party, replicas, 1000)
        assert sum([await replica.take(7) for _ in range(100) for replica in replicas]) == 1000
        await allow(party, replicas, 100_000)
        assert await replicas[0].take(1) == 1

        monkeypatch.setattr(allowance, "today", lambda: tomorrow)
        await party.spent.put("bank/people", Spent(day=tomorrow.isoformat(), predictions={"job": 6000}))
        await allow(party, replicas, 5000)
        assert await replicas[0].take(1) == 0


@pytest.mark.parametrize(
    ("caps", "automatic", "rows"),
    [({"max_ids_per_job": 601}, False, 300), ({"max_ids_total": 800}, True, 400), ({}, True, 500), ({}, False, 1400)],
)
async def test_a_look_up_counts_once_for_each_kind_of_id(tmp_path, monkeypatch, caps, automatic, rows):
    monkeypatch.setattr(accounts, "DEFAULT_IDS", 1000)
    async with party_in(tmp_path) as party:
        replicas = [allowance.Allowance(party, "bank", "people", LiveUse("job", 2, automatic)) for _ in range(2)]
        await allow(party, replicas, **caps)
        assert sum([await replica.take(7) for _ in range(100) for replica in replicas]) == rows
        for replica in replicas * 2:
            await replica.refresh()
        assert (await party.tried.get("bank/people")).jobs == {"job": 2 * rows}
        assert (await party.spent.get("bank/people")).predictions == {"live": 2 * rows}
