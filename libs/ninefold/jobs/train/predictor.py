"""The predictors of the models that [train] makes."""

from typing import Any

import torch
from torch import Tensor

from ninefold.jobs.train.recall_predictor import RecallPredictor
from ninefold.models.file import Model
from ninefold.models.lookup import Lookup
from ninefold.models.network_scorers import NetworkBatchScorer, NetworkLiveScorer, SpanReader
from ninefold.models.predictor import BatchScorer, Columns, LiveScorer, Predictor, ScoredSpan
from ninefold.models.request_rows import RequestRows
from ninefold.nn.network import LeadNetwork
from ninefold.spec.table import Kind
from ninefold.tables.snapshot import SnapshotFile


def predictor(model: Model) -> Predictor:
    return RecallPredictor(model) if model.design.settings.task == "recall" else SupervisedPredictor(model)


class SupervisedPredictor(Predictor):
    """Gives each row the scores of the model's objective: probabilities, or an amount."""

    def batch(self, snapshot: SnapshotFile, top: int | None) -> BatchScorer:
        return _SupervisedBatchScorer(self.model)

    def live(self, kinds: dict[str, Kind], tables: list[Lookup], inherited: list[Lookup]) -> LiveScorer:
        return _SupervisedLiveScorer(self.model)


class _SupervisedBatchScorer(NetworkBatchScorer):
    @property
    def columns(self) -> Columns:
        objective = self._model.objective
        return objective.scores(torch.zeros(0, objective.outputs))

    def span_reader(self, network: LeadNetwork) -> SpanReader:
        return lambda outputs, start: ScoredSpan(len(outputs), self._model.objective.scores(outputs))


class _SupervisedLiveScorer(NetworkLiveScorer):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._objective = model.objective

    def results(self, part: str, outputs: Tensor, request: RequestRows, rows: list[int]) -> dict[str, list[Any]]:
        return {name: column.tolist() for name, column in self._objective.scores(outputs).items()}
