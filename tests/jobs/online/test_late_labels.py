import numpy as np
import pytest

from ninefold.jobs.online.learning import plan
from ninefold.v1.online_pb2 import Order
from tests.jobs.online.jobs import Job, tables, with_late_labels
from tests.jobs.train.jobs import messages

pytestmark = pytest.mark.slow

SHOP, PAPER = tables(6000)
MATCHED = np.isin(SHOP["id"], PAPER["id"])


async def test_labels_within_the_window_give_the_scores_of_a_joined_file(tmp_path):
    joined = Job(tmp_path / "joined", SHOP, model="linear")
    apart = Job(tmp_path / "apart", with_late_labels(SHOP, [-5, 3, 40]), model="linear", window="1m")
    await joined.learn()
    online = (await apart.learn())["online"]
    assert (online["events"], online["repeats"], online["corrections"]) == (6000, 100, 0)
    assert apart.scores["score"][6000:].null_count == len(apart.scores) - 6000
    assert apart.scores["score"][:6000] == joined.scores["score"]


@pytest.mark.parametrize(("model", "protection"), [("linear", "plain"), ("mlp", "plain"), ("mlp", "encrypted")])
async def test_later_labels_correct_the_model_and_only_plain_shows_them(tmp_path, monkeypatch, model, protection):
    monkeypatch.setattr(plan, "_BATCHES_A_LOT", 4)
    job = Job(tmp_path, with_late_labels(SHOP, [3, 100]), PAPER, model=model, protection=protection, window="10s")
    report = await job.learn()
    assert report["online"]["corrections"] == pytest.approx(SHOP["y"].sum() / 2, rel=0.05)
    last = MATCHED & (SHOP["at"] > 3000) & (SHOP["at"] < 5900)
    assert job.scores["score"].to_numpy()[:6000][last].mean() == pytest.approx(SHOP["y"][last].mean(), rel=0.08)
    assert report["online"]["verdict"]["passed"]
    asked = sum(len(order.rows) // 8 for order in messages(job.wires, Order))
    assert asked > MATCHED.sum() + 1000 if protection == "plain" else asked == MATCHED.sum()
