"""The network of the level `encrypted` in the clear: one matrix of floats, and no share, rounding or encryption."""

import contextlib
from unittest import mock

import torch

from ninefold.crypto import keystream
from ninefold.learn import ends
from ninefold.learn.cut import ClearEnd, LeadEnd
from ninefold.learn.encrypted.ends import SourceFit, descent
from ninefold.learn.encrypted.source import GRADIENT_BITS, INPUT_BITS, Source, first_share
from ninefold.learn.wire import unpack
from ninefold.v1.learn_pb2 import Gradients


class Layer(Source):
    def cut(self, records):
        return self.inputs(records) @ self.share


class Fit(SourceFit):
    def run_ahead(self, number):
        self.batch = self._batch(number)
        return self.network.cut(self.batch)

    def learn(self, gradient):
        self._clock()
        self.network.share += self.network.inputs(self.batch).T @ descent(gradient, self.schedule.learning_rate)
        self._advance()
        self.average.share.copy_(self.network.share)


@contextlib.contextmanager
def in_the_clear():
    """Within this, a rehearsal's `encrypted` training starts from the same weights, and hides nothing."""
    lead_keys = {}

    def at_lead(step, settings):
        for partner in step.partners:
            lead_keys[partner.party] = keystream.derive(step.secret("first shares"), settings.seed, partner.party)
        return [LeadEnd(step, partner) for partner in step.partners]

    class End(ClearEnd):
        def __init__(self, step, settings):
            super().__init__(step)
            self.key = keystream.derive(step.secret("first shares"), settings.seed, step.lead.party)

        def begin(self, design, rows, schedule, earlier):
            weights = Source.fit(rows.training.chunks(), design.cut_width, self.key).state_dict()
            whole = weights["share"] + first_share(lead_keys[self._party], *weights["share"].shape)
            layer = Layer(weights | {"share": whole / 2 ** (INPUT_BITS + GRADIENT_BITS)})
            layer.team = design.team
            self._fit, self._dtype = Fit(layer, design, rows, schedule), torch.float32
            return self._fit

        async def learn(self, number):
            message, fit = await self._channel.receive(self._lead, Gradients), self._fit
            fit.learn(unpack(message.values, self._lead, len(fit.batch), fit.design.cut_width))

    with (
        mock.patch.multiple(ends, at_lead=at_lead, at_partner=End),
        mock.patch.dict("ninefold.learn.cut.DTYPES", bfloat16=torch.float32),
    ):
        yield
