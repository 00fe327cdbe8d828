"""A stage that is killed and run again ends as if nothing had happened."""

import itertools
import shutil

import numpy as np
import pytest

from ninefold.models import network_scorers, score_file
from ninefold.v1.learn_pb2 import Gradients, RowsToScore
from tests.jobs.train.jobs import Job, alone, changed, kind_of, messages, snapshots
from tests.support.steps import Wires

pytestmark = pytest.mark.slow

# Stops early, so that a cut can fall in a validation, and drains in the middle of each epoch.
LONG = changed(snapshots(170, unmatched=10), "shop", splits=np.resize(np.int8([0] * 8 + [1, 2]), 180))
LONG_EPOCHS = {"batch_size": 2, "pipeline": 1, "learning_rate": 0.01}
SHORT = snapshots(30, unmatched=10)
SHORT_EPOCHS = {"batch_size": 8, "pipeline": 1, "epochs": 2}


class Killed(Exception):
    pass


class Cut(Wires):
    """Kills every party as message number `at` is sent."""

    def __init__(self, at):
        super().__init__()
        self.at = at

    async def carry(self, sender, receiver, payload):
        if len(self.transcript) >= self.at:
            raise Killed
        await super().carry(sender, receiver, payload)


def results(job):
    report = job.outcomes["shop"]["train"].report["train"]
    return job.hashes, report["metrics"], report["alone"], report["epochs"]


async def undisturbed(folder, rows, settings):
    job = Job(folder / "undisturbed", rows, checkpoint_seconds=0, **settings)
    await job.train()
    return job


async def recovers(job, at, expected):
    with pytest.raises(Killed):
        await job.train(Cut(at))
    job.checkpoint_seconds = 3600
    await job.train()
    assert results(job) == results(expected), f"cut at message {at}"


async def test_training_recovers_from_a_cut_at_any_message(tmp_path):
    expected = await undisturbed(tmp_path, SHORT, SHORT_EPOCHS)
    for at in range(len(expected.wires.transcript)):
        await recovers(Job(tmp_path / str(at), SHORT, checkpoint_seconds=0, **SHORT_EPOCHS), at, expected)


async def test_early_stopping_recovers_from_a_cut_at_every_message_between_spans(tmp_path):
    """In the last epochs. The ones before are run once, and each case goes on from a copy of them."""

    def between_spans(job):
        kinds = (kind_of(payload) for _, _, payload in job.wires.transcript)
        return [(at, kind) for at, kind in enumerate(kinds) if kind not in ("Activations", "Gradients")]

    def near_the_end(name):
        job = Job(shutil.copytree(tmp_path / "start", tmp_path / name), LONG, checkpoint_seconds=0, **LONG_EPOCHS)
        job.attempt = start.attempt
        return job

    expected = await undisturbed(tmp_path, LONG, LONG_EPOCHS)
    start = Job(tmp_path / "start", LONG, checkpoint_seconds=0, **LONG_EPOCHS)
    with pytest.raises(Killed):
        await start.train(Cut(between_spans(expected)[-25][0]))
    await (rest := near_the_end("rest")).train()
    cuts = between_spans(rest)[-24:]
    assert [kind for _, kind in cuts] == [kind for _, kind in between_spans(expected)[-24:]]
    for at, _ in cuts:
        await recovers(near_the_end(str(at)), at, expected)


async def test_training_that_is_cut_again_and_again_gets_there(tmp_path):
    expected = await undisturbed(tmp_path, LONG, LONG_EPOCHS)
    job, resumed_at = Job(tmp_path / "cut", LONG, checkpoint_seconds=0, **LONG_EPOCHS), set()
    for at in itertools.islice(itertools.cycle([9, 137, 16, 150]), 100):
        try:
            await job.train(Cut(at))
            break
        except Killed:
            resumed_at |= {message.step for message in messages(job.wires, Gradients)[:1]}
    assert results(job) == results(expected)
    assert {step % 68 for step in resumed_at} == {0, 64}  # from the end of an epoch, and from a drain within one


async def test_a_party_alone_resumes_where_it_was(tmp_path):
    rows = alone(SHORT)
    expected = await undisturbed(tmp_path, rows, SHORT_EPOCHS)
    job, seen = Job(tmp_path / "cut", rows, checkpoint_seconds=0, **SHORT_EPOCHS), []

    def kill_in_second_epoch(party, share):
        if share > 0.6:
            raise Killed

    job.on_progress = kill_in_second_epoch
    with pytest.raises(Killed):
        await job.train()
    job.on_progress = lambda party, share: seen.append(share)
    await job.train()
    assert results(job) == results(expected)
    assert min(seen) > 0.5


async def test_prediction_recovers_from_a_cut_at_every_message(tmp_path, monkeypatch):
    monkeypatch.setattr(network_scorers, "SPAN_ROWS", 8)
    monkeypatch.setattr(score_file, "RANGE_SCORES", 14)
    job = await undisturbed(tmp_path, SHORT, SHORT_EPOCHS)
    expected, sent_again = await job.predict(), set()
    for at in range(len(job.wires.transcript)):
        for storage in job.storage.values():
            storage.clear(f"jobs/{'0' * 16}/checkpoints")
        with pytest.raises(Killed):
            await job.predict(Cut(at))
        assert await job.predict() == expected, f"cut at message {at}"
        sent_again.add(len(messages(job.wires, RowsToScore)))
    assert sent_again == {1, 2, 3, 4}
