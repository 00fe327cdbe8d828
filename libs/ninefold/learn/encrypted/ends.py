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
from ninefold.learn.protection.leak import TESTS, Truths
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

NO_LEAK = dict.fromkeys(TESTS, 0.5)
"""The partner holds no gradient and no activation to test, so it can only guess."""

Factors = list[list[Any]]


class LeadLayer:
    """The lead's side of the protocol. `shares` has SOURCE_INPUTS rows, of which the partner's number are used."""

    def __init__(self, step: Step, partner: Peer) -> None:
        self.channel, self.partner, self.secret, self._owner = step.channel, partner, step.secret, bfv.Owner()

    def first_shares(self, seed: int, width: int) -> Tensor:
        return first_share(
            keystream.derive(self.secret("first shares"), seed, self.partner.party), SOURCE_INPUTS, width
        )

    async def open(self) -> None:
        await self.channel.send(self.partner, PublicKey(key=self._owner.public_key))
        self._inputs = (await self.channel.receive(self.partner, SourceInputs)).count
        if not 1 <= self._inputs <= SOURCE_INPUTS:
            raise ProtocolError(f"{self.partner.party} has more inputs than an encrypted layer takes, or none.")

    def packing(self, most_rows: int, width: int) -> Packing:
        return Packing.cheapest(most_rows, self._inputs, width)

    async def send_share(self, number: int, shares: Tensor, packing: Packing) -> None:
        await self._send(number, shares[: self._inputs].cpu().numpy(), packing.weights)

    async def outputs(self, number: int, rows: int, width: int, packing: Packing) -> Tensor:
        fixed = await self._receive(number, (rows, width), packing.activations)
        outputs = torch.from_numpy(bfv.signed(fixed) / 2**_OUTPUT_BITS).float()
        if outputs.abs().max() > _LARGEST_OUTPUT:
            raise Diverged
        return outputs

    async def descend(self, number: int, shares: Tensor, by_row: Tensor, packing: Packing) -> None:
        """`by_row` is the step for each row's outputs."""
        steps, share = (by_row * 2**GRADIENT_BITS).round().long().numpy(), shares[: self._inputs]
        tag = keystream.derive(self.secret("step tags"), number, steps.tobytes())
        await self._send(number, steps, packing.gradients, tag)
        changes = await self._receive(number, share.shape, packing.changes)
        share.copy_(torch.from_numpy(bfv.signed(share.cpu().numpy() + changes)))

    async def _send(self, number: int, matrix: Numbers, layout: Numbers, tag: bytes = b"") -> None:
        values = [self._owner.encrypt(polynomial(block, layout)) for row in blocks(matrix, layout) for block in row]
        await self.channel.send(self.partner, Ciphertexts(number=number, values=values, tag=tag))

    async def _receive(self, number: int, shape: tuple[int, ...], layout: Numbers) -> Numbers:
        message = await self.channel.receive(self.partner, Ciphertexts)
        with _reading(self.partner):
            rows = _in_rows(message, self.partner, number, grid(shape, layout))
            matrix = np.block([[self._owner.decrypt(value, layout) for value in row] for row in rows])
        return matrix[: shape[0], : shape[1]]


class EncryptedLeadEnd(LeadEnd):
    def __init__(self, step: Step, partner: Peer) -> None:
        super().__init__(step, partner)
        self._place, self._layer = step.partners.index(partner), LeadLayer(step, partner)

    def begin(self, fit: LeadFit, truth: Truths) -> None:
        self._shares(fit.network).copy_(self._layer.first_shares(fit.schedule.settings.seed, fit.design.cut_width))

    async def open(self) -> None:
        await self._layer.open()

    async def activations(self, fit: LeadFit, number: int) -> Tensor:
        width, (_, start, stop) = fit.design.cut_width, fit.schedule.batch(number)
        packing = self._layer.packing(fit.schedule.batch_rows, width)
        await self._layer.send_share(number, self._shares(fit.network), packing)
        return await self._layer.outputs(number, stop - start, width, packing)

    async def answer(self, fit: LeadFit, number: int, activations: Tensor, gradient: Tensor) -> None:
        packing, shares = self._layer.packing(fit.schedule.batch_rows, fit.design.cut_width), self._shares(fit.network)
        await self._layer.descend(number, shares, descent(gradient.cpu(), fit.schedule.learning_rate), packing)
        self._shares(fit.average).copy_(shares)

    async def discard(self, fit: LeadFit, span: range) -> None:
        pass

    async def moments(self, network: LeadNetwork, training: Stream) -> Tensor:
        return moments_of(await self.scored(network, 0, len(training.sample)))

    async def scored(self, network: LeadNetwork, first: int, rows: int) -> Tensor:
        packing = self._layer.packing(CHUNK_ROWS, network.cut_width)
        if not first:
            await self._layer.send_share(0, self._shares(network), packing)
        return await self._layer.outputs(first, rows, network.cut_width, packing)

    def leak(self, fit: LeadFit) -> Metrics:
        return dict(NO_LEAK)

    def _shares(self, network: LeadNetwork) -> Tensor:
        return network.source_shares[self._place]


class SourceFit(Fit[Source]):
    def next_inputs(self) -> Numbers:
        self._clock()
        return self.network.fixed_inputs(self._batch(self.cursor.step))

    def learned(self) -> None:
        self._advance()
        self.average.share.copy_(self.network.share)


class EncryptedPartnerEnd:
    def __init__(self, step: Step) -> None:
        self._channel, self._lead, self._secret = step.channel, step.lead, step.secret

    def begin(self, design: Design, rows: Encoded, schedule: Schedule, earlier: Model | None) -> SourceFit:
        self._fit = SourceFit(self.new_source(design, rows.training.chunks()), design, rows, schedule)
        return self._fit

    def new_source(self, design: Design, chunks: Iterable[Records]) -> Source:
        key = keystream.derive(self._secret("first shares"), design.settings.seed, self._lead.party)
        return Source.fit(chunks, design.cut_width, key)

    def load(self, model: Model) -> Source:
        return Source(model.weights_of(JOINT))

    async def open(self, network: Source) -> None:
        with _reading(self._lead):
            self._multiplier = bfv.Multiplier((await self._channel.receive(self._lead, PublicKey)).key)
        await self._channel.send(self._lead, SourceInputs(count=len(network.share)))

    async def run_ahead(self, number: int) -> None:
        pass

    async def learn(self, number: int) -> None:
        await self.take_step(number, self._fit.network, self._fit.next_inputs(), self._fit.schedule.batch_rows)
        self._fit.learned()

    async def take_step(self, number: int, network: Source, inputs: Numbers, most_rows: int) -> None:
        """Forwards and backwards, for one batch."""
        share = network.share.cpu().numpy()
        packing = Packing.cheapest(most_rows, *share.shape)
        features = self._features(inputs, packing)
        weights, _ = await self._receive(number, share.shape, packing.weights)
        await self._send(number, features, weights, inputs @ share, packing.activations)

        steps, tag = await self._receive(number, (len(inputs), share.shape[1]), packing.gradients)
        # A replay gets the same mask, and so the same shares. A mask is never used for another product.
        key = keystream.derive(self._secret("masks"), self._lead.party, number, tag, inputs.tobytes())
        mask = keystream.words(key, share.size).view(np.int64).reshape(share.shape)
        await self._send(number, _transposed(features), steps, mask, packing.changes)
        network.share.copy_(torch.from_numpy(bfv.signed(share - mask)))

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
