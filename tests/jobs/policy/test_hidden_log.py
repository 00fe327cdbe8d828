"""In a default job, a partner sees the same whatever the log's actions and rewards are, and the job succeeds."""

import numpy as np
import pytest

from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.train.jobs import seen_by

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::RuntimeWarning")]

N = np.arange(160)
MATCHED = N < 120
PAPER = {"id": np.arange(60), "taste": np.arange(60) % 7}
USUAL = {"id": N // 2, "age": N % 9, "action": N % 3, "reward": N % 5 // 3, "propensity": np.full(160, 1 / 3)}
STEPS = {"episode": N // 2, "time": N}
ODD = {
    "no reward": ({"reward": 0 * N}, "the same reward"),
    "equal amounts": ({"reward": np.full(160, 7.3)}, "the same reward"),
    "one action": ({"action": 0 * N}, "the same action"),
    "one action where matched": ({"action": np.where(MATCHED, 0, N % 3)}, "the same action"),
    "no matched decision": ({"action": np.where(MATCHED, None, N % 3).tolist()}, "No row with an action"),
    "many actions": ({"action": N % 50, "reward": N * 1e9, "propensity": [None] * 160}, "were estimated"),
}


async def seen(folder, log, **settings):
    """The job, and what the partner has seen of each stage."""
    job = PolicyJob(folder, log, PAPER, protection=None, epochs=2, **SMALL | settings)
    await job.learn()
    training = seen_by(job, "paper", "train")
    assert len(await job.actions()) == len(N)
    return job, (training, seen_by(job, "paper", "predict"))


@pytest.mark.parametrize(
    ("steps", "names"),
    [({}, list(ODD)), (STEPS, ["no reward", "one action", "no matched decision"])],
    ids=["bandit", "steps"],
)
async def test_a_log_that_shows_nothing_warns_only_the_lead(tmp_path, steps, names):
    usual, expected = await seen(tmp_path / "usual", USUAL | steps)
    assert not any("learned nothing" in one for one in usual.outcome.warnings)
    for name in names:
        changes, words = ODD[name]
        job, found = await seen(tmp_path / name, USUAL | steps | changes)
        assert found == expected, name
        assert words in " ".join(job.outcome.warnings), name
        assert bool(job.outcomes["shop"]["predict"].warnings) == (name != "many actions")


async def test_a_log_may_have_taken_no_listed_action(tmp_path):
    _, expected = await seen(tmp_path / "usual", USUAL, actions={"action": [0, 1, 2]})
    job, found = await seen(tmp_path / "odd", USUAL, actions={"action": [7, 8]})
    assert found == expected
    assert set(await job.chosen()) <= {"7", "8"} and not job.outcome.report["policy"]["supported"]


@pytest.mark.parametrize("warm", [False, True])
async def test_the_comparison_tells_nothing_of_either_log(tmp_path, warm):
    amounts = USUAL | {"reward": N % 5}
    pairs = [(amounts, amounts), (USUAL | {"action": 0 * N}, amounts), (amounts, USUAL | {"reward": N * 1e9})]
    found = []
    for number, (before, now) in enumerate(pairs):
        await (first := PolicyJob(tmp_path / f"{number}a", before, PAPER, protection=None, epochs=1, **SMALL)).learn()
        job, transcript = await seen(tmp_path / f"{number}b", now, after=first, warm_start=warm)
        assert "current" in job.outcome.report["policy"]
        assert any("did not start warm" in one for one in job.outcome.warnings) == (warm and number > 0)
        found.append(transcript)
    assert found[0] == found[1] == found[2]
