"""Reads the user's table, once, into chunks in storage. Large files are cut into spans, each a chore of its own."""

import contextlib
import functools
import hashlib
import secrets
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from ninefold.decided import source as decided
from ninefold.errors import InputError
from ninefold.spec.graph import TYPE
from ninefold.spec.job import seconds_in
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import CAPS
from ninefold.tables import labels
from ninefold.tables.actions import MOST_ACTIONS, Catalogue, allowed_in, names_in
from ninefold.tables.columns import feature_columns
from ninefold.tables.features import kind_of
from ninefold.tables.files import changed, fingerprint_of
from ninefold.tables.origin import counted
from ninefold.tables.reader import Piece
from ninefold.tables.survey import Survey, Tally
from ninefold.tables.targets import Target, nothing_to_learn
from ninefold.tables.values.text import Column, decoded
from ninefold.work.chores import Chore, Progress
from ninefold.work.crew import Crew
from ninefold.work.step import Step
from ninefold_matcher import spill
from ninefold_matcher.demands import Demands
from ninefold_matcher.layout import Layout
from ninefold_matcher.spill import Extent

FORMAT = 2
"""Of a match's working files. A release with another one starts an unfinished match again."""
LOT_BYTES = 16 << 20

_opened: dict[str, Demands] = {}
"""This worker's table, by its folder, since opening one can take long."""


class Lot(BaseModel):
    sound: bool = True
    """False for a span that could not be read by itself."""
    chunks: list[Extent] = []
    tallies: list[Tally] = []
    spellings: dict[str, set[str]] = {}
    """Of each of the label's columns, as far as there are few."""
    actions: set[str] = set()
    allowed: set[str] = set()
    not_data: int = 0
    warnings: dict[str, str] = {}


class Read(Chore[Lot]):
    folder: str
    fingerprint: str
    pieces: list[Piece]

    async def do(self, step: Step) -> Lot:
        demands = _open(step, self.folder, self.fingerprint)
        try:
            return self._read(step, demands)
        except InputError:
            if self.pieces[0].span is None:
                raise
            return Lot(sound=False)

    def _read(self, step: Step, demands: Demands) -> Lot:
        reader, spellings = demands.reader, {name: set[str]() for name in demands.labels}
        survey, chunks, taken, allowed = Survey(reader), [], set[str](), set[str]()
        action = reader.options.action if demands.decides and demands.trains else None
        limits = None if action is None else reader.options.allowed
        held = [_plain(pa.record_batch([pa.nulls(0, kind) for kind in reader.schema.types], schema=reader.schema))]
        with spill.writer(step.storage, self.name) as file:
            for batch in reader.batches(self.pieces):
                survey.add(batch)
                for name, found in spellings.items():
                    if len(found) <= labels.MOST_CLASSES:
                        text = labels.label_text(batch.column(name), name, reader.options, reader.origin)
                        found.update(_distinct(text, labels.MOST_CLASSES))
                if action is not None and len(taken) <= MOST_ACTIONS:
                    text = names_in(batch.column(action), action, reader.origin)
                    taken.update(_distinct(text, MOST_ACTIONS))
                if limits is not None and len(allowed) <= 2 * MOST_ACTIONS:
                    text = pc.list_flatten(allowed_in(batch.column(limits), limits, reader.origin))
                    allowed.update(_distinct(text, 2 * MOST_ACTIONS))
                held.append(_plain(batch))
                if spill.chunks_in(sum(map(len, held)), sum(one.nbytes for one in held)) >= 1:
                    chunks.append(file.add(pa.Table.from_batches(held)))
                    del held[1:]
            if len(held) > 1 or not chunks:
                chunks.append(file.add(pa.Table.from_batches(held)))
        return Lot(
            chunks=chunks,
            tallies=survey.tallies,
            spellings=spellings,
            actions=taken,
            allowed=allowed,
            not_data=reader.not_data,
            warnings=reader.warnings_by_subject,
        )


async def read_table(step: Step, crew: Crew, progress: Progress) -> Layout:
    """Or finds that an earlier attempt has."""
    fingerprint, options = fingerprint_of(step.source), step.source.options.model_dump_json(exclude=set(CAPS))
    digest = hashlib.sha256(repr((FORMAT, step.party, step.source.path, options, fingerprint)).encode()).hexdigest()
    folder = f"{step.folders.checkpoints(step.stage.name)}/{digest[:16]}"
    if (layout := Layout.find(step.storage, folder)) is None:
        _opened.clear()
        if copy := _copy_of_log(step, folder):
            window = seconds_in(step.terms.policy.window if step.terms.policy else None)
            if line := decided.copy(step.storage, step.source, copy, window):
                step.log(line)
        demands = _open(step, folder, fingerprint)
        read = functools.partial(Read, folder=folder, fingerprint=fingerprint)
        whole: set[int] = set()
        while True:
            lots = demands.reader.divide(LOT_BYTES, whole)
            names = (
                f"{folder}/read/{lot[0].file}-{lot[-1].file}-{lot[0].span[0] if lot[0].span else ''}" for lot in lots
            )
            found = await crew.alone(
                [read(name=name, pieces=lot) for name, lot in zip(names, lots, strict=True)], progress
            )
            if not (unsound := {lot[0].file for lot, one in zip(lots, found, strict=True) if not one.sound}):
                break
            whole |= unsound
        if fingerprint_of(step.source) != fingerprint:  # a chore looks only at its own files
            raise changed(step.source.path)
        layout = _conclude(folder, demands, found)
        layout.save(step.storage)
        _opened.clear()
    if layout.kinds:
        counts = Counter(layout.kinds.values()).most_common()
        step.log(f"Features, by kind: {', '.join(f'{kind} {count:,}' for kind, count in counts)}.")
    step.log(f"Read {counted(layout.rows, 'row')} of {layout.origin.file}.")
    return layout


