"""Each part of `vole` keeps the relation that the next one stands on."""

import math

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from ninefold.psi.vole import code, okvs, silent, transfers, trees
from ninefold.psi.vole.blocks import Generator, Hash, hash_in_groups, random_blocks
from ninefold.psi.vole.linear import multiplier
from ninefold.stage.channel import Peer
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
    (choices, pads), offered = await together(
        transfers.choose(*lead, both, 2048, b"seed"), transfers.offer(*partner, one, secret, 2048, b"seed")
    )
    assert (offered[choices, np.arange(2048)] == pads).all()
    assert 800 < choices.sum() < 1248
    seen = [*offered, offered[0] ^ offered[1]]
    assert len(np.unique(seen)) == np.size(seen)


def test_a_tree_is_rebuilt_but_for_one_leaf():
    leaves, rebuilt = random_blocks(2 * 64 * 64).reshape(2, 64, 64, 2)
    sums = trees.grow(leaves, b"seed")
    sides = (np.arange(64) >> np.arange(6)[:, None] & 1).astype(np.uint8)
    unknown = trees.regrow(rebuilt, sides, sums[sides, np.arange(6)[:, None], np.arange(64)], b"seed")
    assert unknown.tolist() == list(range(63, -1, -1))
    assert len(np.unique(leaves)) == leaves.size
    leaves[unknown, np.arange(64)] = 0
    assert (rebuilt == leaves).all()


async def test_the_vectors_are_correlated_and_never_repeat_across_batches():
    (lead, partner), count = ends(), code.OUTPUTS + 12
    (a, c), (delta, b) = await together(silent.lead(*lead, b"seed", count), silent.partner(*partner, b"seed", count))
    assert len(b) == count
    assert (c == b ^ multiplier(delta)(a)).all()
    assert len(np.unique([a, b])) == 2 * a.size


def test_each_group_is_hashed_under_a_key_of_its_own():
    hashes = hash_in_groups(bytes(16), np.ones((5, 2), np.uint64), np.array([0, 2, 2, 3, 5]))
    assert np.unique(hashes[:, 0], return_counts=True)[1].tolist() in ([1, 2, 2], [2, 1, 2], [2, 2, 1])


def test_the_noise_is_heavy_enough_for_the_lightest_row_of_the_code():
    """An output depends on a position of the noise if an odd number of its terms lie at or after it."""
    terms = np.sort(code.expander().T.astype(np.int64))[:, ::-1] + 1
    lightest = (terms * (-1) ** np.arange(code.WEIGHT)).sum(axis=1).min() / code.LENGTH
    assert -code.TREES * math.log2(1 - min(lightest, 0.16)) >= 128  # sums of rows are lighter than any one


@pytest.mark.parametrize("count", [0, 1, 2, 64, 65, 1000, 70_000])
def test_a_store_gives_back_every_value(count):
    keys, values = Generator(bytes(16)).draw(2 * count).reshape(2, count, 2)
    entries = okvs.size(count, 42)
    rows = okvs.OkvsRows.of(keys, entries, b"seed")
    assert (np.diff(np.sort(rows.sparse, axis=0), axis=0) > 0).all()
    assert (okvs.decode(okvs.encode(rows, values, entries), rows) == values).all()
    assert count < 70_000 or entries < 1.25 * count


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_cannot_be_peeled_are_solved_by_elimination(seed):
    keys, values = Generator(bytes(16)).draw(200).reshape(2, 100, 2)
    rows = okvs.OkvsRows.of(keys, 100 + okvs.DENSE, bytes([seed]))
    assert len(okvs._peel(rows.sparse, 100)[1])
    assert (okvs.decode(okvs.encode(rows, values, 100 + okvs.DENSE), rows) == values).all()


def test_a_store_that_cannot_be_made_is_an_error_and_no_wrong_store():
    rows = okvs.OkvsRows.of(np.zeros((2, 2), np.uint64), 200, b"seed")
    with pytest.raises(okvs.Unsolvable):
        okvs.encode(rows, random_blocks(2), 200)
