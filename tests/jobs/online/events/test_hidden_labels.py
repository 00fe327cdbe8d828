"""Under a level that hides labels, a stream's feed asks its partners the same whatever the labels are."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from ninefold.jobs.online.events import shape
from ninefold.jobs.online.events.label_buffer import LabelBuffer, Messages
from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ModelHalf
from ninefold.tables.snapshot import NO_ROW_INDEX
from tests.jobs.online.events.streams import START, Streamed, drain, event, party_in, post

EVENTS, PEOPLE, BATCH = 2400, 700, 128
PAPER = {"id": [f"p{number}" for number in range(0, PEOPLE, 2)], "income": [1.0] * (PEOPLE // 2)}
USERS = [f"p{number}" for number in np.random.default_rng(0).integers(PEOPLE, size=EVENTS)]


def asked(job, batches):
    """The size of each message to the partner, and the events of each batch with whether they were matched."""
    sizes = [len(payload) for sender, _, payload in job.wires.transcript if sender == "shop"]
    tables = [batch.events for batch in batches if len(batch.events)]
    return sizes, [
        (one["times"].to_pylist(), (one["place:paper"].to_numpy() != NO_ROW_INDEX).tolist()) for one in tables
    ]


def log_with_clicks(every):
    """Its events are slightly out of order."""
    log = []
    for number, user in enumerate(USERS):
        log.append(event(number, user=user, at=START + number + number * 7 % 11, y=None))
        log += [{"key": f"e{number}", "y": 1}] if number % every == 0 else []
    return log


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, "5s"])
async def test_label_messages_change_no_question_even_after_a_recovery_and_a_warm_start(tmp_path, monkeypatch, window):
    monkeypatch.setattr("ninefold.jobs.online.events.event_buffer._BLOCK_ROWS", 50)
    seen, online = [], {"window": window, "memory": 300}
    for every in 2, 50:
        async with party_in(folder := tmp_path / str(every)) as party:
            await post(party, log_with_clicks(every))
            async with (job := Streamed(folder, party, PAPER, **online)).feed() as feed:
                batches = [await feed.next(BATCH) for _ in range(5)]
                saved = feed.state()
            async with job.feed(saved) as feed:
                batches += [await feed.next(BATCH) for _ in range(5)]
            rows = feed.served(JobFolders("version"))
            model = ModelHalf(path="", weights_sha256="", features=job.opening.kinds, rows=rows)
            async with (
                later := Streamed(folder, party, PAPER, stored_models={"shop": model}, **online)
            ).feed() as feed:
                more = [await feed.next(BATCH) for _ in range(5)]
        for events in (batch.events for batch in [*batches, *more]):
            theirs = [one in PAPER["id"] for one in events["ids"].to_pylist()]
            assert (events["place:paper"].to_numpy() != NO_ROW_INDEX).tolist() == theirs
        seen.append((asked(job, batches), asked(later, more)))
    assert seen[0] == seen[1]


async def test_a_lone_first_class_and_unknown_later_ones_change_no_question(tmp_path):
    seen = []
    for name, classes in {"varied": [*"abc"] * 800, "late": ["a"] * 2100 + ["b"] * 300}.items():
        async with party_in(tmp_path / name) as party:
            await post(party, (event(number, user=USERS[number], y=classes[number]) for number in range(EVENTS)))
            async with (job := Streamed(tmp_path / name, party, PAPER, task="multiclass")).feed() as feed:
                seen.append(asked(job, batches := await drain(feed, BATCH)))
    assert seen[0] == seen[1]
    assert job.opening.classes == ["a"]
    assert np.isnan(batches[-1].events["labels"].to_numpy()).all()
    assert "only one class" in feed.warnings()[0]
    assert "300 unreadable values" in feed.warnings()[1]


async def test_a_stream_with_few_labels_starts_from_those(tmp_path, monkeypatch):
    monkeypatch.setattr(shape, "_MOST_FIRST_MESSAGES", 1000)
    async with party_in(tmp_path) as party:
        await post(party, (event(number, y=None if number % 100 else 2.5) for number in range(1000)))
        async with (job := Streamed(tmp_path, party, PAPER, task="regression")).feed():
            assert len(job.opening.first) == 1000


async def test_a_known_person_is_served_as_matched_while_their_last_event_waits(tmp_path):
    async with party_in(tmp_path) as party:
        await post(party, map(event, range(1000)))
        async with (job := Streamed(tmp_path, party, PAPER, window="10m")).feed() as feed:
            await drain(feed)
    with job.storage["shop"].open(feed.served(JobFolders("version")).path) as file:
        indices = pq.ParquetFile(file).read()["place:paper"].to_numpy()
    assert (indices != NO_ROW_INDEX).tolist() == [number % 2 == 0 for number in range(1000)]


def test_a_flood_of_corrections_neither_shortens_a_batch_nor_fills_the_label_buffer():
    def messages(labels, *, bare):
        count = len(labels)
        return Messages(np.ones(count, np.uint64), None, np.arange(count, dtype=float), labels, np.full(count, bare))

    buffer = LabelBuffer("regression", 0, 100)
    buffer.admit(messages(np.zeros(1), bare=False))
    buffer.admit(messages(np.arange(1.0, 1001), bare=True))
    assert not buffer.has(2)
    assert [part.tolist() for part in buffer.take(2)] == [[0], [0], [0], [1000], [0]]
