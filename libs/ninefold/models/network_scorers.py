"""Scorers for models that are neural networks. A subclass says only how the network's outputs become columns."""

import dataclasses
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.models.file import Model
from ninefold.models.predictor import BatchScorer, LiveScorer, ScoredSpan
from ninefold.models.request_rows import RequestRows
from ninefold.nn import encoded_rows, scoring
from ninefold.nn.columns import MISSING, Vocabulary
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.network import LeadNetwork
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tables.values.text import Column

SPAN_ROWS = 64 * encoded_rows.CHUNK_ROWS
_SPAN_OUTPUTS = 1 << 23

SpanReader = Callable[[Tensor, int], ScoredSpan]
"""Takes the outputs of a span of rows, and the row index at which the span starts."""


class NetworkBatchScorer(BatchScorer):
    def __init__(self, model: Model) -> None:
        self._model = model

    @abstractmethod
    def span_reader(self, network: LeadNetwork) -> SpanReader: ...

    async def score(
        self, part: str, rows: SnapshotFile, cuts: Sequence[scoring.CutLayer], start: int, stop: int
    ) -> AsyncIterator[ScoredSpan]:
        network = self._model.lead_network(part)
        network.watcher = self.watcher
        read_span, held = self.span_reader(network), []
        async for _, outputs in scoring.score(cuts, network, chunks(rows, self._model.encoders[part], start, stop)):
            held.append(outputs.cpu())
            if sum(map(len, held)) >= min(SPAN_ROWS, _SPAN_OUTPUTS // outputs.shape[1], stop - start):
                span, held = read_span(torch.cat(held), start), []
                start += span.length
                yield span


class NetworkLiveScorer(LiveScorer):
    def __init__(self, model: Model) -> None:
        self._encoders = {part: for_few_rows(encoder) for part, encoder in model.encoders.items()}
        self._networks = {part: model.lead_network(part) for part in model.encoders}

    @abstractmethod
    def results(self, part: str, outputs: Tensor, request: RequestRows, rows: list[int]) -> dict[str, list[Any]]:
        """Turns the outputs for these rows of the request into the JSON values of each result column."""

    def encode(self, part: str, features: dict[str, Column], count: int) -> Records:
        return self._encoders[part].encode(features.__getitem__, count)

    def score(
        self, part: str, encoded: Records, cuts: Sequence[NDArray[np.float32]], request: RequestRows, rows: list[int]
    ) -> dict[str, list[Any]]:
        records = encoded_rows.take(encoded, np.array(rows))
        outputs = self._networks[part].outputs(records, list(map(torch.from_numpy, cuts)))
        return self.results(part, outputs, request, rows)


def chunks(snapshot: SnapshotFile, encoder: Encoder, start: int, stop: int) -> Iterator[Records]:
    """The lead and its partners must divide the rows into the same chunks."""
    return encoded_rows.encode(snapshot, encoder, start, stop, min(encoded_rows.CHUNK_ROWS, SPAN_ROWS))


def for_few_rows(encoder: Encoder) -> Encoder:
    """Returns an encoder that gives the same records, and is faster on the few rows of a request."""
    vocabularies: dict[str, Vocabulary] = {}
    for name, known in encoder.vocabularies.items():
        vocabularies[name] = _IndexedVocabulary(known.values, known.shared)
        vocabularies[name].codes(pa.array([None], pa.string()))  # builds the index before the first request
    return dataclasses.replace(encoder, vocabularies=vocabularies)


@dataclasses.dataclass(frozen=True)
class _IndexedVocabulary(Vocabulary):
    """Keeps its values in a dictionary, since Arrow would hash them all again for every request."""

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: MISSING} | {value: code for code, value in enumerate(self.values.to_pylist(), 1 + self.shared)}

    def codes(self, column: pa.Array) -> NDArray[np.int32]:
        codes = np.array([self._codes.get(value, 1) for value in column.to_pylist()], np.int32)
        if self.shared > 1 and (rare := codes == 1).any():
            codes[rare] = Vocabulary(self.values[:0], self.shared).codes(column.filter(rare))
        return codes
