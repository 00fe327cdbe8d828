"""The counts of live answers are the whole party's, are stored once, and stay small."""

import asyncio
import time

import pytest

from ninefold.errors import Unavailable
from ninefold.store.sqlite import SqliteStore
from ninefold.store.table import Table
from ninefold.tasks import stop
from ninefold_coordinator.model_versions import Answered
from ninefold_coordinator.serving.answer_counts import DAY, HOUR, AnswerCounter, AnswerHistory, CountedBatch


class WatchedStore(SqliteStore):
    commits, loses_answer = 0, False

    async def commit(self, *writes):
        done, self.commits = await super().commit(*writes), self.commits + 1
        if self.loses_answer:
            self.loses_answer = False
            raise Unavailable("The store is away.")
        return done


@pytest.fixture
async def store(tmp_path):
    yield (store := WatchedStore(tmp_path / "store.sqlite"))
    await store.close()


async def test_coordinators_add_up_and_write_nothing_twice_or_while_idle(store):
    table = Table(store, "answers", AnswerHistory)
    one, other = AnswerCounter(table), AnswerCounter(table)
    one.count("offer", 1, 3, 1)
    other.count("offer", 2, 5, 0)
    await asyncio.gather(one.write(), other.write())

    one.count("offer", 2, 0, 1)
    store.loses_answer = True
    with pytest.raises(Unavailable):
        await one.write()
    one.count("offer", 2, 1, 0)
    running = asyncio.create_task(one.run())
    await asyncio.sleep(0)
    await stop(running)

    history, commits = await table.get("offer"), store.commits
    assert history.recent(time.time()).hour == Answered(joint=9, alone=2, joint_share=9 / 11)
    assert history.recent(time.time(), 2).day == Answered(joint=6, alone=1, joint_share=6 / 7)
    one.count("refused", 0, 0, 0)
    await one.write()
    assert store.commits == commits


def test_a_history_of_many_days_and_versions_stays_small_and_keeps_its_totals():
    history, end = AnswerHistory(), 3 * DAY
    for now in range(0, end, 300):
        history = history.add(CountedBatch(str(now), now, {1 + now // 600: [2, 1]}))
        assert len(history.model_dump_json()) < 2000
    recent = history.recent(end - 1)
    assert (recent.hour.joint, recent.hour.alone, recent.day.alone) == (24, 12, 288)
    assert history.recent(end - 1, end // 600).hour.alone == 2
    assert history.recent(end + HOUR).hour.joint_share is None
    assert history.recent(end + DAY).day.joint_share is None


@pytest.mark.parametrize(("joint", "alone", "share"), [(99_999, 1, "99.9%"), (1, 99_999, "0.1%"), (5, 0, "100%")])
def test_a_share_is_whole_only_if_that_is_exact(joint, alone, share):
    assert Answered(joint=joint, alone=alone, joint_share=joint / (joint + alone)).share == share
