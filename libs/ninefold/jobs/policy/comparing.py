"""Runs the version in use on a new policy's held-out rows, so that the two can be compared.

The lead learns what a prediction shows it: each partner's activations for those rows, or in one pass its scores for all
matched rows. A job in one pass runs no split network, whose activations would show more than its terms allow. Only a
party's first worker takes part.
"""

from collections.abc import Iterator

import numpy as np

from ninefold.errors import NinefoldError
from ninefold.evaluation.sampling import Rows
from ninefold.jobs.policy.log import LoggedDecisions
from ninefold.jobs.policy.objective import Actions, PolicyObjective
from ninefold.models.contribution import Contribution
from ninefold.models.file import JOINT, OWN, Model
from ninefold.nn import encoded_rows, scoring
from ninefold.nn.encoded_rows import EncodedSplit
from ninefold.nn.encoder import Encoder, Records
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import NO_ACTION, SnapshotFile
from ninefold.v1.learn_pb2 import Comparison


async def lead(
    context: StageContext, snapshot: SnapshotFile, log: LoggedDecisions, rows: Rows
) -> tuple[Actions | None, int]:
    """Returns the version's actions for these rows, as this log numbers them, and how many new numbers a partner sent
    for a row. The actions are None if some party cannot run its half."""
    model = _runnable(context, snapshot)
    origins = {(await context.channel.receive(partner, Comparison)).origin for partner in context.partners}
    jointly = model is not None and len(model.parties) > 1
    agreed = model.origin if model and jointly and origins == {model.origin} else ""
    for partner in context.partners:
        await context.channel.send(partner, Comparison(origin=agreed))
    if model is None or (jointly and not agreed):
        return None, 0

    objective = model.objective_as(PolicyObjective)
    joint = await model.receive(context, snapshot) if jointly else None
    here = {name: number for number, name in enumerate(snapshot.classes)}
    numbers, chosen = np.array([here.get(name, NO_ACTION) for name in objective.classes]), list[Actions]()
    matched = rows < (snapshot.matched if jointly else 0)
    for part, own, given in (JOINT, rows[matched], joint), (OWN, rows[~matched], Contribution.none(snapshot)):
        if given and len(own):
            chunks = _chunks(given.rows, model.encoders[part], own)
            async for records, outputs in scoring.score(given.cuts, model.lead_network(part), chunks):
                allowed = log.allowed(records["row"])[:, numbers] & (numbers != NO_ACTION)
                chosen.append(np.append(numbers, NO_ACTION)[objective.choose(outputs, allowed)])
    return np.concatenate([np.zeros(0, np.int64), *chosen]), _new_numbers(context, model) if jointly else 0


async def partner(context: StageContext, snapshot: SnapshotFile, holdout: EncodedSplit | None) -> int:
    """Returns how many new numbers this partner sent for a row. In one pass it knows no `holdout`."""
    model = _runnable(context, snapshot)
    await context.channel.send(context.lead, Comparison(origin=model.origin if model else ""))
    wanted = (await context.channel.receive(context.lead, Comparison)).origin
    if not (model and wanted == model.origin):
        return 0
    held_out = (records["row"] for records in holdout.chunks()) if holdout else ()
    rows = np.concatenate([np.zeros(0, np.int64), *held_out])
    await model.give(context, snapshot, _chunks(snapshot, model.encoders[JOINT], rows))
    return _new_numbers(context, model)


def _new_numbers(context: StageContext, model: Model) -> int:
    """A warm start in one pass has the same layers, and so the same scores."""
    warm = context.terms.training is not None and context.terms.training.warm_start
    return model.numbers_again if warm else model.numbers


def _runnable(context: StageContext, snapshot: SnapshotFile) -> Model | None:
    half, learning = context.stored_model, context.terms.training
    if half is None or learning is None or half.task != "policy":
        return None
    try:
        if lacking := [name for name, _ in half.features.items() - context.earlier["match"].features.items()]:
            raise NinefoldError(f"This job lacks some of its features, or reads them otherwise: {', '.join(lacking)}.")
        model = Model.load(context, half)
        if model.parties not in (context.terms.parties, context.terms.parties[:1]):
            raise NinefoldError(f"It was trained by other parties: {', '.join(model.parties)}.")
        if len(model.parties) > 1 and not model.may_run_under(learning.level):
            raise NinefoldError("It is a split network, whose activations this job may not send.")
        for part, encoder in model.encoders.items():
            if not (model.joins_features and context.leads and part == JOINT):
                next(_chunks(snapshot, encoder, np.arange(1)))
    except NinefoldError as error:
        context.log(f"The version in use cannot be run on these rows. {error}")
        return None
    return model


def _chunks(snapshot: SnapshotFile, encoder: Encoder, rows: Rows) -> Iterator[Records]:
    """Yields the encoded `rows`, in chunks that all parties cut alike."""
    for records in encoded_rows.encode(snapshot, encoder, 0, int(rows.max(initial=-1)) + 1, encoded_rows.CHUNK_ROWS):
        start, stop = rows.searchsorted([records["row"][0], records["row"][-1] + 1])
        if start < stop:
            yield encoded_rows.take(records, rows[start:stop] - records["row"][0])
