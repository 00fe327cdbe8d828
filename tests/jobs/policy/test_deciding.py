"""A policy's live choices, and their way back into the next job."""

import datetime
import io
import time
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from ninefold.errors import InputError
from ninefold.models.registry import Version
from ninefold.models.request_rows import RequestOptions
from ninefold.tables.decision_log.entries import Tickets, packed
from ninefold.tables.decision_log.journal import JournalWriter
from ninefold.tables.snapshot import FEATURE, SnapshotFile
from ninefold_trainer.serving.served_model import ServedVersion
from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.policy.logs import Bandit, Shop
from tests.jobs.train.jobs import at_both_levels
from tests.jobs.train.test_live import Live

pytestmark = pytest.mark.slow
WORLD = Bandit(400)
LIMITED = WORLD.shop | {"allowed": [f"{one},{(one + 1) % 4}" for one in WORLD.shop["action"]]}


async def live(folder, *tables, **settings):
    await (job := PolicyJob(folder, *tables, epochs=2, **SMALL | settings)).learn()
    return job, Live(job)


async def decide(job, half, rows):
    """As a replica and the API do."""
    version = Version(version=1, job="", created=0, parties=["shop"], half=job.models["shop"])
    served = ServedVersion("offer", version, half, None, Tickets(str.encode, "offer"))
    answers = await served.answer(rows, time.monotonic(), RequestOptions(decide=True, explore=1))
    return answers.rows, served.log_entry(answers.decisions)


@at_both_levels
async def test_served_actions_are_the_batch_actions(tmp_path, protection):
    paper = {name: values[:300] for name, values in WORLD.paper.items()}
    job, policy = await live(tmp_path, LIMITED, paper, protection=protection)
    rows, expected = [{"id": str(person)} for person in range(400)], list(await job.chosen())
    served, decided = await policy.answer(rows), await policy.answer(rows, decide=True, explore=0)
    assert [row["action"] for row in served] == [row["action"] for row in decided] == expected
    assert [row["joint"] for row in served] == [True] * 300 + [False] * 100
    assert {row["propensity"] for row in decided} == {1} and "propensity" not in served[0]


async def test_each_action_is_taken_as_often_as_its_propensity_says(tmp_path):
    _, policy = await live(tmp_path, LIMITED, explore=0.3)
    policy.lead.scorer._random = np.random.default_rng(0)
    for row, count in ({"id": "7"}, 2), ({"id": "7", "allowed": None}, 4), ({"allowed": [0, "2", 3.0, "new"]}, 3):
        answers = await policy.answer([row] * 4000, decide=True)
        seen = Counter((one["action"], one["propensity"]) for one in answers)
        assert sorted(chance for _, chance in seen) == pytest.approx([0.3 / count] * (count - 1) + [0.7 + 0.3 / count])
        assert [times / 4000 for times in seen.values()] == pytest.approx([chance for _, chance in seen], abs=0.025)


async def test_a_row_that_allows_nothing_gets_no_action_and_is_not_logged(tmp_path):
    job, policy = await live(tmp_path, WORLD.shop)
    rows, entry = await decide(job, policy.lead, [{"allowed": []}, {"allowed": "unknown"}])
    assert rows == [{"id": None, "action": None, "propensity": None, "joint": False, "decision": None}] * 2
    assert entry == b""
    with pytest.raises(InputError, match="should be a list"):
        await policy.answer([{"allowed": {"a": 1}}])


def png(shade):
    Image.new("L", (8, 8), shade).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def features(job):
    with SnapshotFile.open(job.storage["shop"], job.outcomes["shop"]["match"].rows) as snapshot:
        names = ["ids", *(name for name in snapshot.columns if name.startswith(FEATURE))]
        return sorted(
            (row for _, table in snapshot.tables(names, 0, snapshot.rows) for row in table.to_pylist()), key=str
        )


async def test_the_next_job_reads_every_kind_of_feature_as_the_model_did(tmp_path):
    rng, day = np.random.default_rng(0), datetime.datetime(2026, 1, 1, 12, 30)
    more = {
        "code": ["007", "7", "1.50"],
        "member": [True, False],
        "since": [day, day + datetime.timedelta(days=400, microseconds=250)],
        "tags": [["a b", "c"], [], ["c"]],
        "seen": ["x y x", "y"],
        "review": ["Très bien, 好的!", "no"],
        "taste": [[0.1, 2.0], [1e-9, -3.0]],
        "photo": [png(shade) for shade in (0, 255)],
    }
    log = WORLD.shop | {
        name: [[*own, None][at] for at in rng.integers(len(own) + 1, size=400)] for name, own in more.items()
    }
    types = {"code": "category", "seen": "sequence", "review": "text"}
    job, policy = await live(tmp_path / "first", log, options={"types": types})
    rows, entry = await decide(job, policy.lead, [{"id": str(person)} for person in range(400)])
    rewards = packed({"time": 0, "rewards": [(row["decision"], 1) for row in rows[::3]]})
    later = PolicyJob(tmp_path / "next", "decisions://offer", after=job, epochs=1, **SMALL)
    JournalWriter(later.storage["shop"], "offer").append([entry, rewards])
    assert "current" in await later.learn()
    assert later.models["shop"].features == job.models["shop"].features
    assert features(later) == features(job)


