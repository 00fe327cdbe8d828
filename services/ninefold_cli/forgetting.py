"""Removes people from what this party's jobs have stored. Its own tables and its partners' copies are not touched."""

import contextlib
import itertools
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.errors import InputError
from ninefold.party.party import Party
from ninefold.party.records import DataSet, Timestamp
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import TableOptions
from ninefold.stage.folders import JobFolders
from ninefold.storage.base import Storage
from ninefold.tables import forgetting
from ninefold.tables.decision_log import journal
from ninefold.tables.decision_log.entries import Decision, LogEntry
from ninefold.tables.hashing import Hashes
from ninefold.tables.ids import id_text
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import SnapshotFile, key_path
from ninefold_coordinator.job import Job
from ninefold_coordinator.lifecycle import decisions
from ninefold_coordinator.lifecycle.repository import JobRepository
from ninefold_coordinator.models import Models


@dataclass
class Forgotten:
    results: list[dict[str, Any]] = field(default_factory=list)
    cancelled: list[str] = field(default_factory=list)
    """Failed jobs, whose working files held someone."""
    unfinished: list[str] = field(default_factory=list)
    """Jobs that have read a table, and may yet store someone."""
    models: list[dict[str, Any]] = field(default_factory=list)


async def forget(party: Party, typed: list[str], names: list[str]) -> Forgotten:
    """Forgets people in the data sets of these names, or in all if there is no name. It is safe to repeat."""
    repository, storage, done = JobRepository(party), party.storage, Forgotten()
    data_sets, jobs = await party.data_sets.all(), await repository.jobs.all()
    for name in set(names) - set(data_sets) - {name for job in jobs.values() for name in job.fingerprints}:
        raise InputError(f'There is no data set "{name}". `ninefold data list` shows those that there are.')
    options = [one.options for one in data_sets.values()]
    options += [one.ids for job in jobs.values() for one in job.outcomes if one.ids]
    people = forgetting.as_typed(typed, (one.region for one in options))
    for scope in names or (None,):
        forgetting.add_forgotten(storage, scope, people)
    await party.forgettings.put("latest", Timestamp(time=time.time()))

    def concerns(job: Job, *, to_score: bool) -> bool:
        return not names or job.terms.data(party.name, to_score=to_score) in names

    for job in sorted((await repository.jobs.all()).values(), key=lambda job: job.created):
        for stage, outcome in zip(job.plan, job.outcomes, strict=False):
            to_score = stage.to_score or stage.predicts
            for name, path in outcome.results.items() if concerns(job, to_score=to_score) else ():
                if rows := _blank(storage, path, people, _id_options(job, data_sets, to_score=to_score)):
                    done.results.append({"job": job.id, "name": name, "rows": rows})
        if concerns(job, to_score=False) or concerns(job, to_score=True):
            await _drop_working_files(party, job, people, data_sets, done)

    logs = {deciding_model(data_sets[name].path) for name in names if name in data_sets}
    versions = await Models(party).versions()
    logs |= {name for name, version in versions if any(rows.data_set in names for rows in version.kept)}
    for folder in [journal.folder_of(model) for model in logs if model] if names else [journal.FOLDER]:
        journal.rewrite(storage, folder, lambda entry: _without(people, entry))
    at_work = tuple(f"jobs/{job.id}/" for job in jobs.values() if not job.own.ended)
    for path, served in {rows.path: rows for _, version in versions for rows in version.kept}.items():
        if (not names or served.data_set in names) and not path.startswith(at_work):
            _blank_snapshot(storage, path, people, served.ids)
    for name, version in versions:
        inherits = version.half.settings is None or version.half.settings.warm_start
        if inherits or version.job not in jobs or concerns(jobs[version.job], to_score=False):
            listed = forgetting.load(storage, version.half.people) if version.half.people else ()
            if (certain := any(np.isin(some, people).any() for some in listed)) or not version.half.all_listed:
                done.models.append({"name": name, "version": version.version, "job": version.job, "certain": certain})
    await party.audit.add("forgot", ids=len(typed), data_sets=names, **vars(done))
    return done


async def _drop_working_files(
    party: Party, job: Job, people: Hashes, data_sets: dict[str, DataSet], done: Forgotten
) -> None:
    storage, folders = party.storage, JobFolders(job.id)
    if not job.own.ended:
        if storage.files(folders.roots[0]) or job.own.state == "running":
            done.unfinished.append(job.id)
        return
    served = await Models(party).kept_files()
    if job.own.state == "failed":
        matches = [(stage, job.earlier.get(stage.name)) for stage in job.plan if stage.service == "matcher"]
        snapshots = [
            (one.rows, stage.to_score) for stage, one in matches if one and one.rows and not stage.derives_folder
        ]
        remembers = job.leads and job.terms.endless  # its checkpoints hold events
        held = (_holds(storage, path, people, _id_options(job, data_sets, to_score=to)) for path, to in snapshots)
        if not (remembers or any(held)):  # Only a match's own files can then hold them, and it needs none.
            for stage, _ in matches:
                storage.clear(folders.checkpoints(stage.name))
            current = frozenset(path for one in job.outcomes for path in (one.rows, *one.results.values()) if path)
            current |= {key_path(path) for path, _ in snapshots}
            for stage, one in matches:
                if one and one.rows and stage.derives_folder:
                    current |= set(storage.files(one.rows.rpartition("/")[0]))
            for folder in ("work", "results"):
                storage.clear(f"{folders.roots[0]}/{folder}", current | served)
            return
        try:
            await JobRepository(party).amend(job.id, lambda job: decisions.cancel(job, time.time()))
        except decisions.TooLate:
            done.unfinished.append(job.id)
            return
        done.cancelled.append(job.id)
    for root in folders.roots:
        storage.clear(root, job.kept_files() | served)


