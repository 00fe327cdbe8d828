"""Reads the user's table, once, into chunks in storage. Large files are cut into spans, each a subtask of its own."""

import contextlib
import functools
import hashlib
import secrets
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from ninefold.errors import InputError
from ninefold.jobs.graph.section import TYPE
from ninefold.jobs.match import spill
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.requirements import InputRequirements
from ninefold.jobs.match.spill import Extent
from ninefold.jobs.policy.actions import MOST_ACTIONS, Catalogue, allowed_in, names_in
from ninefold.jobs.policy.section import Policy
from ninefold.spec.duration import seconds_in
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import CAPS
from ninefold.stage.context import StageContext
from ninefold.stage.subtask_scheduler import SubtaskScheduler
from ninefold.stage.subtasks import Progress, Subtask
from ninefold.tables import labels
from ninefold.tables.columns import feature_columns
from ninefold.tables.decision_log import source as decided
from ninefold.tables.features import kind_of
from ninefold.tables.files import changed, fingerprint_of
from ninefold.tables.origin import counted
from ninefold.tables.reader import Piece
from ninefold.tables.survey import Survey, Tally
from ninefold.tables.targets import Target, nothing_to_learn
from ninefold.tables.values.text import Column, decoded

FORMAT = 2
"""Of a match's working files. A release with another one starts an unfinished match again."""
LOT_BYTES = 16 << 20

_opened: dict[str, InputRequirements] = {}
"""This worker's table, by its folder, since opening one can take long."""


class ReadChunks(BaseModel):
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


class Read(Subtask[ReadChunks], stored_as="Read"):
    folder: str
    fingerprint: str
    pieces: list[Piece]

    async def do(self, context: StageContext) -> ReadChunks:
        requirements = _open(context, self.folder, self.fingerprint)
        try:
            return self._read(context, requirements)
        except InputError:
            if self.pieces[0].span is None:
                raise
            return ReadChunks(sound=False)

    def _read(self, context: StageContext, requirements: InputRequirements) -> ReadChunks:
        reader, spellings = requirements.reader, {name: set[str]() for name in requirements.labels}
        survey, chunks, taken, allowed = Survey(reader), [], set[str](), set[str]()
        action = reader.options.action if requirements.decides and requirements.trains else None
        limits = None if action is None else reader.options.allowed
        held = [_plain(pa.record_batch([pa.nulls(0, kind) for kind in reader.schema.types], schema=reader.schema))]
        with spill.writer(context.storage, self.name) as file:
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
        return ReadChunks(
            chunks=chunks,
            tallies=survey.tallies,
            spellings=spellings,
            actions=taken,
            allowed=allowed,
            not_data=reader.not_data,
            warnings=reader.warnings_by_subject,
        )


async def read_table(context: StageContext, scheduler: SubtaskScheduler, progress: Progress) -> TableLayout:
    """Or finds that an earlier attempt has."""
    fingerprint, options = fingerprint_of(context.source), context.source.options.model_dump_json(exclude=set(CAPS))
    digest = hashlib.sha256(
        repr((FORMAT, context.party, context.source.path, options, fingerprint)).encode()
    ).hexdigest()
    folder = f"{context.folders.checkpoints(context.stage.name)}/{digest[:16]}"
    if (layout := TableLayout.find(context.storage, folder)) is None:
        _opened.clear()
        if copy := _copy_of_log(context, folder):
            window = seconds_in(context.terms.require(Policy).window if context.terms.section(Policy) else None)
            if line := decided.copy(context.storage, context.source, copy, window):
                context.log(line)
        requirements = _open(context, folder, fingerprint)
        read = functools.partial(Read, folder=folder, fingerprint=fingerprint)
        whole: set[int] = set()
        while True:
            lots = requirements.reader.divide(LOT_BYTES, whole)
            names = (
                f"{folder}/read/{lot[0].file}-{lot[-1].file}-{lot[0].span[0] if lot[0].span else ''}" for lot in lots
            )
            found = await scheduler.alone(
                [read(name=name, pieces=lot) for name, lot in zip(names, lots, strict=True)], progress
            )
            if not (unsound := {lot[0].file for lot, one in zip(lots, found, strict=True) if not one.sound}):
                break
            whole |= unsound
        if fingerprint_of(context.source) != fingerprint:  # a subtask looks only at its own files
            raise changed(context.source.path)
        layout = _conclude(folder, requirements, found)
        layout.save(context.storage)
        _opened.clear()
    if layout.kinds:
        counts = Counter(layout.kinds.values()).most_common()
        context.log(f"Features, by kind: {', '.join(f'{kind} {count:,}' for kind, count in counts)}.")
    context.log(f"Read {counted(layout.rows, 'row')} of {layout.origin.file}.")
    return layout