async def test_sequences_need_each_rows_episode_and_keep_it(tmp_path):
    log, _ = Shop(3).run(Shop().at_random, 60)
    job, policy = await live(tmp_path / "first", log, options={"episode": "id"})
    with pytest.raises(InputError, match="needs its `id`"):
        await decide(job, policy.lead, [{"week": 1}])
    later = PolicyJob(tmp_path / "next", "decisions://offer", after=job, epochs=1, **SMALL)
    writer = JournalWriter(later.storage["shop"], "offer")
    for week in range(3):
        rows, entry = await decide(job, policy.lead, [{"id": str(person), "week": week} for person in range(60)])
        writer.append([entry, packed({"time": 0, "rewards": [(row["decision"], week) for row in rows[::2]]})])
    report = await later.learn()
    assert report["rows"] == 3 * report["episodes"] and "current" in report
    assert (await decide(later, Live(later).lead, [{"id": "new", "week": 1}]))[0][0]["action"]


async def test_a_version_from_the_log_takes_the_requests_of_the_one_before(tmp_path):
    """It may be promoted with nobody watching."""
    rng, path = np.random.default_rng(0), tmp_path / "old.csv"
    lines = [f"{at};{at // 4};{at};{at % 3};{at % 2};0,3;;{at},5;01/{13 + at % 9}/2026;x@y.z" for at in range(200)]
    path.write_text("\n".join(["who;visit;at;ad;won;chance;stock;price;since;mail", *lines]))
    options = {"id": "who", "episode": "visit", "time": "at", "action": "ad", "reward": "won", "propensity": "chance"}
    job, policy = await live(tmp_path / "0", path, options=options | {"allowed": "stock", "ignore": ["mail"]})
    row = {"who": "new", "visit": "v", "stock": "0,1,2", "price": "1,250", "since": "02/03/2026", "mail": "a@b.c"}
    expected = policy.lead.read([row], RequestOptions(decide=True)).features
    for turn in "12":
        later = PolicyJob(tmp_path / turn, "decisions://offer", epochs=1, **SMALL)
        rows, entry = await decide(job, policy.lead, [row | {"visit": at} for at in range(100)])
        rewards = packed({"time": 0, "rewards": [(one["decision"], rng.random()) for one in rows]})
        JournalWriter(later.storage["shop"], "offer").append([entry, rewards])
        await later.learn()
        job, policy = later, Live(later)
        batch = policy.lead.read([row], RequestOptions(decide=True))
        assert (batch.ids, batch.extras.episodes, batch.features) == (["new"], ["v"], expected)
    assert [column[0].as_py() for column in expected.values()] == [1.25, 1770076800]


async def from_its_log(folder, job, policy, rows, rounds=1, **settings):
    later, rng = (
        PolicyJob(folder, "decisions://offer", after=job, epochs=1, **SMALL | settings),
        np.random.default_rng(0),
    )
    writer = JournalWriter(later.storage["shop"], "offer")
    for _ in range(rounds):
        answers, entry = await decide(job, policy.lead, rows)
        writer.append(
            [entry, packed({"time": 0, "rewards": [(one["decision"], rng.integers(2).item()) for one in answers]})]
        )
    await later.learn()
    return later


@pytest.mark.parametrize("warm", [False, True])
async def test_the_next_version_keeps_the_actions_that_were_not_drawn_and_their_features(tmp_path, warm):
    job, policy = await live(tmp_path / "0", WORLD.shop | {"price": WORLD.shop["action"] * 2.5})
    rows = [{"id": str(person), "allowed": [0, 1]} for person in range(400)]
    later = await from_its_log(tmp_path / "1", job, policy, rows, warm_start=warm)
    old, new = policy.lead.scorer._objective, (served := Live(later)).lead.scorer._objective
    assert (new.classes, new.offered, new.features) == (old.classes, old.offered, old.features)
    assert (new.evidence[3] > 0) == warm
    assert "lists 2 actions" in later.outcomes["shop"]["match"].warnings[0]
    assert (await served.answer([{"id": "7", "allowed": [3]}]))[0]["action"] == "3"
    # What one request allowed is not its person's limit.
    assert len({row["action"] for row in await served.answer([{"id": "7"}] * 200, decide=True, explore=1)}) == 4


async def test_a_key_of_several_columns_keeps_them_and_one_of_them_may_be_the_episode(tmp_path):
    log, _ = Shop(3).run(Shop().at_random, 60)
    log["who"] = [f"a|{person}\\" for person in log.pop("id")]
    log["visit"] = log["time"]
    job, policy = await live(tmp_path / "0", log, options={"id": ["who", "visit"], "episode": "who"})
    rows = [{"who": f"a|{person}\\", "visit": 1} for person in range(30)] + [{"id": [one, 1]} for one in range(30)]
    rows += [{"who": "no visit"}]
    for turn in "12":
        job = await from_its_log(tmp_path / turn, job, policy, rows, rounds=3)
        report, policy, actions = job.outcome.report["policy"], Live(job), (await job.actions()).to_pydict()
        assert report["rows"] == 3 * report["episodes"]
        assert list(actions) == ["who", "visit", "action"] and actions["who"][:2] == ["a|0\\", "a|1\\"]


async def test_a_log_without_ids_gives_numbered_rows(tmp_path):
    job, policy = await live(tmp_path / "0", {name: WORLD.shop[name] for name in WORLD.shop if name != "id"})
    later = await from_its_log(tmp_path / "1", job, policy, [{"age": age} for age in range(100)])
    assert (await later.actions()).column_names == ["row", "action"]


async def test_a_number_allows_the_action_that_is_written_with_more_zeros(tmp_path):
    _, policy = await live(
        tmp_path, WORLD.shop | {"action": np.array(["1.50", "2.00", "2.1", "2.10"])[WORLD.shop["action"]]}
    )
    answers = await policy.answer([{"allowed": [one]} for one in (1.5, 2.0, 2.1, "2.10", "1.500")])
    assert [row["action"] for row in answers] == ["1.50", "2", "2.1", "2.10", "1.50"]