def _without(people: Hashes, entry: LogEntry) -> LogEntry:
    """Removes these people's decisions from a log's entry. Their rewards stay, and no longer name anything."""
    if not (made := entry.get("decisions")):
        return entry
    options = TableOptions(id=dict.fromkeys(entry["about"]["id_kinds"], "id"), **entry["about"]["options"])
    given = pa.chunked_array([[Decision(*one).id for one in made]], pa.string())
    theirs = forgetting.rows_of(people, {"id": id_text(given, "id", Origin("the log"))}, options, len(made))
    return entry | {"decisions": list(itertools.compress(made, ~theirs))} if theirs.any() else entry


def _id_options(job: Job, data_sets: dict[str, DataSet], *, to_score: bool) -> TableOptions:
    """The options with which the job read its IDs. Earlier releases kept none, and then the registration stands in."""
    read = {stage.to_score: one.ids for stage, one in zip(job.plan, job.outcomes, strict=False) if one.ids}
    ids = read.get(to_score, read.get(not to_score))
    data_set = data_sets.get(job.terms.data(job.party, to_score=to_score))
    return ids or job.options.over(data_set.options if data_set else TableOptions())


def _holds(storage: Storage, path: str, people: Hashes, options: TableOptions) -> bool:
    with contextlib.suppress(FileNotFoundError), SnapshotFile.open(storage, path) as snapshot:
        for _, table in snapshot.tables(list(snapshot.id_names), 0, snapshot.rows):
            ids = {name: table[column] for column, name in snapshot.id_names.items()}
            if forgetting.rows_of(people, ids, options, len(table)).any():
                return True
    return False


def _blank(storage: Storage, path: str, people: Hashes, options: TableOptions) -> int:
    """Empties these people's rows, and counts them. The rows stay, since a row index means the same at every party."""
    with contextlib.suppress(FileNotFoundError), storage.open(path) as file:
        stored = pq.ParquetFile(file, pre_buffer=False)
        texts = {one.name for one in stored.schema_arrow if one.type == pa.string()}
        columns = {name: one for name in options.id_columns for one in (f"{name}_id", name) if one in texts}

        def theirs(batch: pa.RecordBatch) -> np.ndarray[Any, Any]:
            ids = {name: pa.chunked_array([batch[column]]) for name, column in columns.items()}
            return forgetting.rows_of(people, ids, options, len(batch))

        wanted = list(columns.values())
        if rows := sum(int(theirs(batch).sum()) for batch in stored.iter_batches(columns=wanted, use_threads=False)):
            with storage.create(path) as target, pq.ParquetWriter(target, stored.schema_arrow) as writer:
                for batch in stored.iter_batches(use_threads=False):
                    kept = batch.take(pa.array(np.arange(len(batch)), mask=theirs(batch)))
                    writer.write_batch(pa.record_batch(list(map(_without_unused, kept.columns)), schema=kept.schema))
        return rows
    return 0


def _blank_snapshot(storage: Storage, path: str, people: Hashes, options: TableOptions) -> None:
    """Empties these people's rows of all but their positions."""
    if not _holds(storage, path, people, options):
        return
    with (
        SnapshotFile.open(storage, path) as snapshot,
        storage.create(path) as target,
        pq.ParquetWriter(target, snapshot.schema) as writer,
    ):
        for _, table in snapshot.tables(snapshot.columns, 0, snapshot.rows):
            ids = {name: table[column] for column, name in snapshot.id_names.items()}
            theirs = forgetting.rows_of(people, ids, options, len(table))
            kept = table.take(pa.array(np.arange(len(table)), mask=theirs))
            own = {"people": kept["people"].fill_null(0), "positions": table["positions"]}
            writer.write_table(
                pa.table([own.get(name, kept[name]) for name in snapshot.columns], schema=snapshot.schema)
            )


def _without_unused(column: pa.Array) -> pa.Array:
    """Rebuilds a dictionary, which would otherwise keep a value that only an emptied row had."""
    if not pa.types.is_dictionary(column.type):
        return column
    return column.dictionary_decode().dictionary_encode().cast(column.type)
