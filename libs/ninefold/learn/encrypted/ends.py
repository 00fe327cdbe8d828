"""The protocol of the source layer, whose weights W are the lead's share V plus the partner's share U.

forwards   The lead sends V encrypted. The partner returns X V + X U under that encryption, and the lead reads X W.
backwards  The lead sends its step G for those outputs encrypted. The partner returns X'G + M with a uniform mask M.
           The lead adds that to V, and the partner takes M from U.

The partner sees only ciphertexts, and a tag by which it can tell a replayed step. The lead learns X W, and the number
of inputs. Each step waits for the one before, since it needs the new V.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ninefold.crypto import keystream
from ninefold.errors import ProtocolError
from ninefold.learn.cut import LeadEnd
from ninefold.learn.encoder import Records
from ninefold.learn.encrypted import bfv
from ninefold.learn.encrypted.bfv import Numbers
from ninefold.learn.encrypted.packing import Packing, blocks, grid, polynomial
from ninefold.learn.encrypted.source import GRADIENT_BITS, INPUT_BITS, Source, first_share
from ninefold.learn.fitting import Fit, LeadFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import JOINT, Model
from ninefold.learn.network import SOURCE_INPUTS, Design, LeadNetwork
from ninefold.learn.protection.leak import TESTS, Truth
from ninefold.learn.schedule import Schedule
from ninefold.learn.scoring import moments_of
from ninefold.learn.streams import CHUNK_ROWS, Encoded, Stream
from ninefold.learn.wire import Diverged, expect
from ninefold.v1.learn_pb2 import Ciphertexts, PublicKey, SourceInputs
from ninefold.work.channel import Peer
from ninefold.work.step import Step

RATE_FACTOR = 2.0
"""Of the job's learning rate. Gradients are scaled so that a weight moves by about that much in a step."""

_OUTPUT_BITS = 2 * INPUT_BITS + GRADIENT_BITS
_LARGEST_OUTPUT = 2 ** (bfv.PLAIN_BITS - _OUTPUT_BITS - 2)
"""Half of what fits. An output that has wrapped around is as likely to be beyond it as not."""

Factors = list[list[Any]]


class EncryptedLeadEnd(LeadEnd):
    def __init__(self, step: Step, partner: Peer) -> None:
        super().__init__(step, partner)
        self._place, self._owner = step.partners.index(partner), bfv.Owner()

    def begin(self, fit: LeadFit, truth: Truth) -> None:
        key = keystream.derive(self.secret("first shares"), fit.schedule.settings.seed, self.partner.party)
        fit.network.source_shares[self._place] = first_share(key, SOURCE_INPUTS, fit.design.cut_width)

    async def open(self) -> None:
        await self.channel.send(self.partner, PublicKey(key=self._owner.public_key))
        self._inputs = (await self.channel.receive(self.partner, SourceInputs)).count
        if not 1 <= self._inputs <= SOURCE_INPUTS:
            raise ProtocolError(f"{self.partner.party} has more inputs than an encrypted layer takes, or none.")

    async def activations(self, fit: LeadFit, number: int) -> Tensor:
        packing, (_, start, stop) = self._packing(fit.schedule.batch_rows, fit.network), fit.schedule.batch(number)
        await self._send(number, self._share(fit.network).cpu().numpy(), packing.weights)
        return await self._outputs(number, stop - start, fit.network, packing)

    async def answer(self, fit: LeadFit, number: int, activations: Tensor, gradient: Tensor) -> None:
        packing, share = self._packing(fit.schedule.batch_rows, fit.network), self._share(fit.network)
        steps = (descent(gradient.cpu(), fit.schedule.learning_rate) * 2**GRADIENT_BITS).round().long().numpy()
        tag = keystream.derive(self.secret("step tags"), number, steps.tobytes())
        await self._send(number, steps, packing.gradients, tag)
        changes = await self._receive(number, share.shape, packing.changes)
        share.copy_(torch.from_numpy(bfv.signed(share.cpu().numpy() + changes)))
        self._share(fit.average).copy_(share)

    async def discard(self, fit: LeadFit, span: range) -> None:
        pass

    async def moments(self, network: LeadNetwork, training: Stream) -> Tensor:
        return moments_of(await self.scored(network, 0, len(training.sample)))

    async def scored(self, network: LeadNetwork, first: int, rows: int) -> Tensor:
        packing = self._packing(CHUNK_ROWS, network)
        if not first:
            await self._send(0, self._share(network).cpu().numpy(), packing.weights)
        return await self._outputs(first, rows, network, packing)

    def leak(self, fit: LeadFit) -> Metrics:
        """The partner holds no gradient and no activation to test, so it can only guess."""
        return dict.fromkeys(TESTS, 0.5)

    def _share(self, network: LeadNetwork) -> Tensor:
        return network.source_shares[self._place, : self._inputs]

    def _packing(self, rows: int, network: LeadNetwork) -> Packing:
        return Packing.cheapest(rows, self._inputs, network.cut_width)

    async def _outputs(self, number: int, rows: int, network: LeadNetwork, packing: Packing) -> Tensor:
        fixed = await self._receive(number, (rows, network.cut_width), packing.activations)
        outputs = torch.from_numpy(bfv.signed(fixed) / 2**_OUTPUT_BITS).float()
        if outputs.abs().max() > _LARGEST_OUTPUT:
            raise Diverged
        return outputs

    async def _send(self, number: int, matrix: Numbers, layout: Numbers, tag: bytes = b"") -> None:
        values = [self._owner.encrypt(polynomial(block, layout)) for row in blocks(matrix, layout) for block in row]
        await self.channel.send(self.partner, Ciphertexts(number=number, values=values, tag=tag))

    async def _receive(self, number: int, shape: tuple[int, ...], layout: Numbers) -> Numbers:
        message = await self.channel.receive(self.partner, Ciphertexts)
        with _reading(self.partner):
            rows = _in_rows(message, self.partner, number, grid(shape, layout))
            matrix = np.block([[self._owner.decrypt(value, layout) for value in row] for row in rows])
        return matrix[: shape[0], : shape[1]]


