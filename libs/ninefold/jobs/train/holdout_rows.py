"""Notes which rows a version's holdout metrics are of, so that another version's can be compared with them."""

import time

import numpy as np

from ninefold.evaluation.metrics import Metrics
from ninefold.models import same_rows
from ninefold.nn.encoded_rows import EncodedSplit
from ninefold.spec.table import TableOptions
from ninefold.stage.context import StageContext
from ninefold.stage.measurement import Measurement
from ninefold.stage.outcome import ModelHalf
from ninefold.tables.snapshot import SnapshotFile


def note(context: StageContext, snapshot: SnapshotFile, holdout: EncodedSplit, half: ModelHalf, *, joint: bool) -> None:
    """A recall's metrics also depend on the items that each version ranks, so its rows alone settle nothing."""
    if half.task == "recall":
        return
    half.label = TableOptions(**context.source.options.model_dump(include={"label", "positive", "missing"}))
    half.holdout = _measurement(context, snapshot, holdout, half.task, half.metrics, joint) if len(holdout) else None


def _measurement(
    context: StageContext, snapshot: SnapshotFile, holdout: EncodedSplit, task: str, metrics: Metrics, joint: bool
) -> Measurement | None:
    """There is none if the version started from one that may have been trained on these rows."""
    chunks = [(records["row"].copy(), records["targets"].copy()) for records in holdout.chunks()]
    rows, targets = (np.concatenate(parts) for parts in zip(*chunks, strict=True))
    people = np.concatenate(
        [
            table["people"].to_numpy()[rows[slice(*rows.searchsorted([span.start, span.stop]))] - span.start]
            for span, table in snapshot.tables(["people"], 0, snapshot.rows)
        ]
    )
    key, settings = context.secret("held-out rows"), context.terms.training
    digest = same_rows.digest_of(key, task, snapshot.classes, people, targets[:, 0], targets[:, 1])
    earlier = context.stored_model if settings and settings.warm_start else None
    if earlier and not (earlier.holdout and earlier.holdout.digest == digest):
        known = earlier.people if earlier.all_listed else None
        if known is None or same_rows.listed(context.storage, known, [people]).any():
            return None
    count, job = len(rows), context.folders.job
    return Measurement(digest=digest, rows=count, joint=count * joint, metrics=metrics, job=job, time=time.time())
