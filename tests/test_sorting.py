import numpy as np
import pytest

from ninefold.sorting import ascending


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 5000])
@pytest.mark.parametrize(("shared_bits", "spread"), [(0, 64), (0, 12), (5, 59), (5, 3)])
def test_numbers_are_ordered_however_close_they_lie(count, shared_bits, spread):
    values = np.random.default_rng(0).integers(0, 2**spread, count, np.uint64) | np.uint64(
        2**64 - 2 ** (64 - shared_bits)
    )
    order = ascending(values, shared_bits)
    assert sorted(order) == list(range(count))
    assert (values[order] == np.sort(values)).all()
