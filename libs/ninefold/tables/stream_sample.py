"""A stream as a data set: the options that it needs, and its first events, which can be read like a file."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import orjson

from ninefold import owner_only
from ninefold.errors import InputError
from ninefold.spec.table import Source, TableOptions
from ninefold.tables.columns import check_options
from ninefold.tables.messages import MessageKeys, Values, parse
from ninefold.tables.origin import Origin

FIRST_EVENTS = 1000


def check_stream_options(options: TableOptions, origin: Origin) -> None:
    for key in "time", "label":
        if getattr(options, key) is None:
            raise InputError(f"A stream needs {origin.key(key)}, the key that holds each event's {key}. Set it.")
    check_options(options.columns(), options, origin)


class StreamSample:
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
            owner_only.write(path, b"".join(orjson.dumps(labels | values) + b"\n" for values in self.events))
            options = self.source.options.model_copy(update={"format": "jsonl", "encoding": "utf-8"})
            yield Source(name=self.source.name, path=str(path), options=options)

    def require_json(self) -> None:
        if self.not_json and self.not_json == self.messages:
            raise InputError(
                f"None of the first {self.messages:,} messages of {self.source.path} is a JSON object. "
                'Each message should be one event, as in {"COLUMN": "VALUE"}.'
            )
