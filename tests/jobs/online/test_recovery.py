"""A job that is killed anywhere and run again ends as if nothing had happened."""

import itertools

import pytest

from ninefold.jobs.online.learning import ledger, plan
from tests.jobs.online.jobs import Job, named, tables, with_late_labels
from tests.jobs.train.jobs import kind_of
from tests.jobs.train.test_recovery import Cut, Killed

pytestmark = pytest.mark.slow

SHOP, PAPER = tables(70, 40)


@pytest.fixture(autouse=True)
def short_lots(monkeypatch):
    monkeypatch.setattr(plan, "_BATCHES_A_LOT", 2)
    monkeypatch.setattr(plan, "_LINEAR_LOT", 32)
    monkeypatch.setattr(ledger, "_HELD_SCORES", 50)


def results(job):
    report = job.outcomes["shop"]["online"].report
    train, people = report["train"], {}
    for party, half in job.models.items():
        with job.storage[party].open(half.people) as file:
            people[party] = file.read()
    figures = [train.get(name) for name in ("rows", "metrics", "alone", "leak", "weights_sha256")]
    return job.hashes, job.scores, figures, report["online"]["embeddings"], people


def afresh(job):
    job.versions.clear()
    for storage in job.storage.values():
        storage.clear(f"jobs/{'0' * 16}/checkpoints")


@pytest.mark.parametrize(
    ("protection", "more", "stride"),
    [
        ("plain", {"model": "linear", "pipeline": 1, "publish_every": "0s"}, 1),
        ("plain", {"model": "mlp", "pipeline": 1, "window": "10s"}, 7),
        ("plain", {"model": "deepfm"}, 7),
        ("dp", {"model": "mlp"}, 3),
    ],
)
async def test_a_cut_at_any_message_changes_no_weight_and_no_score(tmp_path, protection, more, stride):
    shop = with_late_labels(SHOP, [1, 30]) if "window" in more else SHOP
    job = Job(tmp_path, shop, PAPER, protection=protection, batch_size=16, **more)
    await job.learn()
    expected = results(job)
    afresh(job)
    job.checkpoint_seconds = 0
    await job.learn()
    assert results(job) == expected

    kinds, resumed = [kind_of(payload) for _, _, payload in job.wires.transcript], 0
    for at in range(stride // 2, len(kinds), stride):
        afresh(job)
        job.checkpoint_seconds = 0
        with pytest.raises(Killed):
            await job.learn(Cut(at))
        await job.learn()
        assert results(job) == expected, f"cut at message {at}, {kinds[at]}"
        resumed += len(job.wires.transcript) < len(kinds)
    assert resumed > len(kinds) / stride / 2


@pytest.mark.parametrize("model", ["linear", "dcn"])
async def test_a_party_alone_that_is_killed_again_and_again_evicts_the_same_values(tmp_path, monkeypatch, model):
    shop, _ = tables(600, 40)
    shop["ad"] = named("ad", shop["at"] // 3 + shop["at"] % 2 * 11)
    job = Job(tmp_path, shop, model=model, batch_size=16, embeddings=100, checkpoint_seconds=0)
    assert (await job.learn())["online"]["embeddings"]["evicted"] > 50
    expected, calls, flush = results(job), itertools.count(1), ledger.FileLedger.flush

    def dying(self):
        flush(self)
        if next(calls) % 4 == 0:
            raise Killed

    afresh(job)
    monkeypatch.setattr(ledger.FileLedger, "flush", dying)
    for deaths in range(20):
        try:
            await job.learn()
            break
        except Killed:
            assert deaths < 19
    assert deaths >= 5
    assert results(job) == expected
