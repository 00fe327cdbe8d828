"""Which level a job gets, and that `dp` recovers exactly."""

import inspect

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.jobs.job import JobFile, Terms
from ninefold.models.file import Model
from ninefold.protection.level import Level
from ninefold.protection.levels import LEVELS, PLAIN
from ninefold.protection.trainer import Trainer
from tests.jobs.train.jobs import Job
from tests.jobs.train.test_recovery import SHORT, SHORT_EPOCHS, Cut, Killed, results

NEGATIVES = {"window": "1h", "negatives": True}


def terms(match=None, parties=("shop", "bank"), **train):
    job = {"name": "offer", "parties": {party: {"data": "rows"} for party in parties}, "train": train, "match": match}
    return JobFile.parse(job, "job.toml").terms()


def test_encrypted_is_the_default_wherever_there_is_a_partner():
    others = [{"task": task} for task in ("multiclass", "regression", "ctr_cvr", "recall")]
    others += [{"match": NEGATIVES}, {"parties": "abc"}, {"model": "deepfm"}, {"workers": 3}, {"warm_start": True}]
    for settings in {}, {"batch_size": 8192}, *others:
        assert terms(**settings).train.protection == "encrypted"
    assert terms(parties=["shop"], cut_width=2).train.protection == "plain"
    assert terms(protection="dp").train.epsilon == 2
    assert terms(protection="dp", epsilon=1).digest() == terms(protection="dp", epsilon=1.0).digest()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"protection": "noise"}, 'no longer exists.* Use "encrypted"'),
        ({"protection": "dp", "task": "regression"}, 'These levels can: "plain", "encrypted"'),
        ({"protection": "dp", "task": "recall"}, 'cannot cover the task "recall"'),
        ({"protection": "dp", "match": NEGATIVES}, "whose label the partner knows"),
        ({"protection": "plain", "cut_width": 2}, '`cut_width` is for the protection "encrypted"'),
        ({"epsilon": 1.0}, '`epsilon` is for the protection "dp"'),
        ({"protection": "dp", "epsilon": 0}, "epsilon"),
    ],
)
def test_a_level_that_cannot_cover_a_job_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        terms(**settings)


@pytest.mark.parametrize("train", [{}, {"protection": "dp"}, {"protection": "dp", "epsilon": 1.0, "task": "recall"}])
def test_a_partners_terms_must_name_a_level_that_fits(train):
    with pytest.raises(InputError, match="protection"):
        Terms.parse(terms().model_dump() | {"train": train}, "the terms")


@pytest.mark.parametrize("field", vars(PLAIN))
def test_a_level_that_leaves_anything_out_cannot_be_constructed(field):
    with pytest.raises(TypeError, match=field):
        Level(**{name: value for name, value in vars(PLAIN).items() if name != field})


@pytest.mark.parametrize("level", LEVELS.values(), ids=LEVELS)
def test_every_level_names_a_whole_model_and_a_whole_trainer(level):
    for named, base in (level.model, Model), (level.trainer, Trainer):
        assert issubclass(named.load(), base) and not inspect.isabstract(named.load())


@pytest.mark.slow
async def test_a_training_under_dp_that_is_cut_ends_with_the_same_weights_and_audit(tmp_path):
    def job(name):
        return Job(tmp_path / name, SHORT, checkpoint_seconds=0, protection="dp", **SHORT_EPOCHS)

    leak = (await (expected := job("undisturbed")).train())["leak"]
    for at in np.linspace(4, len(expected.wires.transcript) - 1, 12, dtype=int):
        with pytest.raises(Killed):
            await (cut := job(str(at))).train(Cut(at))
        assert (await cut.train())["leak"] == leak
        assert results(cut) == results(expected), f"cut at message {at}"
