import numpy as np
import torch

from ninefold.nn.network import generator_for

KEY = bytes(range(32))


def draws(key, seed=0, purpose="bottom 1", count=20_000):
    return torch.rand(count, generator=generator_for(seed, purpose, key), dtype=torch.float64).numpy()


def test_a_keyed_generator_repeats_and_follows_its_key_its_seed_and_its_purpose():
    assert (draws(KEY) == draws(KEY)).all()
    keys = [KEY, b"", b"\1" + KEY[1:], KEY[:-1] + b"\0"]
    streams = np.array([*map(draws, keys), draws(KEY, seed=1), draws(KEY, purpose="bottom 2")])
    assert len(np.unique(streams)) == streams.size
    assert np.abs(np.corrcoef(streams) - np.eye(len(streams))).max() < 0.04


def test_a_key_fills_the_whole_state_and_not_only_a_seed():
    one, other = (generator_for(0, "", key) for key in (KEY, KEY[::-1]))
    assert one.initial_seed() == other.initial_seed()
    words = [generator.get_state().numpy().view("<u8") for generator in (one, other)]
    assert np.count_nonzero(words[0] != words[1]) == 624


def test_a_keyed_generator_is_uniform_from_its_first_draw_on():
    firsts = np.array([draws(number.to_bytes(32), count=1)[0] for number in range(1000)])
    for values in draws(KEY), firsts:
        gap = np.abs(np.sort(values) - np.arange(len(values)) / len(values)).max()
        assert gap < 2 / len(values) ** 0.5  # Kolmogorov's test, at a level below 0.001
        assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 4 / len(values) ** 0.5