def _open(step: Step, folder: str, fingerprint: str) -> Demands:
    demands = _opened[folder] = _opened.get(folder) or Demands.of(step, _copy_of_log(step, folder))
    if demands.reader.fingerprint != fingerprint:
        raise changed(step.source.path)
    return demands


def _copy_of_log(step: Step, folder: str) -> str | None:
    return None if deciding_model(step.source.path) is None else f"{folder}/decisions.parquet"


def _distinct(text: Column, most: int) -> list[str]:
    """One more than `most` is enough to show that there are too many."""
    values: list[str] = pc.unique(text).drop_null()[: most + 1].to_pylist()
    return values


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Every slice of a column would otherwise be stored with its whole dictionary."""
    return pa.RecordBatch.from_arrays([decoded(column) for column in batch.columns], batch.schema.names)


def _conclude(folder: str, demands: Demands, lots: list[Lot]) -> Layout:
    reader, options, origin = demands.reader, demands.options, demands.origin
    survey = Survey(reader)
    for lot in lots:
        survey.merge(lot.tallies, sum(chunk.rows for chunk in lot.chunks))
    if demands.trains and not survey.rows:
        raise InputError(f"{origin.file} is empty below its header, so there is nothing to train on.")

    target, types, kinds, given = None, survey.types(), demands.model_features or {}, options.types or {}
    of_target: list[str] = []
    if demands.labels or (demands.recalls and demands.trains):
        with contextlib.suppress(*() if demands.trains else [InputError]):  # a match asks nothing of a label
            spellings = {name: set[str]().union(*(lot.spellings[name] for lot in lots)) for name in demands.labels}
            for found in spellings.values() if demands.silence_is_no and not demands.lenient else ():
                found.update(["0"] * (len(set(map(labels.class_name, found))) == 1))
            target = Target.of(demands.task, spellings, options, origin, lenient=demands.lenient)
            of_target = target.warnings(origin, silence_is_no=demands.silence_is_no)
    if demands.decides and demands.trains:
        taken = set[str]().union(*(lot.actions for lot in lots))
        catalogue, of_target = Catalogue.of(
            taken, options, origin, demands.actions, demands.earlier_actions, lenient=demands.lenient
        )
        if len(catalogue.names) == 1:
            of_target.append(nothing_to_learn(f"{origin.column(str(options.action))}, the action, has one value"))
        of_target += catalogue.lacking(set[str]().union(*(lot.allowed for lot in lots)), origin)
        target = Target(task="policy", classes=catalogue.names, catalogue=catalogue)
    if demands.trains and demands.model_features is None and not (demands.leads and demands.negatives):
        kinds = {name: given.get(name) or kind_of(types[name]) for name in feature_columns(reader.columns, options)}
    if demands.graph and TYPE in feature_columns(reader.columns, options.model_copy(update={"features": None})):
        kinds[TYPE] = "category"
    remarks = [types[name].remark for name in kinds if name not in given and kinds[name] == kind_of(types[name])]
    warnings = {subject: text for lot in lots[::-1] for subject, text in lot.warnings.items()}
    return Layout(
        folder=folder,
        identity=secrets.token_hex(16),
        secret=secrets.token_hex(32),
        options=options,
        origin=origin,
        types=types,
        typed=reader.typed,
        dictionaries=[field.name for field in reader.schema if pa.types.is_dictionary(field.type)],
        chunks=[chunk for lot in lots for chunk in lot.chunks],
        not_data=sum(lot.not_data for lot in lots),
        warnings=[*of_target, *warnings.values(), *filter(None, remarks)],
        id_kinds=demands.id_kinds(),
        kinds=kinds,
        trains=demands.trains,
        scores=demands.scores,
        windowed=demands.windowed,
        negatives=demands.negatives,
        by_time=demands.by_time,
        recalls=demands.recalls,
        randomises=demands.randomises,
        hides_labels=demands.hides_labels,
        lenient=demands.lenient,
        replays=demands.replays,
        nodes=demands.graph is not None,
        decides=demands.decides,
        target=target,
    )
