"""The encrypted matrix products are exact, and a result shows nothing but its value."""

import numpy as np
import pytest
from tenseal import sealapi

from ninefold.protection.encrypted import bfv
from ninefold.protection.encrypted.packing import Packing
from ninefold.protection.encrypted.products import LeadProducts, PartnerProducts
from ninefold.stage.channel import Peer
from tests.support.steps import Wires


async def both_ends():
    wires = Wires()
    lead = await LeadProducts.open(wires.channel("shop"), Peer("bank"))
    return lead, await PartnerProducts.open(wires.channel("bank"), Peer("shop"))


@pytest.fixture(scope="module")
def keys():
    owner = bfv.Owner()
    return owner, bfv.Multiplier(owner.public_key)


@pytest.mark.parametrize(
    ("sides", "shape"),
    [
        ((32, 16, 16), (70, 33, 17)),
        ((8192, 1, 1), (8193, 2, 1)),
        ((1, 8192, 1), (2, 8192, 1)),
        ((1, 1, 8192), (1, 2, 8192)),
        ((128, 64, 1), (128, 64, 3)),
        ((2, 4, 1024), (3, 4, 8)),
    ],
)
async def test_products_are_exact_both_ways_at_the_largest_values(sides, shape):
    (lead, partner), packing, random = await both_ends(), Packing(*sides), np.random.default_rng(0)
    rows, inputs, width = shape
    features = random.choice([-(2**14), 2**14, 0, 1], (rows, inputs))
    by_input, by_row = (random.integers(-(2**43), 2**43, (count, width)) for count in (inputs, rows))

    await lead.send(by_input, packing.weights)
    await partner.forwards(features, await partner.weights(by_input.shape, packing), by_row, packing)
    forwards = await lead.receive(by_row.shape, packing.scores)
    assert (bfv.signed(forwards) == bfv.signed(features @ by_input + by_row)).all()

    await lead.send(by_row, packing.targets)
    await partner.backwards([features], by_input, packing)
    backwards = await lead.receive(by_input.shape, packing.sums)
    assert (bfv.signed(backwards) == bfv.signed(features.T @ by_row + by_input)).all()


async def test_the_coefficients_that_hold_no_cell_are_random_even_for_a_product_of_zeros():
    (lead, partner), packing, zeros = await both_ends(), Packing(64, 64, 2), np.zeros((64, 2), np.int64)
    await lead.send(zeros, packing.weights)
    await partner.forwards(np.zeros((64, 64), np.int64), await partner.weights((64, 2), packing), zeros, packing)
    everything = (await lead.receive((bfv.DEGREE, 1), np.arange(bfv.DEGREE)[:, None]))[:, 0]
    others = np.delete(everything, packing.scores.ravel())
    assert not everything[packing.scores].any()
    assert len(set(others)) > len(others) - 3
    assert others.mean() == pytest.approx(2**43, rel=0.05)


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
    for own in 0, 1, 2**14:
        total = None
        for _ in range(8):
            total = multiplier.add_product(total, secret, multiplier.own_factor(np.full(bfv.DEGREE, own)))
        result = multiplier.result(total, np.zeros(1, int))
        budgets.add(owner._decryptor.invariant_noise_budget(owner.load(sealapi.Ciphertext(), result)))
    assert budgets == {4}


def test_the_parameters_give_128_bits(keys):
    assert sum(bfv.MODULUS_BITS) <= sealapi.CoeffModulus.MaxBitCount(bfv.DEGREE, sealapi.SEC_LEVEL_TYPE.TC128)
    assert keys[0].context.parameters_set()


def test_a_ciphertext_that_is_damaged_or_of_the_wrong_level_is_refused(keys):
    owner, multiplier = keys
    fresh, result = owner.encrypt(np.ones(1, int)), multiplier.result(None, np.ones(1, int))
    for content in b"", fresh[:1000], owner.public_key, result:
        with pytest.raises(bfv.Unreadable):
            multiplier.secret_factor(content)
    with pytest.raises(bfv.Unreadable):
        owner.decrypt(fresh, np.zeros(1, int))
