import itertools

import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ninefold.jobs.match import slices
from ninefold.jobs.match.attribution import TICKS

LATEST, LONGEST = 4 * 10**18, 10**6 * 604_800 * 10**6


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.integers(-LATEST, LATEST), st.integers(0, LONGEST) | st.integers(0, 10**7), st.sampled_from(TICKS))
@example(-LATEST, LONGEST, 1)
@example(5, 0, 1000)
def test_the_slices_of_a_window_hold_each_of_its_ticks_once_and_no_other(time, window, tick):
    levels = [some.numbers.tolist() for some in slices.cover(np.array([time]), window, tick)]
    spans = sorted((number << level, (number + 1) << level) for level, some in enumerate(levels) for number in some)
    ends = [-((window - time) // tick), *itertools.chain(*spans), time // tick + 1]
    assert ends[0::2] == ends[1::2]
    widths = slices.widths(window, tick)
    assert [len(some) for some in levels] in (widths, [widths[0] - 1, *widths[1:]])


def test_a_day_in_seconds_has_22_slices():
    assert sum(slices.widths(86_400 * 10**6, 10**6)) == 22
