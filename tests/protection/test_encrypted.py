import dataclasses

import numpy as np
import pytest
from tenseal import sealapi

from ninefold.errors import InputError, ProtocolError
from ninefold.learn.encrypted import bfv
from ninefold.learn.encrypted.packing import Packing, polynomial
from ninefold.learn.encrypted.source import Source
from ninefold.v1.learn_pb2 import Ciphertexts, PublicKey, SourceInputs
from ninefold.work import extras
from tests.support.source_layer import Layer, in_the_clear
from tests.trainer.jobs import Job, kind_of, snapshots
from tests.trainer.test_bad_messages import Altering
from tests.trainer.whole import Whole

SETTINGS = {"protection": "encrypted", "epochs": 2, "batch_size": 256, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def keys():
    owner = bfv.Owner()
    return owner, bfv.Multiplier(owner.public_key)


@pytest.mark.parametrize("sides", [(32, 16, 16), (8192, 1, 1), (1, 8192, 1), (1, 1, 8192), (128, 64, 1), (2, 4, 1024)])
def test_products_are_exact_both_ways_at_the_largest_values(keys, sides):
    (owner, multiplier), packing, random = keys, Packing(*sides), np.random.default_rng(0)
    features = random.choice([-512, 512, 0, 1], (packing.rows, packing.inputs))
    features[0, 0] = -512
    own = multiplier.own_factor(polynomial(features, packing.features))
    for left, given, wanted in (
        (features, packing.weights, packing.activations),
        (features.T, packing.gradients, packing.changes),
    ):
        right, addend = (random.integers(-(2**43), 2**43, layout.shape) for layout in (given, wanted))
        secret = multiplier.secret_factor(owner.encrypt(polynomial(right, given)))
        result = multiplier.result([(secret, own)], polynomial(addend, wanted, bfv.random_numbers(bfv.DEGREE)))
        assert (bfv.signed(owner.decrypt(result, wanted)) == bfv.signed(left @ right + addend)).all()


def test_the_flood_is_one_number_of_110_bits_and_hides_the_products_noise(keys, monkeypatch):
    owner, multiplier = keys
    flood = multiplier._flood()
    modulus = np.prod(multiplier.primes, dtype=object)
    units = [modulus // prime * pow(modulus // prime, -1, prime) for prime in multiplier.primes]
    numbers = [
        sum(flood[n * bfv.DEGREE + at] * unit for n, unit in enumerate(units)) % modulus for at in range(bfv.DEGREE)
    ]
    assert max(numbers).bit_length() == 110
    assert len(set(numbers)) == bfv.DEGREE

    secret, budgets = multiplier.secret_factor(owner.encrypt(bfv.random_numbers(bfv.DEGREE))), set()
    for own in 0, 1, 512:
        result = multiplier.result([(secret, multiplier.own_factor(np.full(bfv.DEGREE, own)))] * 8, np.zeros(1, int))
        budgets.add(owner._decryptor.invariant_noise_budget(owner.load(sealapi.Ciphertext(), result)))
    assert budgets == {4}


def test_the_parameters_give_128_bits(keys):
    assert sum(bfv.MODULUS_BITS) <= sealapi.CoeffModulus.MaxBitCount(bfv.DEGREE, sealapi.SEC_LEVEL_TYPE.TC128)
    assert keys[0].context.parameters_set()


async def test_it_learns_and_predicts_as_in_the_clear_and_nobody_holds_the_weights(tmp_path, monkeypatch):
    rows = snapshots(1500)
    job, clear = (Job(tmp_path / name, rows, **SETTINGS) for name in ("encrypted", "clear"))
    report = await job.train()
    monkeypatch.setattr(Layer, "inputs", lambda layer, records: (Source.inputs(layer, records) * 64).round() / 64)
    with in_the_clear():
        expected = await clear.train()
    assert report["metrics"] == pytest.approx(expected["metrics"], abs=1e-3)
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.2
    kinds = {"Resume", "TrainingPlan", "PublicKey", "SourceInputs", "Pause", "Ciphertexts"}
    assert {kind_of(payload) for _, _, payload in job.wires.transcript} == kinds

    theirs = job.model("bank").weights["joint.share"].numpy()
    ours = job.model("shop").weights["joint.source_shares"].numpy()[0, : len(theirs)]
    weights = bfv.signed(ours + theirs) / 2**28
    assert weights == pytest.approx(clear.model("bank").weights["joint.share"].numpy(), abs=2e-3)
    for share in ours, theirs:
        assert np.abs(share).mean() == pytest.approx(2**42, rel=0.2)

    scores = (await job.predict()).to_pydict()
    assert {kind_of(payload) for _, _, payload in job.wires.transcript} - kinds == {"ScoringPlan"}
    joint, labels = np.array(scores["joint"]), rows["shop"].labels[rows["shop"].positions.argsort()]
    assert np.corrcoef(np.array(scores["score"])[joint], labels[joint])[0, 1] > 0.6


@pytest.mark.slow
async def test_three_parties_each_have_a_layer(tmp_path):
    rows = snapshots(800)
    bank = rows["bank"]
    rows["bank"], rows["guild"] = (dataclasses.replace(bank, features=bank.features.select([n])) for n in (0, 1))
    report = await Job(tmp_path, rows, **SETTINGS | {"model": "linear", "epochs": 4, "learning_rate": 0.05}).train()
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.15


@pytest.mark.slow
async def test_it_covers_other_tasks_and_kinds_of_feature_and_stops_early(tmp_path):
    random = np.random.default_rng(0)
    tags, vectors = random.integers(0, 4, (600, 2)), random.normal(size=(600, 3))
    paper = {"tags": [[f"tag {one}" for one in row] for row in tags], "vector": list(vectors)}
    shop = {"y": 3 * (tags == 1).any(1) + 2 * vectors[:, 0]}
    settings = SETTINGS | {
        "task": "regression",
        "epochs": None,
        "batch_size": 64,
        "embedding": 2,
        "learning_rate": 0.05,
    }
    assert (await Whole(tmp_path, shop, paper, **settings).train())["metrics"]["r2"] > 0.85


@pytest.mark.parametrize(
    ("kind", "field", "change", "cause"),
    [
        (PublicKey, "key", lambda key: key[:-9], "shop sent a key or a ciphertext that cannot be read"),
        (SourceInputs, "count", lambda count: 257, "bank has more inputs"),
        (SourceInputs, "count", lambda count: 256, "count of ciphertexts"),
        (Ciphertexts, "number", lambda number: 7, "shop sent the number 7"),
    ],
)
async def test_bad_messages_are_refused(tmp_path, kind, field, change, cause):
    with pytest.raises(ProtocolError, match=cause):
        await Job(tmp_path, snapshots(40), **SETTINGS).train(Altering(kind, field, change))


def test_a_ciphertext_that_is_damaged_or_of_the_wrong_level_is_refused(keys):
    owner, multiplier = keys
    fresh, result = owner.encrypt(np.ones(1, int)), multiplier.result([], np.ones(1, int))
    for content in b"", fresh[:-1], owner.public_key, result:
        with pytest.raises(bfv.Unreadable):
            multiplier.secret_factor(content)
    with pytest.raises(bfv.Unreadable):
        owner.decrypt(fresh, np.zeros(1, int))


async def test_without_the_extra_the_error_says_how_to_get_it(tmp_path, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"ninefold\[encrypted\]"):
        await Job(tmp_path, snapshots(40), **SETTINGS).train()
