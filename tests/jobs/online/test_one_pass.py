"""Online learning under `encrypted`, the default: the lead alone at first, one fit, and then masks for each lot."""

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.jobs.online.learning import plan
from ninefold.jobs.online.section import Online
from ninefold.v1.online_pb2 import Order, VersionsInUse
from tests.jobs.online.jobs import Job, auc, tables, with_late_labels
from tests.jobs.online.test_learning import predicted
from tests.jobs.online.test_recovery import afresh, results
from tests.jobs.train.jobs import kind_of, messages
from tests.jobs.train.test_live import Live, close_to
from tests.jobs.train.test_recovery import Cut, Killed

pytestmark = pytest.mark.slow

SHOP, PAPER = tables(1500, 200)
MATCHED = np.isin(SHOP["id"], PAPER["id"])
DEFAULT = {"protection": None, "model": "linear", "learning_rate": 0.1, "batch_size": 16}


@pytest.fixture(autouse=True)
def short_lots(monkeypatch):
    monkeypatch.setattr(plan, "_BATCHES_A_LOT", 16)


def orders(job):
    return [order.WhichOneof("what") for order in messages(job.wires, Order)]


def towards_the_partner(job):
    """The kind and size of each message, and the whole of those that are in the clear."""
    sent = [(kind_of(payload), len(payload)) for _, receiver, payload in job.wires.transcript if receiver == "paper"]
    return sent, messages(job.wires, Order), messages(job.wires, VersionsInUse)


def warm(earlier, folder, shop, **settings):
    for storage in earlier.storage.values():
        storage.clear(f"jobs/{'0' * 16}")
    job = Job(folder, shop, PAPER, stored_models=earlier.models, warm_start=True, **DEFAULT | settings)
    job.versions["shop"].numbered = 100
    return job


def test_a_file_gives_a_tenth_of_its_events_to_the_fit_and_a_small_one_a_fifth():
    fit_after = plan.Plan.choose(Online()).fit_after
    assert list(map(fit_after, [1, 1000, 15_000, 50_000, 10**8, None])) == [1, 200, 2000, 5000, 200_000, 5000]
    assert plan.Plan.choose(Online(fit_after=7)).fit_after(1000) == 7


async def test_the_lead_scores_the_first_events_alone_and_no_score_knows_a_later_label(tmp_path):
    job = Job(tmp_path / "true", SHOP, PAPER, **DEFAULT, fit_after=400)
    report, scores, joint = (await job.learn())["train"], job.scores["score"].to_numpy(), job.scores["joint"].to_numpy()
    fitted_at = SHOP["at"][joint].min()
    assert (joint == MATCHED & (SHOP["at"] >= fitted_at)).all()
    assert 400 <= (MATCHED & ~joint).sum() < 400 + DEFAULT["batch_size"]
    assert report["metrics"]["auc"] == pytest.approx(auc(SHOP["y"][joint], scores[joint]), abs=1e-3)
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.15
    assert (report["protection"], report["scores_per_person"], orders(job).count("fit")) == ("encrypted", 1, 1)

    for since in 200, 1000:
        shop = SHOP | {"y": SHOP["y"] ^ (SHOP["at"] >= since)}
        await (other := Job(tmp_path / str(since), shop, PAPER, **DEFAULT, fit_after=400)).learn()
        same = other.scores["score"].to_numpy() == scores
        assert same[SHOP["at"] <= since].all()
        assert not same[SHOP["at"] > since + 100].any()


@pytest.mark.parametrize("late", [False, True], ids=["labels in place", "late labels"])
async def test_a_partner_receives_the_same_whatever_the_labels_are(tmp_path, late):
    seen, verdicts = [], []
    for number, labels in enumerate([SHOP["y"], SHOP["y"][::-1], np.full_like(SHOP["y"], 0 if late else 1)]):
        shop = with_late_labels(SHOP | {"y": labels}, [3, 100]) if late else SHOP | {"y": labels}
        more = {"window": "10s"} if late else {}
        job = Job(tmp_path / str(number), shop, PAPER, **DEFAULT, publish_every="0s", min_auc=0.7, **more)
        verdicts.append((await job.learn())["online"]["verdict"]["passed"])
        seen.append(towards_the_partner(job))
    assert verdicts == [True, False, False]
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(("first", "model"), [("train", "mlp"), ("online", "linear")])
async def test_a_warm_start_keeps_the_layer_and_is_joint_from_its_first_event(tmp_path, first, model):
    settings = DEFAULT | {"model": model, "learning_rate": 0.01 if model == "mlp" else 0.1}
    earlier = Job(tmp_path, SHOP, PAPER, step=first, **settings, **({"epochs": 4} if first == "train" else {}))
    await earlier.learn()
    job = warm(earlier, tmp_path, {name: values[:300] for name, values in SHOP.items()}, **settings)
    report = (await job.learn())["train"]
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.15
    assert job.scores["joint"].to_pylist() == list(MATCHED[:300])
    assert "fit" not in orders(job)
    assert [one.shares_sha256 for one in job.models.values()] == [one.shares_sha256 for one in earlier.models.values()]


