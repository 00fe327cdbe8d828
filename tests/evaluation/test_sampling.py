import numpy as np
import pytest

from ninefold.evaluation import sampling


def epoch_order(count, seed, epoch):
    shuffle, order = sampling.Epoch(count, seed, epoch), []
    while (done := sum(map(len, order))) < count:
        runs, within = shuffle.window(shuffle.window_at(done)[0])
        order.append(np.concatenate([np.arange(*run) for run in runs])[within])
    return np.concatenate(order)


@pytest.mark.parametrize("count", [2, 1023, 1024, 1025, 300_000])
def test_an_epoch_visits_every_row_once(count):
    assert np.array_equal(np.sort(epoch_order(count, seed=2**63 - 1, epoch=3)), np.arange(count))


def test_an_epoch_reads_one_window_of_blocks_at_a_time():
    window = sampling.BLOCK_ROWS * sampling.WINDOW_BLOCKS
    blocks = epoch_order(2 * window, seed=0, epoch=0) // sampling.BLOCK_ROWS
    assert len(np.unique(blocks[:window])) == sampling.WINDOW_BLOCKS
    assert blocks[:window].max() >= sampling.WINDOW_BLOCKS
    assert len(np.unique(blocks[:1024])) > sampling.WINDOW_BLOCKS / 2


def test_the_order_is_part_of_the_protocol():
    assert epoch_order(8, seed=0, epoch=0).tolist() == [0, 5, 7, 4, 3, 6, 2, 1]
    assert epoch_order(8, seed=0, epoch=1).tolist() == [3, 0, 4, 7, 1, 5, 2, 6]
