"""Which level a job gets, and that each recovers exactly."""

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.spec.job import JobFile, Terms
from ninefold.words.terms import describe_terms
from tests.trainer.jobs import Job, changed
from tests.trainer.test_recovery import SHORT, SHORT_EPOCHS, Cut, Killed, results

NEGATIVES = {"window": "1h", "negatives": True}


def terms(match=None, parties=("shop", "bank"), **train):
    job = {"name": "offer", "parties": {party: {"data": "rows"} for party in parties}, "train": train, "match": match}
    return JobFile.parse(job, "job.toml").terms()


def test_noise_is_the_default_where_a_binary_label_is_the_leads_alone():
    assert terms().train.protection == "noise"
    for other in terms(task="regression"), terms(NEGATIVES), terms(parties=["shop"]):
        assert other.train.protection == "plain"
    assert terms(protection="dp").train.epsilon == 2
    assert terms(protection="dp", epsilon=1).digest() == terms(protection="dp", epsilon=1.0).digest()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"protection": "noise", "task": "multiclass"}, 'These levels can: "plain", "dp", "encrypted"'),
        ({"protection": "dp", "task": "regression"}, 'These levels can: "plain", "encrypted"'),
        ({"protection": "dp", "task": "recall"}, 'cannot cover the task "recall"'),
        ({"protection": "dp", "match": NEGATIVES}, "whose label the partner knows"),
        ({"protection": "encrypted", "model": "deepfm"}, 'does not go with the model "deepfm"'),
        ({"protection": "encrypted", "workers": 2}, "several `workers`"),
        ({"epsilon": 1.0}, '`epsilon` is for the protection "dp"'),
        ({"protection": "dp", "epsilon": 0}, "epsilon"),
    ],
)
def test_a_level_that_cannot_cover_a_job_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        terms(**settings)


@pytest.mark.parametrize("train", [{}, {"protection": "dp"}, {"protection": "noise", "task": "recall"}])
def test_a_partners_terms_must_name_a_level_that_fits(train):
    with pytest.raises(InputError, match="protection"):
        Terms.parse(terms().model_dump() | {"train": train}, "the terms")


@pytest.mark.parametrize(
    ("level", "words"),
    [
        ("plain", "labels can be inferred"),
        ("noise", "no guarantee"),
        ("dp", "epsilon 2"),
        ("encrypted", "shop receives 16 learned numbers"),
    ],
)
def test_the_terms_say_what_each_side_learns(level, words):
    assert words in " ".join(" ".join(describe_terms(terms(protection=level).model_dump(), "bank")).split())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "rows", "settings", "cuts"),
    [
        ("noise", changed(SHORT, "shop", labels=np.float32(np.arange(40) % 9 == 0)), SHORT_EPOCHS, 6),
        ("dp", SHORT, SHORT_EPOCHS, 12),
        pytest.param("encrypted", SHORT, {"batch_size": 16, "epochs": 2}, 5, marks=pytest.mark.slow),
    ],
    ids=["noise", "dp", "encrypted"],
)
async def test_a_training_that_is_cut_ends_with_the_same_weights_and_audit(tmp_path, level, rows, settings, cuts):
    def job(name):
        return Job(tmp_path / name, rows, checkpoint_seconds=0, protection=level, **settings)

    leak = (await (expected := job("undisturbed")).train())["leak"]
    for at in np.linspace(4, len(expected.wires.transcript) - 1, cuts, dtype=int):
        with pytest.raises(Killed):
            await (cut := job(str(at))).train(Cut(at))
        assert (await cut.train())["leak"] == leak
        assert results(cut) == results(expected), f"cut at message {at}"
