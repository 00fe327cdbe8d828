"""Each part of `vole` keeps the relation that the next one stands on."""

import math

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ninefold.psi.vole import code, okvs, transfers, trees
from ninefold.psi.vole.blocks import Generator, Hash, random_blocks
from ninefold.psi.vole.linear import multiplier
from ninefold.psi.vole.silent import LeadSupply, PartnerSupply
from ninefold.work.channel import Peer
from tests.support.steps import Wires, together


def ends():
    wires = Wires()
    return (wires.channel("bank"), Peer("agency")), (wires.channel("agency"), Peer("bank"))


def test_the_hash_is_aes_plus_its_input():
    key, block = bytes(range(16)), bytes.fromhex("00112233445566778899aabbccddeeff")
    words = np.frombuffer(block, np.uint64).reshape(1, 2)
    assert (Hash(key)(words) ^ words).tobytes().hex() == "69c4e0d86a7b0430d8cdb78070b4c55a"  # FIPS 197, C.1


def test_products_are_those_of_gcm():
    """The tag of one block X of associated data is E(J) + (X·H + L)·H, with each byte's bits the other way round."""

    def element(raw):
        return np.packbits(np.unpackbits(np.frombuffer(raw, np.uint8)), bitorder="little").view(np.uint64).reshape(1, 2)

    key, nonce, data = bytes(range(16)), bytes(12), bytes(range(100, 116))
    aes, gcm = (Cipher(algorithms.AES(key), mode).encryptor() for mode in (modes.ECB(), modes.GCM(nonce)))
    gcm.authenticate_additional_data(data)
    gcm.finalize()
    times_h, lengths = multiplier(element(aes.update(bytes(16)))), element((128).to_bytes(8) + bytes(8))
    expected = element(gcm.tag) ^ element(aes.update(nonce + (1).to_bytes(4)))
    assert (times_h(times_h(element(data)) ^ lengths) == expected).all()


async def test_a_transfer_gives_the_chosen_pad_and_not_the_other():
    (lead, partner), secret = ends(), random_blocks(1)
    both, one = await together(
        transfers.offer_base(*lead, 128), transfers.choose_base(*partner, transfers.bits_of(secret))
    )
    chooser, offerer, seen = transfers.Chooser(both), transfers.Offerer(one, secret), []
    for _ in range(2):
        (choices, pads), offered = await together(chooser.transfer(*lead, 1024), offerer.transfer(*partner, 1024))
        assert (np.stack(offered)[choices, np.arange(1024)] == pads).all()
        assert 350 < choices.sum() < 674
        seen += [*offered, offered[0] ^ offered[1]]
    assert len(np.unique(seen)) == np.size(seen)


def test_a_tree_is_rebuilt_but_for_one_leaf():
    leaves, sums = trees.grow(16, 4, b"seed")
    sides = (np.arange(16) >> np.arange(4)[:, None] & 1).astype(np.uint8)
    rebuilt, unknown = trees.regrow(sides, sums[sides, np.arange(4)[:, None], np.arange(16)], b"seed")
    assert unknown.tolist() == list(range(15, -1, -1))
    assert len(np.unique(leaves)) == leaves.size
    leaves[unknown, np.arange(16)] = 0
    assert (rebuilt == leaves).all()


async def test_the_supply_is_correlated_and_never_repeats_across_batches():
    lead, partner = ends()
    ours, theirs = await together(LeadSupply.begin(*lead, b"seed"), PartnerSupply.begin(*partner, b"seed"))
    taken = [await together(ours.take(count), theirs.take(count)) for count in (5, code.OUTPUTS, 0, 7)]
    (a, c), b = np.hsplit(np.concatenate([pair[0] for pair in taken]), 2), np.concatenate([pair[1] for pair in taken])
    assert len(b) == code.OUTPUTS + 12
    assert (c == b ^ multiplier(theirs.delta)(a)).all()
    assert len(np.unique([a, b])) == 2 * a.size


def test_the_noise_is_heavy_enough_for_the_lightest_row_of_the_code():
    """An output depends on a position of the noise if an odd number of its terms lie at or after it."""
    terms = np.sort(code.expander().transpose(0, 2, 1).reshape(-1, code.WEIGHT)[: code.OUTPUTS])[:, ::-1] + 1
    lightest = (terms * (-1) ** np.arange(code.WEIGHT)).sum(axis=1).min() / code.LENGTH
    assert -code.TREES * math.log2(1 - min(lightest, 0.16)) >= 128  # sums of rows are lighter than any one


@pytest.mark.parametrize("count", [0, 1, 2, 64, 65, 1000, 70_000])
def test_a_store_gives_back_every_value(count):
    keys, values = Generator(bytes(16)).draw(2 * count).reshape(2, count, 2)
    entries = okvs.size(count, 42)
    rows = okvs.Rows.of(keys, entries, b"seed")
    assert (np.diff(np.sort(rows.sparse, axis=0), axis=0) > 0).all()
    assert (okvs.decode(okvs.encode(rows, values, entries), rows) == values).all()
    assert count < 70_000 or entries < 1.25 * count


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_cannot_be_peeled_are_solved_by_elimination(seed):
    keys, values = Generator(bytes(16)).draw(200).reshape(2, 100, 2)
    rows = okvs.Rows.of(keys, 100 + okvs.DENSE, bytes([seed]))
    assert len(okvs._peel(rows.sparse, 100)[1])
    assert (okvs.decode(okvs.encode(rows, values, 100 + okvs.DENSE), rows) == values).all()


def test_a_store_that_cannot_be_made_is_an_error_and_no_wrong_store():
    rows = okvs.Rows.of(np.zeros((2, 2), np.uint64), 200, b"seed")
    with pytest.raises(okvs.Unsolvable):
        okvs.encode(rows, random_blocks(2), 200)
