"""Each party checks what the other sends."""

import numpy as np
import pytest

from ninefold.errors import ProtocolError
from ninefold.v1.learn_pb2 import Activations, Gradients, Moments, RowsToScore, ScoringPlan, TrainingPlan, Verdict
from tests.jobs.train.jobs import Job, changed, kind_of, snapshots
from tests.support.steps import Wires

ROWS = changed(snapshots(40, unmatched=0), "shop", splits=np.resize(np.int8([0, 0, 1, 2]), 40))


class Altering(Wires):
    def __init__(self, kind, field, change):
        super().__init__()
        self.kind, self.field, self.change = kind, field, change

    async def carry(self, sender, receiver, payload):
        if kind_of(payload) == self.kind.__name__:
            tag = payload[: 1 + payload[0]]
            message = self.kind.FromString(payload[len(tag) :])
            setattr(message, self.field, self.change(getattr(message, self.field)))
            payload = tag + message.SerializeToString()
        await super().carry(sender, receiver, payload)


def one_more(number):
    return number + 1


def shortened(values):
    return values[:-4]


def with_nan(values):
    return values[:-4] + np.float32("nan").tobytes()


@pytest.mark.parametrize(
    ("kind", "field", "change", "cause"),
    [
        (TrainingPlan, "roles", shortened, "matched rows"),
        (Activations, "step", one_more, "bank sent step 1"),
        (Activations, "values", shortened, "bank sent .* bytes"),
        (Activations, "values", with_nan, "bank sent a number that is not finite"),
        (Gradients, "step", one_more, "shop sent step 1"),
        (Gradients, "values", shortened, "shop sent .* bytes"),
        (Gradients, "values", with_nan, "shop sent a number that is not finite"),
        (Moments, "values", with_nan, "not finite"),
        (Moments, "values", lambda values: values[:-4] + np.float32(-1).tobytes(), "negative variance"),
        (RowsToScore, "first", one_more, "bank sent row"),
        (RowsToScore, "values", shortened, "bytes"),
        (Verdict, "epoch", one_more, "shop sent epoch 2"),
    ],
)
async def test_training_refuses(tmp_path, kind, field, change, cause):
    with pytest.raises(ProtocolError, match=cause):
        await Job(tmp_path, ROWS, learning_rate=0.1).train(Altering(kind, field, change))


@pytest.mark.parametrize(
    ("kind", "field", "change"), [(ScoringPlan, "matched", one_more), (RowsToScore, "values", with_nan)]
)
async def test_prediction_refuses(tmp_path, kind, field, change):
    job = Job(tmp_path, ROWS, epochs=1)
    await job.train()
    with pytest.raises(ProtocolError):
        await job.predict(Altering(kind, field, change))
