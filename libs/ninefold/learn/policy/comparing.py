"""Runs the version in use on a new policy's held-out rows, so that the two can be compared.

The lead learns each partner's activations for those rows, as in a prediction. Only a team's first member takes part.
"""

from collections.abc import Iterator

import numpy as np

from ninefold.errors import NinefoldError
from ninefold.learn import ends, scoring, streams
from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.policy.log import Log
from ninefold.learn.policy.objective import Actions, Choices
from ninefold.learn.sampling import Rows
from ninefold.learn.streams import Stream
from ninefold.tables.snapshot import NO_ACTION, SnapshotFile
from ninefold.v1.learn_pb2 import Comparison
from ninefold.work.extras import require_extras
from ninefold.work.step import Step


async def lead(step: Step, snapshot: SnapshotFile, log: Log, rows: Rows) -> Actions | None:
    """Its actions for these rows, by their numbers in this log. None if some party cannot run its half."""
    model = _runnable(step, snapshot)
    origins = {(await step.channel.receive(partner, Comparison)).origin for partner in step.partners}
    jointly = model is not None and len(model.parties) > 1
    agreed = model.origin if model and jointly and origins == {model.origin} else ""
    for partner in step.partners:
        await step.channel.send(partner, Comparison(origin=agreed))
    if model is None or (jointly and not agreed):
        return None

    objective, cut_ends = model.objective, ends.at_lead(step, model.design.settings) if jointly else []
    assert isinstance(objective, Choices)
    for end in cut_ends:
        await end.open()
    here = {name: number for number, name in enumerate(snapshot.classes)}
    numbers, chosen = np.array([here.get(name, NO_ACTION) for name in objective.classes]), list[Actions]()
    matched = rows < snapshot.matched * jointly
    for part, own, supplies in (JOINT, rows[matched], cut_ends), (OWN, rows[~matched], []):
        if len(own):
            chunks = _chunks(snapshot, model.encoders[part], own)
            async for records, outputs in scoring.score(supplies, model.lead_network(part), chunks):
                allowed = log.allowed(records["row"])[:, numbers] & (numbers != NO_ACTION)
                chosen.append(np.append(numbers, NO_ACTION)[objective.choose(outputs, allowed)])
    return np.concatenate([np.zeros(0, np.int64), *chosen])


async def partner(step: Step, snapshot: SnapshotFile, holdout: Stream) -> None:
    model = _runnable(step, snapshot)
    await step.channel.send(step.lead, Comparison(origin=model.origin if model else ""))
    wanted = (await step.channel.receive(step.lead, Comparison)).origin
    if model and wanted == model.origin:
        rows = np.concatenate([np.zeros(0, np.int64), *(records["row"] for records in holdout.chunks())])
        end = ends.at_partner(step, model.design.settings)
        await end.open(network := end.load(model))
        await end.contribute(network, _chunks(snapshot, model.encoders[JOINT], rows))


def _runnable(step: Step, snapshot: SnapshotFile) -> Model | None:
    half = step.stored_model
    if half is None or half.task != "policy":
        return None
    try:
        if lacking := [name for name, _ in half.features.items() - step.earlier["match"].features.items()]:
            raise NinefoldError(f"This job lacks some of its features, or reads them otherwise: {', '.join(lacking)}.")
        model = Model.load(step, half)
        require_extras(model.design.settings)
        for encoder in model.encoders.values():
            next(_chunks(snapshot, encoder, np.arange(1)))
    except NinefoldError as error:
        step.log(f"The version in use cannot be run on these rows. {error}")
        return None
    return model


def _chunks(snapshot: SnapshotFile, encoder: Encoder, rows: Rows) -> Iterator[Records]:
    """All parties cut them alike."""
    for records in streams.encode(snapshot, encoder, 0, int(rows.max(initial=-1)) + 1, streams.CHUNK_ROWS):
        start, stop = rows.searchsorted([records["row"][0], records["row"][-1] + 1])
        if start < stop:
            yield streams.take(records, rows[start:stop] - records["row"][0])
