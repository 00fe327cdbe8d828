"""On a real GPU. CI has none, so these skip there too."""

import numpy as np
import pytest
import torch

from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.policy.logs import Shop
from tests.jobs.train.jobs import Job, snapshots
from tests.jobs.train.test_devices import JOBS, PAPER
from tests.jobs.train.test_recovery import Cut, Killed
from tests.jobs.train.whole import Whole

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="No GPU.")]


async def interrupted(whole, again):
    cut = Cut(len(whole.wires.transcript))
    again.gpu, again.checkpoint_seconds = True, 0
    with pytest.raises(Killed):
        await again.run("train", wires=cut)
    await again.run("train")
    assert any(line.startswith("Computing on") for line in again.logs["shop"])
    return [[one["train"].model.weights_sha256 for one in job.outcomes.values()] for job in (whole, again)]


@pytest.mark.parametrize("name", JOBS)
async def test_each_model_scores_as_on_the_cpu_and_resumes_to_the_same_weights(tmp_path, name):
    shop, settings = JOBS[name]
    cpu, gpu, again = (Whole(tmp_path / place, shop, PAPER, epochs=2, batch_size=32, **settings) for place in "abc")
    gpu.gpu = True
    await cpu.train()
    await gpu.train()
    await again.run("match")
    first, second = await interrupted(gpu, again)
    assert first == second
    expected, scores = await cpu.scores(), await gpu.scores()
    last = scores.column_names[-2]
    np.testing.assert_allclose(scores[last], expected[last], atol=0.02)


@pytest.mark.parametrize(
    "settings",
    [{"workers": 2}, {"model": "linear"}, *({"protection": level} for level in ("dp", "encrypted"))],
    ids=str,
)
async def test_workers_and_protection_learn_as_on_the_cpu_and_resume_to_the_same_weights(tmp_path, settings):
    cpu, gpu, again = (Job(tmp_path / place, snapshots(), epochs=3, batch_size=32, **settings) for place in "abc")
    gpu.gpu = True
    assert (await gpu.train())["metrics"]["auc"] == pytest.approx((await cpu.train())["metrics"]["auc"], abs=0.03)
    first, second = await interrupted(gpu, again)
    assert first == second
    assert len(await gpu.predict()) == 700


@pytest.mark.parametrize("episode", [None, "id"])
async def test_a_policy_earns_as_on_the_cpu_and_resumes_to_the_same_weights(tmp_path, episode):
    log, _ = Shop(4).run(Shop().at_random, 500)
    paper, settings = (
        {"id": range(450), "noise": np.arange(450.0)},
        SMALL | {"epochs": 3, "options": {"episode": episode}},
    )
    cpu, gpu, again = (PolicyJob(tmp_path / place, log, paper, **settings) for place in "abc")
    gpu.gpu = True
    assert (await gpu.learn())["value"] == pytest.approx((await cpu.learn())["value"], rel=0.1)
    await again.run("match")
    first, second = await interrupted(gpu, again)
    assert first == second
    assert (await gpu.chosen() == await cpu.chosen()).mean() > 0.9