class SourceFit(Fit[Source]):
    def next_inputs(self) -> Numbers:
        self._clock()
        return self.network.fixed_inputs(self._batch(self.cursor.step))

    def learn(self, mask: Numbers) -> None:
        share = self.network.share
        share.copy_(torch.from_numpy(bfv.signed(share.cpu().numpy() - mask)))
        self._advance()
        self.average.share.copy_(share)


class EncryptedPartnerEnd:
    def __init__(self, step: Step) -> None:
        self._channel, self._lead, self._secret = step.channel, step.lead, step.secret

    def begin(self, design: Design, rows: Encoded, schedule: Schedule, earlier: Model | None) -> SourceFit:
        key = keystream.derive(self._secret("first shares"), design.settings.seed, self._lead.party)
        self._fit = SourceFit(Source.fit(rows, design.cut_width, key), design, rows, schedule)
        return self._fit

    def load(self, model: Model) -> Source:
        return Source(model.weights_of(JOINT))

    async def open(self, network: Source) -> None:
        with _reading(self._lead):
            self._multiplier = bfv.Multiplier((await self._channel.receive(self._lead, PublicKey)).key)
        await self._channel.send(self._lead, SourceInputs(count=len(network.share)))

    async def run_ahead(self, number: int) -> None:
        pass

    async def learn(self, number: int) -> None:
        inputs, share = self._fit.next_inputs(), self._fit.network.share.cpu().numpy()
        packing = Packing.cheapest(self._fit.schedule.batch_rows, *share.shape)
        features = self._features(inputs, packing)
        weights, _ = await self._receive(number, share.shape, packing.weights)
        await self._send(number, features, weights, inputs @ share, packing.activations)

        steps, tag = await self._receive(number, (len(inputs), share.shape[1]), packing.gradients)
        # A replay gets the same mask, and so the same shares. A mask is never used for another product.
        key = keystream.derive(self._secret("masks"), self._lead.party, number, tag, inputs.tobytes())
        mask = keystream.words(key, share.size).view(np.int64).reshape(share.shape)
        await self._send(number, _transposed(features), steps, mask, packing.changes)
        self._fit.learn(mask)

    async def send_moments(self, network: Source, training: Stream) -> None:
        await self.contribute(network, [training.sample])

    async def contribute(self, network: Source, chunks: Iterable[Records]) -> None:
        share, first = network.share.cpu().numpy(), 0
        packing = Packing.cheapest(CHUNK_ROWS, *share.shape)
        for records in chunks:
            if not first:
                weights, _ = await self._receive(0, share.shape, packing.weights)
            inputs = network.fixed_inputs(records)
            await self._send(first, self._features(inputs, packing), weights, inputs @ share, packing.activations)
            first += len(records)

    def _features(self, inputs: Numbers, packing: Packing) -> Factors:
        layout = packing.features
        return [[self._multiplier.own_factor(polynomial(one, layout)) for one in row] for row in blocks(inputs, layout)]

    async def _receive(self, number: int, shape: tuple[int, ...], layout: Numbers) -> tuple[Factors, bytes]:
        message = await self._channel.receive(self._lead, Ciphertexts)
        with _reading(self._lead):
            rows = _in_rows(message, self._lead, number, grid(shape, layout))
            return [[self._multiplier.secret_factor(value) for value in row] for row in rows], message.tag

    async def _send(self, number: int, own: Factors, secret: Factors, addend: Numbers, layout: Numbers) -> None:
        """The product of the two, plus the addend. Random numbers hide the coefficients that hold no cell of it."""
        values = [
            self._multiplier.result(
                zip(column, row, strict=True), polynomial(block, layout, bfv.random_numbers(bfv.DEGREE))
            )
            for row, addends in zip(own, blocks(addend, layout), strict=True)
            for column, block in zip(_transposed(secret), addends, strict=True)
        ]
        await self._channel.send(self._lead, Ciphertexts(number=number, values=values))


def descent(gradient: Tensor, learning_rate: float) -> Tensor:
    """The step for each row's outputs, which its inputs spread over the weights."""
    size = gradient.square().sum(0).mean().sqrt()
    return gradient * (-RATE_FACTOR * learning_rate / size.clamp(min=1e-30))


def _in_rows(message: Ciphertexts, sender: Peer, number: int, shape: tuple[int, int]) -> list[list[bytes]]:
    expect(sender, "the number", message.number, number)
    expect(sender, "a count of ciphertexts of", len(message.values), shape[0] * shape[1])
    return [message.values[start : start + shape[1]] for start in range(0, len(message.values), shape[1])]


def _transposed(factors: Factors) -> Factors:
    return [list(column) for column in zip(*factors, strict=True)]


@contextlib.contextmanager
def _reading(sender: Peer) -> Iterator[None]:
    try:
        yield
    except bfv.Unreadable:
        raise ProtocolError(f"{sender.party} sent a key or a ciphertext that cannot be read.") from None
