"""Batch prediction, one function for each role.

The lead learns each partner's activations for the matched rows. A partner learns no score.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from ninefold.errors import InputError
from ninefold.learn import scoring
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.pauses import LeadPauses, PartnerPauses, restore
from ninefold.learn.sampling import Rows
from ninefold.learn.wire import expect
from ninefold.tables.snapshot import NO_POSITION, Snapshot
from ninefold.v1.learn_pb2 import ScoringPlan
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step

ROWS_BETWEEN_PAUSES = 64 * scoring.CHUNK_ROWS


async def lead(step: Step, model: Model, snapshot: Snapshot) -> Outcome:
    """Scores the matched rows with the partners, and the rest with its own model."""
    saved = await restore(step)
    _check_parties(step, model)
    rows, joint = len(snapshot.positions), snapshot.matched if step.partners else 0
    for partner in step.partners:
        await step.channel.send(partner, ScoringPlan(origin=model.origin, matched=joint))

    logits = [saved["logits"] if saved else torch.empty(0)]

    def done() -> int:
        return sum(map(len, logits))

    pauses = LeadPauses(step, lambda: {"logits": torch.cat(logits)}, done)
    for part, end, partners, pause in (JOINT, joint, step.partners, pauses.together), (OWN, rows, [], pauses.alone):
        if done() >= end:
            continue
        network, inputs = model.lead_network(part), model.encoders[part].encode(snapshot.features, end)
        for span in _spans(done(), end):
            logits.append(torch.from_numpy(await scoring.score(step.channel, partners, network, inputs, span)))
            step.progress(done() / rows)
            await pause()
    await pauses.release()

    path = step.folders.result("scores.parquet")
    scores = _scores(snapshot, torch.cat(logits), joint)
    with step.storage.create(path) as file:
        pq.write_table(scores, file)
    joint -= rows - len(scores)
    step.log(f"Scored {len(scores):,} rows, {joint:,} of them jointly")
    report = {"predict": {"rows": len(scores), "joint": joint}}
    return Outcome(report=report, results={"scores.parquet": path}, warnings=_warnings(step, snapshot))


async def partner(step: Step, model: Model, snapshot: Snapshot) -> Outcome:
    """Sends its activations for the matched rows."""
    saved = await restore(step)
    _check_parties(step, model)
    plan = await step.channel.receive(step.lead, ScoringPlan)
    if plan.origin != model.origin:
        cause = "the parties hold halves of different versions of the model"
        raise InputError(f"Cannot predict: {cause}. Promote the same version at each.", public=cause)
    expect(step.lead, "a matched count of", plan.matched, snapshot.matched)

    done = int(saved["done"]) if saved else 0
    pauses = PartnerPauses(step, lambda: {"done": torch.tensor(done)})
    bottom, inputs = model.bottom(step.party), model.encoders[JOINT].encode(snapshot.features, snapshot.matched)
    for span in _spans(done, snapshot.matched):
        await scoring.contribute(step.channel, step.lead, bottom, inputs, span)
        done += len(span)
        step.progress(done / snapshot.matched)
        await pauses.together()
    await pauses.stand_by()  # while the lead scores its other rows

    step.log(f"Helped to score {done:,} rows")
    warnings = [] if done else ["No rows matched, so this party's data added to no score."]
    return Outcome(report={"predict": {"rows": done, "joint": done}}, warnings=warnings)


def _check_parties(step: Step, model: Model) -> None:
    """A model needs the parties that trained it, in the same roles. Its lead can also predict without the others."""
    if step.terms.parties not in (model.parties, model.parties[:1]):
        raise InputError(
            f"The model was trained by {', '.join(model.parties)}, and this job has {', '.join(step.terms.parties)}. "
            "List the same parties, in the same order.",
            public="its model was trained by other parties, or with another lead",
        )


def _spans(start: int, end: int) -> Iterator[Rows]:
    for first in range(start, end, ROWS_BETWEEN_PAUSES):
        yield np.arange(first, min(first + ROWS_BETWEEN_PAUSES, end))


def _scores(snapshot: Snapshot, logits: Tensor, joint: int) -> pa.Table:
    order = np.argsort(snapshot.positions)[np.count_nonzero(snapshot.positions == NO_POSITION) :]
    scores = logits.double().sigmoid().numpy()
    ids = {
        _heading(name): ids.take(order)
        for name, ids in ({snapshot.id_column: snapshot.ids} | snapshot.more_ids).items()
    }
    return pa.table(ids | {"score": scores[order], "joint": order < joint})


def _heading(id_column: str) -> str:
    return f"{id_column}_id" if id_column in ("score", "joint") else id_column


def _warnings(step: Step, snapshot: Snapshot) -> list[str]:
    warnings = []
    if step.partners and not snapshot.matched:
        warnings.append("No rows matched, so every score comes from this party's own model.")
    for name in snapshot.id_column, *snapshot.more_ids:
        if (heading := _heading(name)) != name:
            warnings.append(f'scores.parquet has its own "{name}", so the ID column is "{heading}" there.')
    return warnings
