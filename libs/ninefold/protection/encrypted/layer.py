"""A partner's layer: for each fold, weights W that are the lead's share V plus the partner's share U.

This is the source layer of BlindFL (Fu et al., SIGMOD 2022), fitted in one step.

fit    The lead sends its targets T encrypted. For each fold, the partner returns X'T + M under that encryption, with
       a uniform mask M that it never uses again. A fold's V is the sum of the other folds' results, and its U is
       the negative sum of their masks.
score  The lead sends V encrypted. The partner returns (X + Z)(V + U) + E + K under that encryption, where Z and E
       are noise, and K masks each row until the partner releases it.

The partner receives only ciphertexts. The lead learns each row's fold, the shape of the layer, and the scores of the
rows whose masks are released. Exact scores would be fingerprints, since equal rows would get equal ones. The noise
follows from the partner's secret, the person and the row's contents, so asking again does not average it away. Z
enters the inputs, so that the scores of two fits do not share a noise that their difference would cancel.
"""

import hashlib
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.crypto import cmac, keystream
from ninefold.errors import ProtocolError
from ninefold.evaluation.sampling import Rows
from ninefold.nn.encoder import Encoder, Records
from ninefold.protection.encrypted import bfv
from ninefold.protection.encrypted.bfv import Numbers
from ninefold.protection.encrypted.folds import FOLDS, Folded
from ninefold.protection.encrypted.inputs import LayerInputs
from ninefold.protection.encrypted.packing import Packing
from ninefold.protection.encrypted.products import LeadProducts, PartnerProducts
from ninefold.protection.encrypted.scores import SCORE_NOISE
from ninefold.tasks import together
from ninefold.v1.learn_pb2 import Folds

LARGEST_TARGET = 32
SCORE_UNIT = 2 ** (bfv.PLAIN_BITS - 1) // (2 * LARGEST_TARGET)
"""Stands for a target's standard deviation. Scores fill the plaintext from the top, and noise from the bottom."""
INPUT_UNIT = 32
INPUT_NOISE = 1.0
"""The most that Z adds to an input, in steps of 1 / INPUT_UNIT."""

_CHUNK_ROWS = 2048


class ForwardSource(Protocol):
    """A partner's side of the forward product."""

    @property
    def encoder(self) -> Encoder: ...

    def terms(self, records: Records, width: int) -> tuple[Numbers, Numbers]:
        """Returns the inputs as whole numbers, and what is added to their product."""


