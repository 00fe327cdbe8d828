import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers.algorithms import AES
from cryptography.hazmat.primitives.cmac import CMAC

from ninefold.crypto import cmac

KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")


def tags(texts):
    bounds = np.cumsum([0, *map(len, texts)], dtype=np.int32)
    return [tag.tobytes() for tag in cmac.cmac(KEY, np.frombuffer(b"".join(texts), np.uint8), bounds)]


def test_the_vectors_of_rfc_4493():
    texts = [b"", bytes.fromhex("6bc1bee22e409f96e93d7e117393172a")]
    assert [tag.hex() for tag in tags(texts)] == [
        "bb1d6929e95937287fa37d129b756746",
        "070a16b46b4d4144f79bdd9dd04a287c",
    ]


@pytest.mark.parametrize(
    "lengths", [[], [18] * 20, [16] * 7 + [32] * 7 + [1] * 7 + [0] * 7, [*range(70), 1023, 1024, 1025, 5000, 0, 16]]
)
def test_texts_of_any_lengths_get_the_librarys_tags(monkeypatch, lengths):
    monkeypatch.setattr(cmac, "_TEXTS_AT_ONCE", 7)
    texts, expected = [np.random.default_rng(seed).bytes(length) for seed, length in enumerate(lengths)], []
    for text in texts:
        one = CMAC(AES(KEY))
        one.update(text)
        expected.append(one.finalize())
    assert tags(texts) == expected
