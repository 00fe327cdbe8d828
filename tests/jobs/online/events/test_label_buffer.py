import math
import random

import numpy as np
import pytest

from ninefold.jobs.online.events.label_buffer import LabelBuffer, Messages

NONE = math.nan


def event(name, time, label=NONE):
    return name, name, time, label, False


def label(name, value=1, time=NONE):
    return name, -1, time, value, True


def admit(buffer, *messages, waited=None):
    kinds = np.uint64, np.int64, np.float64, np.float32, np.bool_
    buffer.admit(Messages(*(np.array([one[at] for one in messages], kind) for at, kind in enumerate(kinds))), waited)


def taken(buffer, size=10**6):
    left = [column.tolist() for column in buffer.take(size)]
    return list(zip(*left[:2], strict=True)), list(zip(*left[2:], strict=True))


def test_an_event_waits_for_its_label_and_a_later_one_corrects_it():
    buffer = LabelBuffer("binary", 60, 100)
    admit(buffer, label(3), event(2, 5), event(1, 0), event(3, 9), label(1), event(1, 0), label(1), waited=0)
    assert taken(buffer) == ([], [])
    admit(buffer, waited=70)
    assert taken(buffer) == ([(1, 1), (2, 0), (3, 1)], [])
    admit(buffer, label(2), label(2), event(2, 5, 0), label(1, 0), label(9))
    assert taken(buffer) == ([], [(2, 1, 0)])
    counts = {"events": 3, "labels": 3, "repeats": 5, "corrections": 1}
    assert buffer.figures() == counts | {"hurried": 0, "waiting": 0, "labels_without_event": 1}


def test_a_label_that_came_while_nobody_read_is_in_time():
    buffer = LabelBuffer("binary", 60, 100)
    admit(buffer, event(0, 0), event(1, 0), waited=0)
    admit(buffer, event(2, 3000), label(1), waited=3600)
    assert taken(buffer) == ([(0, 0), (1, 1), (2, 0)], [])


def test_wrong_times_do_not_move_the_clock():
    buffer = LabelBuffer("binary", 60, 100)
    admit(buffer, *(event(name, 4e9 if name % 5 == 4 else name) for name in range(50)), label(1, time=5e9), waited=0)
    assert buffer.waiting == 50


def test_a_repeat_undoes_no_correction_of_an_amount():
    buffer = LabelBuffer("regression", 0, 100)
    admit(buffer, event(1, 0, 8), label(1, 3, time=5), event(1, 0, 8))
    assert taken(buffer) == ([(1, 8)], [(1, 3, 8)])


def test_memory_is_bounded_and_no_event_is_lost():
    buffer = LabelBuffer("binary", 1e6, 100)
    admit(buffer, *(event(name, name) for name in range(1000)), *(label(name) for name in range(2000, 3000)))
    assert buffer.waiting == 100
    assert buffer.remembered().tolist() == list(range(900, 1000))
    assert len(buffer.state()) < 45_000
    assert ["`memory`" in warning for warning in buffer.warnings()] == [True, True]
    buffer.close()
    assert taken(buffer)[0] == [(name, 0) for name in range(1000)]
    assert buffer.lowest_row() == 900


def disordered(seed, *, labels=True):
    draw, messages = random.Random(seed), []
    for name in range(2000):
        messages += [(name + draw.uniform(0, 20), event(name, name)) for _ in range(draw.choice([1, 1, 2]))]
        clicks = [(name + draw.uniform(-10, 150), label(name)) for _ in range(draw.choice([0, 0, 1, 2]))]
        messages += clicks * labels
    return [message for _, message in sorted(messages)]


@pytest.mark.parametrize("seed", range(3))
def test_a_restored_buffer_goes_on_alike_and_each_event_ends_with_its_label(seed):
    messages, steady, restored, final = (
        disordered(seed),
        LabelBuffer("binary", 50, 300),
        LabelBuffer("binary", 50, 300),
        {},
    )
    for start in range(0, len(messages) + 2000, 97):
        restored = LabelBuffer("binary", 50, 300, restored.state())
        for buffer in steady, restored:
            admit(buffer, *messages[start : start + 97], waited=None if start < len(messages) else 60)
        events, corrections = taken(steady, 45)
        assert taken(restored, 45) == (events, corrections)
        assert not final.keys() & dict(events)
        final |= dict(events)
        for row, new, before in corrections:
            assert final[row] == before
            final[row] = new
    clicked = {message[0] for message in messages if message[4]}
    assert list(final.items()) == [(name, name in clicked) for name in range(2000)]
    assert steady.figures() == restored.figures()
    assert steady.figures()["corrections"] > 100


def test_labels_never_change_when_events_leave():
    def course(messages):
        buffer, waiting = LabelBuffer("binary", 50, 60), []
        for message in messages:
            admit(buffer, message)
            waiting += [] if message[4] else [(buffer.waiting, buffer.queued)]
        return waiting

    assert course(disordered(1)) == course(disordered(1, labels=False))
