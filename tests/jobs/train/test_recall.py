"""Two towers: each person's best items."""

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.jobs.predict.section import Predict
from ninefold.models import network_scorers
from tests.jobs.train.jobs import at_both_levels, seen_by
from tests.jobs.train.test_recovery import Cut, Killed
from tests.jobs.train.whole import Whole

pytestmark = pytest.mark.slow

RECALL = {"task": "recall", "epochs": 5}


def interactions(people, items, **more):
    options = {"item": "film"} | ({"time": "at"} if "at" in more else {})
    return {"id": people, "film": [None if one is None else f"f{one}" for one in items], "options": options, **more}


def by_person(scores):
    lists = {}
    for row in scores.to_pylist():
        lists.setdefault(row["id"], []).append(row)
    return lists


@pytest.mark.parametrize("level", [{}, {"protection": None, "cut_width": 12}], ids=["plain", "default"])
async def test_the_partner_knows_the_taste_of_people_with_a_single_film(tmp_path, monkeypatch, level):
    monkeypatch.setattr(network_scorers, "SPAN_ROWS", 700)
    tastes = np.arange(1500) % 10
    films = tastes * 20 + np.random.default_rng(0).integers(0, 20, 1500)
    shop = interactions([*range(1500), 7000, 7000, 0], [*films, 5, 6, None])
    paper = {"id": [*range(1500)], "taste": [f"t{taste}" for taste in tastes]}
    job = Whole(tmp_path, shop, paper, predict={"top": 5}, holdout_by="person", **RECALL | level)
    report = await job.train()
    assert report["metrics"]["recall_at_20"] > 0.9 > 0.25 > report["alone"]["recall_at_20"]
    assert report["lift"]["recall_at_20"]["low"] > 0.5

    scores = await job.scores()
    assert scores.column_names == ["id", "rank", "item", "score", "joint"]
    lists = by_person(scores)
    assert len(lists) == 1501
    assert not any(row["joint"] or row["item"] in ("f5", "f6") for row in lists.pop("7000"))
    for person, rows in lists.items():
        assert [(row["rank"], row["joint"]) for row in rows] == [(rank, True) for rank in range(1, 6)]
        assert [row["score"] for row in rows] == sorted((row["score"] for row in rows), reverse=True)
        assert f"f{films[int(person)]}" not in [row["item"] for row in rows]
    assert np.mean([int(row["item"][1:]) // 20 == int(one) % 10 for one, rows in lists.items() for row in rows]) > 0.95


async def test_alone_the_next_film_follows_from_the_latest_whatever_the_files_order(tmp_path):
    people, steps = np.divmod(np.arange(3000), 6)
    films, hashes = (people * 7 + steps) % 300, []
    for seed in range(2):
        order = np.random.default_rng(seed).permutation(3000)
        job = Whole(
            tmp_path / str(seed),
            interactions(people[order], films[order], at=steps[order]),
            predict={"top": 1},
            **RECALL,
        )
        report = await job.train()
        hashes.append(report["weights_sha256"])
    assert hashes[0] == hashes[1]
    assert (report["holdout_rows"], report["metrics"]["recall_at_20"] > 0.95) == (500, True)
    best = (await job.scores()).to_pylist()
    assert np.mean([row["item"] == f"f{(int(row['id']) * 7 + 6) % 300}" for row in best]) > 0.6


async def test_a_column_of_the_item_goes_to_its_tower_and_speaks_for_a_film_that_nobody_was_trained_on(tmp_path):
    random = np.random.default_rng(0)
    people = np.arange(2400) // 4
    films = people % 10 * 20 + random.integers(0, 19, 2400)
    films[3:400:4] = people[3:400:4] % 10 * 20 + 19
    fold = np.where(films % 20 == 19, "test", "train")
    shop = interactions(people, films, genre=[f"g{film // 20}" for film in films], fold=fold, mood=random.random(2400))
    shop["options"]["split"] = "fold"
    shop["genre"][:2] = None, "misspelt"
    job = Whole(tmp_path, shop, **RECALL)
    assert (await job.train())["metrics"]["recall_at_20"] > 0.8
    assert "Columns that describe the item: genre." in job.logs["shop"]
    assert list(job.models["shop"].features) == ["mood"]
    assert len(await job.scores()) == 600 * 20


async def test_a_stored_model_recommends_to_new_people_and_no_more_items_than_are_left(tmp_path):
    job = Whole(tmp_path, interactions([1, 1, 2, 2, 3], [1, 2, 2, 3, 1]), **RECALL)
    await job.train()
    later = Whole(tmp_path / "later", interactions([8, 8, 9], [1, 77, None]), stored_models=job.models, **RECALL)
    later.terms = later.terms.model_copy(update={"train": None, "predict": Predict(model="offer")})
    later.storage = job.storage
    later.attempt = 10
    await later.run("match")
    lists = by_person(await later.scores())
    assert {one: sorted(row["item"] for row in rows) for one, rows in lists.items()} == {
        "8": ["f2", "f3"],
        "9": ["f1", "f2", "f3"],
    }


@at_both_levels
async def test_an_interrupted_job_ends_with_the_same_weights(tmp_path, protection):
    people = np.arange(600) // 4
    shop = interactions(people, np.arange(600) % 37, genre=[f"g{n % 37 % 3}" for n in range(600)])
    whole, cut = (
        Whole(tmp_path / name, shop, {"id": [*range(150)], "x": np.arange(150) % 5}, protection=protection, **RECALL)
        for name in "ab"
    )
    await whole.train()
    cut.checkpoint_seconds = 0
    await cut.run("match")
    with pytest.raises(Killed):
        await cut.run("train", wires=Cut(len(whole.wires.transcript) - (0 if protection else 1)))
    await cut.run("train")
    assert [half.weights_sha256 for half in cut.models.values()] == [
        half.weights_sha256 for half in whole.models.values()
    ]


@pytest.mark.filterwarnings("error::RuntimeWarning")
async def test_by_default_a_partner_sees_the_same_whatever_the_items_are(tmp_path):
    rows, found = np.arange(160), []
    cases = {"usual": rows % 7, "all different": rows, "one": 0 * rows, "one where matched": rows * (rows // 120)}
    cases["none where matched"] = np.where(rows < 120, None, rows % 7)
    for name, films in cases.items():
        shop = interactions(rows // 4, films, at=rows, genre=[f"g{(film or 0) % 3}" for film in films])
        job = Whole(tmp_path / name, shop, {"x": np.arange(30) % 5}, protection=None, **RECALL | {"epochs": 1})
        await job.train()
        training = seen_by(job, "paper", "train")
        await job.scores()
        found.append((training, seen_by(job, "paper", "predict")))
        assert found[-1] == found[0], name
        warnings = " ".join(job.outcomes["shop"]["train"].warnings)
        assert ("fewer than two different items" in warnings) == (name not in ("usual", "all different"))


@pytest.mark.parametrize(
    ("shop", "steps", "words"),
    [
        ({"film": ["a", "b"]}, RECALL, "needs an item"),
        (interactions([1, 2], [1, 1]), RECALL, "fewer than two different items"),
        (interactions([1, 2], [None, None]), RECALL, "fewer than two different items"),
        (interactions([1, 2], [1, 2]), RECALL | {"model": "linear"}, 'neither the model "linear"'),
        ({"y": [0, 1], "x": [1, 2]}, {"predict": {"top": 3}}, 'is for the task "recall"'),
    ],
)
async def test_what_does_not_suit_recall_is_refused(tmp_path, shop, steps, words):
    with pytest.raises(InputError, match=words):
        await Whole(tmp_path, shop, **steps).train()