def _open(context: StageContext, folder: str, fingerprint: str) -> InputRequirements:
    requirements = _opened[folder] = _opened.get(folder) or InputRequirements.of(context, _copy_of_log(context, folder))
    if requirements.reader.fingerprint != fingerprint:
        raise changed(context.source.path)
    return requirements


def _copy_of_log(context: StageContext, folder: str) -> str | None:
    return None if deciding_model(context.source.path) is None else f"{folder}/decisions.parquet"


def _distinct(text: Column, most: int) -> list[str]:
    """One more than `most` is enough to show that there are too many."""
    values: list[str] = pc.unique(text).drop_null()[: most + 1].to_pylist()
    return values


def _plain(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Every slice of a column would otherwise be stored with its whole dictionary."""
    return pa.RecordBatch.from_arrays([decoded(column) for column in batch.columns], batch.schema.names)


def _conclude(folder: str, requirements: InputRequirements, lots: list[ReadChunks]) -> TableLayout:
    reader, options, origin = requirements.reader, requirements.options, requirements.origin
    survey = Survey(reader)
    for lot in lots:
        survey.merge(lot.tallies, sum(chunk.rows for chunk in lot.chunks))
    if requirements.trains and not survey.rows:
        raise InputError(f"{origin.file} is empty below its header, so there is nothing to train on.")

    target, types, kinds, given = None, survey.types(), requirements.model_features or {}, options.types or {}
    of_target: list[str] = []
    if requirements.labels or (requirements.recalls and requirements.trains):
        with contextlib.suppress(*() if requirements.trains else [InputError]):  # a match asks nothing of a label
            spellings = {name: set[str]().union(*(lot.spellings[name] for lot in lots)) for name in requirements.labels}
            for found in spellings.values() if requirements.silence_is_no and not requirements.lenient else ():
                found.update(["0"] * (len(set(map(labels.class_name, found))) == 1))
            target = Target.of(requirements.task, spellings, options, origin, lenient=requirements.lenient)
            of_target = target.warnings(origin, silence_is_no=requirements.silence_is_no)
    if requirements.decides and requirements.trains:
        taken = set[str]().union(*(lot.actions for lot in lots))
        catalogue, of_target = Catalogue.of(
            taken, options, origin, requirements.actions, requirements.earlier_actions, lenient=requirements.lenient
        )
        if len(catalogue.names) == 1:
            of_target.append(nothing_to_learn(f"{origin.column(str(options.action))}, the action, has one value"))
        of_target += catalogue.lacking(set[str]().union(*(lot.allowed for lot in lots)), origin)
        target = Target(task="policy", classes=catalogue.names, catalogue=catalogue)
    if (
        requirements.trains
        and requirements.model_features is None
        and not (requirements.leads and requirements.negatives)
    ):
        kinds = {name: given.get(name) or kind_of(types[name]) for name in feature_columns(reader.columns, options)}
    if requirements.graph and TYPE in feature_columns(reader.columns, options.model_copy(update={"features": None})):
        kinds[TYPE] = "category"
    remarks = [types[name].remark for name in kinds if name not in given and kinds[name] == kind_of(types[name])]
    warnings = {subject: text for lot in lots[::-1] for subject, text in lot.warnings.items()}
    return TableLayout(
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
        id_kinds=requirements.id_kinds(),
        kinds=kinds,
        trains=requirements.trains,
        scores=requirements.scores,
        windowed=requirements.windowed,
        negatives=requirements.negatives,
        by_time=requirements.by_time,
        recalls=requirements.recalls,
        randomises=requirements.randomises,
        hides_labels=requirements.hides_labels,
        lenient=requirements.lenient,
        replays=requirements.replays,
        nodes=requirements.graph is not None,
        decides=requirements.decides,
        target=target,
    )
