"""Batch prediction, one function for each role.

The lead learns what each partner contributes for the matched rows. A partner learns no score. The lead stores its
scores a span of rows at a time, and after an interruption says where to go on, or in one pass which blocks it lacks. A
partner keeps nothing.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import torch

from ninefold.errors import InputError, ProtocolError
from ninefold.jobs.policy.choosing import Chooser
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.jobs.predict.section import Predict
from ninefold.models.file import JOINT, OWN, Model
from ninefold.models.recall import recommending
from ninefold.models.recall.interactions import Interactions
from ninefold.models.recall.towers import Towers
from ninefold.models.score_file import ScoreFile
from ninefold.nn import encoded_rows, scoring
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.wire import expect
from ninefold.protection import contribution
from ninefold.protection.encrypted.scores import has_scores
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome, ServedRows
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import ScoringPlan

SPAN_ROWS = 64 * encoded_rows.CHUNK_ROWS
_SPAN_OUTPUTS = 1 << 23


async def lead(context: StageContext, model: Model, snapshot: SnapshotFile, served: ServedRows | None) -> Outcome:
    """`served` describes the rows, if the model is to be served from them.

    Scores the matched rows with the partners, and the rest with its own model.
    """
    _check_parties(context, model)
    jointly = bool(context.partners) and JOINT in model.encoders
    joint, objective, interactions = snapshot.matched if jointly else 0, model.objective, None
    top = context.terms.require(Predict).top if context.terms.section(Predict) else None
    if model.design.settings.task == "recall":
        interactions = Interactions.of(snapshot, pa.array(objective.classes, pa.string()))
    elif top is not None:
        raise InputError("`top` is for a model of the task `recall`. Remove it from [predict].")
    chooser = Chooser(objective, snapshot) if isinstance(objective, PolicyObjective) else None
    if chooser:
        scores = ScoreFile(context, snapshot, chooser.columns, alone=True, name="actions.parquet")
    else:
        columns = recommending.COLUMNS if interactions else objective.scores(torch.zeros(0, objective.outputs))
        scores = ScoreFile(context, snapshot, columns)
    # A span's length follows from the number of classes or actions, which partners in one pass must not learn.
    done = 0 if model.one_pass else min(scores.done, joint)
    plan = ScoringPlan(origin=model.origin, matched=snapshot.matched, done=done, alone=not jointly)
    for partner in context.partners:
        await context.channel.send(partner, plan)
    alone = contribution.none(snapshot)
    received = await contribution.receive(context, model, snapshot, plan.done) if jointly else alone

    for part, end, given in (JOINT, joint, received), (OWN, snapshot.rows, alone):
        if scores.done >= end:
            continue
        network = model.lead_network(part)
        recommend: recommending.Recommender | Chooser | None = chooser
        if interactions and isinstance(network, Towers):
            recommend = recommending.Recommender(network, interactions, top or objective.top)
        span, chunks = [], _chunks(given.rows, model.encoders[part], scores.done, end)
        async for _, one in scoring.score(given.cuts, network, chunks):
            span.append(one.cpu())
            if sum(map(len, span)) < min(SPAN_ROWS, _SPAN_OUTPUTS // one.shape[1], end - scores.done):
                continue
            outputs, span = torch.cat(span), []
            columns, of = recommend(outputs, scores.done) if recommend else (objective.scores(outputs), None)
            scores.add(len(outputs), columns, of, joint=part == JOINT)
            context.progress(scores.done / snapshot.rows)

    rows, joint_rows = scores.write(path := context.folders.result(scores.name))
    joint_rows = joint if chooser else joint_rows
    context.log(f"Scored {rows:,} rows, {joint_rows:,} of them jointly")
    warnings = [*scores.warnings, *(chooser.warnings() if chooser else ())]
    if context.partners and not snapshot.matched:
        warnings.insert(0, "No rows matched, so every score comes from this party's own model.")
    elif context.partners and not jointly:
        warnings.insert(0, "This version is from before the partners' layers were fitted, so no score is joint.")
    elif jointly and model.one_pass and not has_scores(model.encoders[JOINT]):
        warnings.insert(0, "This version could not be trained on its matched rows, so no partner adds to any score.")
    if served:
        served.scores = received.paths
    report = _report(context, model, rows, joint_rows)
    return Outcome(report=report, results={scores.name: path}, scored=served, warnings=warnings)


async def partner(context: StageContext, model: Model, snapshot: SnapshotFile, served: ServedRows | None) -> Outcome:
    """Contributes for the matched rows."""
    _check_parties(context, model)
    plan, rows = await context.channel.receive(context.lead, ScoringPlan), snapshot.matched
    if plan.origin != model.origin:
        cause = "the parties hold halves of different versions of the model"
        raise InputError(f"Cannot predict: {cause}. Promote the same version at each.", public=cause)
    expect(context.lead, "a matched count of", plan.matched, rows)
    if plan.done > rows:
        raise ProtocolError(f"{context.lead.party} has scored more rows than are matched.")

    def chunks() -> Iterator[Records]:
        for records in _chunks(snapshot, model.encoders[JOINT], plan.done, rows):
            yield records
            context.progress((records["row"][-1] + 1) / rows)

    if plan.alone:
        return Outcome(report=_report(context, model, rows, 0))
    if model.one_pass and not model.has_layers:
        raise ProtocolError(f"{context.lead.party} asked for the scores of a version that has no layer.")
    masks = await contribution.give(context, model, snapshot, chunks())
    if served:
        served.masks = masks
    context.log(f"Helped to score {rows:,} rows")
    warnings = [] if rows else ["No rows matched, so this party's data added to no score."]
    return Outcome(report=_report(context, model, rows, rows), scored=served, warnings=warnings)


def _report(context: StageContext, model: Model, rows: int, joint: int) -> dict[str, dict[str, Any]]:
    report = {"predict": {"rows": rows, "joint": joint}}
    numbers = model.numbers if joint else 0
    if not context.partners:
        return report
    if "train" not in context.earlier:
        return {"predict": report["predict"] | {"scores_per_person": numbers}}
    refreshed = context.terms.partners if context.leads else [context.party]
    if model.one_pass and all(context.terms.data(one, to_score=True) == context.terms.data(one) for one in refreshed):
        numbers = 0  # They are the numbers of training.
    before = context.earlier["train"].report["train"].get("scores_per_person")
    return report if before is None else report | {"train": {"scores_per_person": before + numbers}}


def _check_parties(context: StageContext, model: Model) -> None:
    """A model needs the parties that trained it, in the same roles. Its lead can also predict without the others."""
    if context.terms.parties not in (model.parties, model.parties[:1]):
        raise InputError(
            f"The model was trained by {', '.join(model.parties)}, and this job has {', '.join(context.terms.parties)}."
            " List the same parties, in the same order.",
            public="its model was trained by other parties, or with another lead",
        )


def _chunks(snapshot: SnapshotFile, encoder: Encoder, start: int, end: int) -> Iterator[Records]:
    return encoded_rows.encode(snapshot, encoder, start, end, min(encoded_rows.CHUNK_ROWS, SPAN_ROWS))