class NoisySource:
    def __init__(self, inputs: LayerInputs, secret: bytes) -> None:
        self.encoder, self._inputs = inputs.encoder, inputs
        self._key = keystream.derive(secret, hashlib.sha256(inputs.weights["components"].numpy().data).digest())

    def terms(self, records: Records, width: int) -> tuple[Numbers, Numbers]:
        bounds = np.arange(len(records) + 1, dtype=np.int32) * np.int32(records.itemsize)
        seeds, count = cmac.cmac(self._key, records.view(np.uint8), bounds), self._inputs.count
        counters = np.zeros((len(records), -(-(count + 4 * width) // cmac.BLOCK_BYTES), 2), np.uint64)
        counters[..., 0], counters[..., 1] = seeds[:, :1], seeds[:, 1:] + np.arange(counters.shape[1], dtype=np.uint64)
        draws = cmac.encrypt(cmac.aes(keystream.derive(self._key, "draws")), counters).view(np.int8)
        draws = draws.reshape(len(records), -1)
        inputs = (
            self._inputs(records).mul_(INPUT_UNIT).add_(torch.from_numpy(draws[:, :count]), alpha=INPUT_NOISE / 128)
        )
        uniform = (draws[:, count : count + 4 * width].copy().view("<i4") + 0.5) / 2**31
        normal = torch.from_numpy(uniform).erfinv_().mul_(2**0.5 * SCORE_NOISE * SCORE_UNIT)
        return _whole(inputs), _whole(normal)


async def fit_at_lead(products: LeadProducts, targets: NDArray[np.float32], inputs: int, fitted_rows: int) -> Numbers:
    """Returns each fold's masked sums. `fitted_rows` is the number of rows with a target, over all workers.

    With fewer rows than inputs the fit is scaled down, since its scores could otherwise outgrow the plaintext.
    """
    scale = SCORE_UNIT / (INPUT_UNIT**2 * max(fitted_rows, inputs) * (FOLDS - 1) / FOLDS)
    whole = np.rint(targets.clip(-LARGEST_TARGET, LARGEST_TARGET) * np.float64(scale)).astype(np.int64)
    sums = np.zeros((FOLDS, inputs, targets.shape[1]), np.int64)
    groups = list(_groups(await _folds(products, FOLDS, len(targets)), sums.shape))

    async def send() -> None:
        for _, rows, packing in groups:
            await products.send(whole[rows], packing.targets)

    async def receive() -> None:
        for fold, _, packing in groups:
            sums[fold] = await products.receive((inputs, targets.shape[1]), packing.sums)

    await together(send(), receive())
    return sums


async def fit_at_partner(products: PartnerProducts, inputs: LayerInputs, rows: Folded, width: int) -> Numbers:
    """Returns the negative of each fold's mask."""
    await products.channel.send(products.lead, Folds(folds=rows.folds.tobytes()))
    masks = np.zeros((FOLDS, inputs.count, width), np.int64)
    for fold, _, packing in _groups(rows.folds, masks.shape):
        masks[fold] = bfv.random_numbers(masks[fold].size).reshape(masks[fold].shape)
        chunks = rows.chunks(fold, max(_CHUNK_ROWS, packing.rows))
        await products.backwards((_whole(inputs(one).mul_(INPUT_UNIT)) for one in chunks), masks[fold], packing)
    return -masks


async def scores_at_lead(products: LeadProducts, shares: Numbers, count: int) -> Numbers:
    """Returns the masked scores of the partner's next block of rows."""
    folds = await _folds(products, len(shares), count)
    groups, scores = list(_groups(folds, shares.shape)), np.empty((len(folds), shares.shape[2]), np.int64)

    async def send() -> None:
        for fold, _, packing in groups:
            await products.send(shares[fold], packing.weights)

    async def receive() -> None:
        for _, rows, packing in groups:
            scores[rows] = await products.receive((len(rows), shares.shape[2]), packing.scores)

    await together(send(), receive())
    return scores


async def scores_at_partner(
    products: PartnerProducts,
    source: ForwardSource,
    shares: Numbers,
    rows: Folded,
    masks: Callable[[Rows], Numbers],
    start: int,
) -> None:
    """Sends the masked scores of a block of rows, the first of which has the row index `start`."""
    await products.channel.send(products.lead, Folds(folds=rows.folds.tobytes()))
    for fold, row_indices, packing in _groups(rows.folds, shares.shape):
        weights, size = await products.weights(shares[fold].shape, packing), max(_CHUNK_ROWS, packing.rows)
        for first, records in zip(range(0, len(row_indices), size), rows.chunks(fold, size), strict=True):
            inputs, noise = source.terms(records, shares.shape[2])
            addend = inputs @ shares[fold] + noise + masks(start + row_indices[first : first + size])
            await products.forwards(inputs, weights, addend, packing)


async def _folds(products: LeadProducts, count: int, rows: int) -> NDArray[np.uint8]:
    folds = np.frombuffer((await products.channel.receive(products.partner, Folds)).folds, np.uint8)
    if len(folds) != rows or folds.max(initial=0) >= count:
        raise ProtocolError(f"{products.partner.party} did not put each of its rows in a fold.")
    return folds


def _groups(folds: NDArray[np.uint8], shape: tuple[int, ...]) -> Iterator[tuple[int, Rows, Packing]]:
    """Yields each fold that has rows, with those rows and the packing of their product."""
    for fold in range(shape[0]):
        if len(rows := np.flatnonzero(folds == fold)):
            yield fold, rows, Packing.cheapest(len(rows), *shape[1:])


def _whole(values: Tensor) -> Numbers:
    return values.round_().long().numpy()
