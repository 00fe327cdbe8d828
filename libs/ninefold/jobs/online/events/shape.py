"""Infers a stream's columns from its first events, which are read as a file of JSON Lines would be."""

import asyncio
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import orjson
import pyarrow as pa
from pydantic import BaseModel

from ninefold.errors import InputError
from ninefold.jobs.online.section import Online
from ninefold.spec.table import Kind, Source
from ninefold.spec.training import TaskName
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import ModelHalf
from ninefold.stage.stream import StreamCursor, StreamPiece
from ninefold.tables.cells import cell_text
from ninefold.tables.columns import check_options, feature_columns, listing, require
from ninefold.tables.features import kind_of
from ninefold.tables.labels import label_text
from ninefold.tables.messages import MessageKeys, Values, parse
from ninefold.tables.origin import Origin, counted
from ninefold.tables.reader import Reader
from ninefold.tables.survey import ColumnType, Survey
from ninefold.tables.targets import Target

FIRST_EVENTS = 1000
_MOST_FIRST_MESSAGES = 100_000


class FirstEvents:
    def __init__(self, source: Source, also: list[str]) -> None:
        """`also` names columns beyond those of the options."""
        self.source = source
        self.events: list[Values] = []
        self.labels: list[Values] = []
        """The label's columns of each message that has a label."""
        self.messages = self.not_json = 0
        self._featured = self._timed = False
        self._keys = MessageKeys([*also, *source.options.columns()])

    def add(self, messages: list[bytes]) -> None:
        options = self.source.options
        parts = {*options.id_columns, *options.label_columns, options.event, options.time, options.weight}
        self.messages += len(messages)
        for message in messages:
            if (parsed := parse(message)) is None:
                self.not_json += 1
                continue
            values = self._keys.spelled(parsed)
            given = {name for name, value in values.items() if value not in (None, "")}
            if labelled := not given.isdisjoint(options.label_columns):
                self.labels.append({name: values.get(name) for name in options.label_columns})
            self._timed |= options.time in given
            self._featured |= not given <= parts
            bare = given <= parts and (self._featured or given.isdisjoint(options.id_columns))
            is_label = labelled and options.event in given and (bare or (self._timed and options.time not in given))
            if not is_label and len(self.events) < FIRST_EVENTS:
                self.events.append(values)

    @contextlib.contextmanager
    def as_file(self) -> Iterator[Source]:
        """Writes the events to a private temporary file. A label that has yet to come is an empty column."""
        labels = dict.fromkeys(self.source.options.label_columns)
        with tempfile.TemporaryDirectory(prefix="ninefold-") as folder:
            path = Path(folder, self.source.name.replace("/", " ").strip(".") or "the stream")
            path.write_bytes(b"".join(orjson.dumps(labels | values) + b"\n" for values in self.events))
            options = self.source.options.model_copy(update={"format": "jsonl", "encoding": "utf-8"})
            yield Source(name=self.source.name, path=str(path), options=options)

    def require_json(self) -> None:
        if self.not_json and self.not_json == self.messages:
            raise InputError(
                f"None of the first {self.messages:,} messages of {self.source.path} is a JSON object. "
                'Each message should be one event, as in {"COLUMN": "VALUE"}.'
            )


class StreamShape(BaseModel):
    kinds: dict[str, Kind]
    types: dict[str, ColumnType]
    classes: list[str] = []
    widths: dict[str, int] = {}
    """The width of each column of vectors."""
    warnings: list[str] = []

    @classmethod
    def of(
        cls,
        sample: FirstEvents,
        task: TaskName,
        origin: Origin,
        model: ModelHalf | None,
        classes: list[str] | None,
        *,
        lenient: bool = False,
    ) -> Self:
        """Raises InputError if the events do not have what the options, or the model to start from, need."""
        options, given = sample.source.options, sample.source.options.types or {}
        with sample.as_file() as source:
            survey = Survey(reader := Reader(source, origin.party))
            for batch in reader.batches():
                survey.add(batch)
        columns, types = reader.columns, survey.types()
        if model:  # one event is enough then, and it need not have every key
            require(columns, [str(options.time)], origin, f"Set {origin.key('time')}.")
            kinds, known = model.features, model.rows.types if model.rows else {}
            types |= {name: ColumnType(**known.get(name, {"name": "text"})) for name in kinds}
        else:
            check_options(columns, options, origin)
            kinds = {name: given.get(name) or kind_of(types[name]) for name in feature_columns(columns, options)}
        for name in [*kinds, str(options.time)]:
            if types[name].doubt and kinds.get(name) != "category":
                raise InputError(str(types[name].doubt))
        remarks = [types[name].remark for name in kinds if name not in given and not model]
        shape = cls(kinds=kinds, types=types, classes=classes or [], warnings=list(filter(None, remarks)))
        if task == "multiclass" and not classes:
            name = str(options.label)
            cells = pa.array([cell_text(values[name]) for values in sample.labels], pa.string())
            spellings = set(label_text(cells, name, options, origin).drop_null().to_pylist())
            target = Target.of(task, {name: spellings}, options, origin, lenient=lenient)
            shape.classes, shape.warnings = target.classes, [*target.warnings(origin), *shape.warnings]
        return shape

    def require_features(self, origin: Origin) -> None:
        if not self.kinds:
            raise InputError(f"{origin.file} has no feature to learn from. {listing(list(self.types))} Add a column.")


async def gather(
    context: StageContext, cursor: StreamCursor, origin: Origin, *, hides_labels: bool
) -> tuple[FirstEvents, list[StreamPiece]]:
    """Reads a stream's first messages, whose labels scale the amounts and give the classes.

    A model to start from has both already. With `hides_labels`, a stream whose labels are rare starts from the few that
    its first messages hold.
    """
    assert context.stream is not None
    assert context.terms.section(Online) is not None
    model, pieces, told = context.stored_model, list[StreamPiece](), False
    sample, events = FirstEvents(context.source, list(model.features) if model else []), 1 if model else FIRST_EVENTS
    labels = FIRST_EVENTS if context.terms.require(Online).task in ("regression", "multiclass") and not model else 0
    needed = counted(events, "event") + f" and {counted(labels, 'label')}" * bool(labels)
    while len(sample.events) < events or len(sample.labels) < labels:
        if sample.messages >= FIRST_EVENTS:
            sample.require_json()
        if sample.messages >= _MOST_FIRST_MESSAGES:
            if hides_labels and len(sample.events) >= events:
                break
            raise InputError(
                f"The first {sample.messages:,} messages of {origin.file} hold too few events or labels to start "
                f"from. Check {origin.key('time')} and {origin.key('label')}."
            )
        if piece := await context.stream.read(cursor, timing=False):
            sample.add(piece.messages)
            pieces.append(piece)
            cursor = piece.after
            continue
        if not told:
            context.log(f"Waiting for {needed}, which show what the stream's columns hold.")
            told = True
        context.observer.report({"online": {"messages": sample.messages, "waits_for": needed}})
        await asyncio.sleep(0.1)
    return sample, pieces
