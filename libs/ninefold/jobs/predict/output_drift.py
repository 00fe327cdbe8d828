"""Compares the lead's scores, and the numbers that it receives from each partner, with those of training."""

import hashlib
from collections.abc import Sequence

import numpy as np
import orjson
from torch import Tensor

from ninefold.evaluation.drift import FEWEST_PEOPLE, Counts, is_large
from ninefold.jobs.predict.drift import DriftFigures
from ninefold.jobs.predict.report import SCORE, scores_training_rows
from ninefold.models import watching
from ninefold.models.baseline import Baseline
from ninefold.models.file import JOINT, OWN, Model
from ninefold.models.predictor import ScoredSpan
from ninefold.nn.encoder import Records
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile

_WHILE_LEARNING = 4
"""Against numbers from a model that was still learning, an index must be so many times larger to be warned of."""


class OutputDrift:
    """It watches the joint part of the model, unless that scores only a few of the rows.

    Its counts are stored with each span of scores, so that an interruption changes no figure.
    """

    def __init__(
        self, context: StageContext, model: Model, baseline: Baseline, snapshot: SnapshotFile, joint: int, done: int
    ) -> None:
        """The first `joint` rows are scored jointly, and an earlier attempt has stored the scores of `done` rows."""
        self._context, self._model = context, model
        self.part = JOINT if joint and joint >= min(FEWEST_PEOPLE, snapshot.rows - joint) else OWN
        self._before = before = baseline.outputs.get(self.part)
        self._histograms = [(SCORE, before.score), *before.partners.items()] if before else []
        self._counts: list[list[Counts]] = [
            [np.zeros(len(one.shares), np.int64) for one in own] for _, own in self._histograms
        ]
        self._held: list[watching.Seen] = []
        name = hashlib.sha256(snapshot.path.encode()).hexdigest()[:16]
        self._folder = f"{context.folders.checkpoints('drift')}/{name}"
        stored = [int(path.rpartition("/")[2]) for path in context.storage.files(self._folder)] if done else []
        if end := max((one for one in stored if one <= done), default=0):
            with context.storage.open(f"{self._folder}/{end}") as file:
                self._counts = [[np.array(one) for one in own] for own in orjson.loads(file.read())]

    def __call__(self, records: Records, cuts: Sequence[Tensor], outputs: Tensor) -> None:
        if self._before:
            model = self._model
            about = model.design.settings.task, model.encoders[self.part], model.parties[1:]
            self._held.append(watching.seen_in(*about, records, cuts, outputs))

    def count(self, span: ScoredSpan, end: int) -> None:
        """Counts those rows of the span that have a result. The span ends before the row `end`."""
        if not self._held:
            return
        seen, self._held = watching.stacked(self._held), []
        rows = slice(None) if span.rows is None else np.unique(span.rows)
        for (_, histograms), counts, values in zip(self._histograms, self._counts, seen, strict=True):
            for histogram, own, column in zip(histograms, counts, values[rows].T.astype(np.float64), strict=True):
                own += histogram.counts(column)  # noqa: PLW2901
        with self._context.storage.create(f"{self._folder}/{end}") as file:
            file.write(orjson.dumps(self._counts, option=orjson.OPT_SERIALIZE_NUMPY))

    def add_to(self, drift: DriftFigures) -> None:
        """Of several numbers, the one that has moved most gives the figure."""
        warns = not scores_training_rows(self._context.terms)  # whose held-out rows may be the latest
        for (name, histograms), counts in zip(self._histograms, self._counts, strict=True):
            if not (self._before and counts and (rows := int(counts[0].sum()))):
                continue
            index, bins = max((one.index(own), len(own)) for one, own in zip(histograms, counts, strict=True))
            drift.indices[name] = round(index, 4)
            moved = self._before.score_moved if name == SCORE else self._before.partners_moved
            if warns and is_large(index / _WHILE_LEARNING if moved else index, bins, self._before.rows, rows):
                drift.large.append(name)
                drift.warnings.append(
                    f"The scores have drifted far from training (PSI {index:.2f}). Check them before they are used."
                    if name == SCORE
                    else f"The numbers from {name} have drifted far from training (PSI {index:.2f}). Either these "
                    f"people differ from those of training, or its data has changed, which its own report shows."
                )
        drift.unchecked += [name for name in (SCORE, *self._context.terms.partners) if name not in drift.indices]