async def test_a_partner_cannot_tell_that_other_classes_made_the_lead_start_afresh(tmp_path):
    classes, seen = SHOP["y"] + (SHOP["price"] > 0.5), []
    for afresh_at_lead in False, True:
        folder = tmp_path / str(afresh_at_lead)
        await (earlier := Job(folder, SHOP | {"y": classes}, PAPER, **DEFAULT, task="multiclass")).learn()
        shop = SHOP | {"y": classes + 5 if afresh_at_lead else classes}
        await (job := warm(earlier, folder, shop, task="multiclass", publish_every="0s")).learn()
        assert bool(job.outcomes["shop"]["online"].warnings) == afresh_at_lead
        assert job.scores["joint"].to_numpy()[MATCHED & (SHOP["at"] > 700)].all()
        seen.append(towards_the_partner(job))
    assert seen[0] == seen[1]


async def test_the_partners_last_half_serves_every_version_and_the_first_are_the_leads_alone(tmp_path):
    job = Job(tmp_path, SHOP, PAPER, **DEFAULT, publish_every="0s", fit_after=400)
    await job.learn()
    halves, rows = job.versions["shop"].halves, [{"id": person} for person in dict.fromkeys(SHOP["id"])]
    for number in max(halves) - 2, 1:
        job.versions["shop"].halves = {number: halves[number]}
        for storage in job.storage.values():  # what the prediction before has stored
            storage.clear(f"jobs/{'0' * 16}/checkpoints", frozenset(halves[max(halves)].rows.paths))
        last = {row["id"]: row for row in (await predicted(job, tmp_path, SHOP, PAPER)).to_pylist()}
        served = await Live(job).answer(rows)
        assert served == close_to(last[row["id"]] for row in rows)
        assert [row["joint"] for row in served] == [number > 1 and row["id"] in PAPER["id"] for row in rows]
    with pytest.raises(InputError, match="before the layers were fitted"):
        await warm(job, tmp_path, SHOP).learn()


async def test_three_parties_learn_and_serve_a_person_whose_last_row_is_a_label(tmp_path):
    paper, bank = ({"id": PAPER["id"], name: PAPER[name]} for name in ("income", "trade"))
    shop = with_late_labels(SHOP, [3, 100])
    shop["id"] = SHOP["id"][shop["key"].to_numpy()]
    job = Job(tmp_path, shop, paper, bank, **DEFAULT, window="10s")
    report = (await job.learn())["train"]
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.1
    people = sorted(set(SHOP["id"][SHOP["y"] > 0]))
    served = await Live(job).answer([{"id": person} for person in people])
    assert [row["joint"] for row in served] == [person in PAPER["id"] for person in people]


async def test_a_cut_before_during_or_after_the_fit_changes_no_weight_and_no_score(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "_BATCHES_A_LOT", 2)
    shop, paper = tables(150, 12)
    settings = {"protection": None, "batch_size": 16, "fit_after": 50, "window": "10s"}
    job = Job(tmp_path, with_late_labels(shop, [1, 30]), paper, checkpoint_seconds=0, **settings)
    await job.learn()
    expected, kinds = results(job), [kind_of(payload) for _, _, payload in job.wires.transcript]
    fit, scoring, masks = (kinds.index(kind) for kind in ("LayerShape", "ScoresWanted", "Masks"))
    committed = kinds.index("Committed", fit)
    for at, fits_again in (fit - 3, True), (fit + 4, True), (committed, False), (scoring + 4, False), (masks, False):
        afresh(job)
        with pytest.raises(Killed):
            await job.learn(Cut(at))
        await job.learn()
        assert results(job) == expected, f"cut at message {at}, {kinds[at]}"
        assert ("fit" in orders(job)) == fits_again

    afresh(job)
    with pytest.raises(Killed):
        await job.learn(Cut(kinds.index("Committed", masks) + 1))
    await job.learn()
    assert results(job) == expected
    assert "Folds" not in {kind_of(payload) for _, _, payload in job.wires.transcript}


async def test_halves_of_a_job_that_started_again_do_not_combine_with_those_from_before(tmp_path):
    job = Job(tmp_path, *tables(150, 12), **DEFAULT)
    await job.learn()
    before = Live(job)
    afresh(job)
    await job.learn()
    after = Live(job)
    assert before.partners["paper"].origin == before.lead.origin != after.lead.origin == after.partners["paper"].origin
