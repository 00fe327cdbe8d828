"""All that `tests/pins` knows of the internals. When one of them moves, this file changes and the pins do not.

Every function takes and returns plain JSON values, which hold no Python name that is not stored or sent.
"""

import asyncio
import contextlib
import dataclasses
import datetime
import functools
import hashlib
import importlib
import json
import math
import pkgutil
from typing import get_args, get_type_hints
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from pydantic import BaseModel

import ninefold.jobs
import ninefold.v1
from ninefold.bus.base import Topic
from ninefold.jobs.job import JobFile, Terms
from ninefold.jobs.kind import Run
from ninefold.jobs.rules import Rules
from ninefold.party.accounts import Spender
from ninefold.party.budgets import Budgets
from ninefold.party.home import Home
from ninefold.party.party import join
from ninefold.party.serving_channel import ServingChannel
from ninefold.party.streams import EventLog
from ninefold.party.tokens import Tokens
from ninefold.party.topics import PartyTopics
from ninefold.spec.settings import Settings
from ninefold.spec.table import Source, TableOptions
from ninefold.stage.plan import WorkService
from ninefold.stage.subtasks import Subtask
from ninefold.store.table import Table
from ninefold.tables.decision_log.entries import Tickets
from ninefold_coordinator.consent.estimates import forecasts
from ninefold_coordinator.job import Job
from ninefold_coordinator.lifecycle.repository import JobRepository
from tests.support.steps import Rehearsal

JOB_ID = "0" * 16


# Terms, stages and rules


def _terms(job):
    """A job with `members` is stored terms, and any other is a job file."""
    return Terms.parse(job, "the terms") if "members" in job else JobFile.parse(job, "the job").terms()


def terms_of(job):
    terms = _terms(job)
    return {
        "canonical": terms.canonical().decode(),
        "digest": terms.digest(),
        "stages": [[stage.name, stage.service, stage.section, stage.to_score] for stage in terms.plan],
    }


def allows(rules, job, today, trained_by=None):
    """Whether standing rules allow a job. `trained_by` is the job that made the model with which it predicts."""
    model = None
    if trained_by:
        made = _terms(trained_by)
        model = made.train or made.training
    terms = _terms(job)
    return Rules.parse(rules, "the rules").breach(terms, terms.lead, datetime.date.fromisoformat(today), model) is None


def draws_of(job, folder):
    """What the lead's budget holds once the job is charged to it."""

    async def charge():
        async with join(_home(folder)) as party:
            options = TableOptions(**JobFile.parse(job, "the job").parties["shop"].given())
            terms = _terms(job)
            run = Run(JOB_ID, terms, options, {}, leads=True, stored_model=None)
            charges = [one for stage in terms.plan for one in terms.charges(stage, run)]
            await Budgets(party, Spender(JOB_ID), Source(name="rows", path="", options=options)).spend(
                ["paper"], charges
            )
            return {key: row.epsilons for key, row in (await party.spent.all()).items() if row.epsilons}

    return asyncio.run(charge())


def _job(terms, party, **fields):
    return Job(id=JOB_ID, party=party, terms=terms, submitter=terms.lead, created=0, **fields)


def _home(folder):
    (home := Home(folder / "home")).create(Settings(name="shop", listen="127.0.0.1:7400", address="127.0.0.1:7400"))
    return home


# Jobs that really run


class _Run(Rehearsal):
    """Data sets keep their names, since keys are derived from those, and the folder differs from run to run."""

    def __init__(self, folder, job, stored_models):
        super().__init__(folder, job, stored_models=stored_models, checkpoint_seconds=3600)
        self.folder, self.secret = folder, "of the pins"
        self.purposes = {party: set() for party in self.terms.parties}

    def context(self, party, stage, line=0):
        step = super().context(party, stage, line)

        def secret(purpose):
            self.purposes[party].add(purpose)
            return step.secret(purpose)

        return dataclasses.replace(step, source=self._located(step.source), secret=secret)

    def _located(self, source):
        edges = source.edges and self._located(source.edges)
        return source.model_copy(update={"path": str(self.folder / f"{source.name}.csv"), "edges": edges})

    async def to_the_end(self):
        for stage in self.terms.plan:
            await self.run(stage.name)

    def half(self, party):
        if halves := self.versions[party].halves:
            return halves[max(halves)]
        return next((outcome.model for outcome in self.outcomes[party].values() if outcome.model), None)

    def seen_at(self, party):
        outcomes, half, storage = self.outcomes[party], self.half(party), self.storage[party]
        results = {}
        for name, path in (item for outcome in outcomes.values() for item in outcome.results.items()):
            with storage.open(path) as file:
                results[name] = _columns(pq.ParquetFile(file).read())
        model_file = None
        if half:
            with storage.open(half.path) as file:
                tensors = safetensors.numpy.load(file.read())
            model_file = {"about": json.loads(tensors.pop("about").tobytes()), "tensors": sorted(tensors)}
        return {
            "report": _job(self.terms, party, outcomes=list(outcomes.values())).report(),
            "results": results,
            "outcomes": {stage: json.loads(outcome.model_dump_json()) for stage, outcome in outcomes.items()},
            "half": half and json.loads(half.model_dump_json()),
            "model_file": model_file,
            "purposes": sorted(self.purposes[party]),
            "subtasks": sorted({order.kind for owner, order in self.subtasks if owner == party}),
        }


def _columns(table):
    """Each column's mean if it holds floats, and otherwise None."""
    return {
        name: float(np.nanmean(column.to_numpy())) if pa.types.is_floating(column.type) else None
        for name, column in zip(table.column_names, table.columns, strict=True)
    }


def run(folder, jobs):
    """Runs jobs in turn, each with the model of the one before, and returns what the last left at each party.

    The data set NAME is the file NAME.csv in the folder.
    """
    models = {}
    for job in jobs:
        asyncio.run((last := _Run(folder, job, models)).to_the_end())
        models = {party: last.half(party) for party in last.terms.parties}
    return {party: last.seen_at(party) for party in last.terms.parties}


@functools.cache
def arithmetic():
    """A fingerprint of how this machine and its libraries round. No code of Ninefold takes part in it."""
    import numba
    import torch

    @numba.njit(fastmath=True)
    def compiled(values):
        total = np.float32(0)
        for value in values:
            total += value * value
        return total + math.exp(values[0]) + math.log1p(abs(values[1]))

    square = ((np.arange(96 * 96) * 7919 % 1009 - 504) / 257).reshape(96, 96)
    single, threads = square.astype(np.float32), torch.get_num_threads()
    found = [single @ single, square @ square, np.exp(single), np.log1p(square**2), np.tanh(single), single.sum(0)]
    found += [*np.linalg.eigh(square @ square.T), np.random.default_rng(0).normal(size=64), compiled(single.ravel())]
    torch.set_num_threads(1)
    try:
        x = torch.from_numpy(single)
        tensors = [x @ x, x.exp(), x.sigmoid(), x.log_softmax(1), x.sum(1), x.abs().sqrt(), torch.layer_norm(x, [96])]
        tensors.append(torch.randn(64, generator=torch.Generator().manual_seed(0)))
        if torch.backends.mkldnn.is_available():
            tensors.append(torch.ops.mkldnn._linear_pointwise(x, x, None, "none", [], ""))
    finally:
        torch.set_num_threads(threads)
    builds = f"{torch.__version__} {torch.backends.cpu.get_cpu_capability()} {np.__version__} {numba.__version__}"
    return hashlib.sha256(
        b"".join([builds.encode(), *(np.asarray(one).tobytes() for one in found + tensors)])
    ).hexdigest()


# Values that are stored or sent


def _fields(annotation, prefix="", within=()):
    """The path of every field that JSON of this type can have."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        aliased = annotation.model_config.get("serialize_by_alias")
        fields = {
            (aliased and field.serialization_alias) or name: field.annotation
            for name, field in annotation.model_fields.items()
            if not field.exclude
        }
    elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        fields = get_type_hints(annotation)
    else:
        return sorted({path for one in get_args(annotation) for path in _fields(one, prefix, within)})
    if annotation in within:
        return []
    nested = (_fields(one, f"{prefix}{name}.", (*within, annotation)) for name, one in fields.items())
    return sorted({prefix + name for name in fields}.union(*nested))


@contextlib.contextmanager
def _calls(owner, method):
    with mock.patch.object(owner, method, autospec=True, side_effect=getattr(owner, method)) as spy:
        yield spy.call_args_list


def store_tables(folder):
    """The fields of each table's rows, by the table's name."""

    async def open_all():
        async with join(_home(folder)) as party:
            JobRepository(party), Tokens(party), EventLog(party, "clicks", "api://"), forecasts(party)

    with _calls(Table, "__init__") as calls:
        asyncio.run(open_all())
    return {name: _fields(row) for _, _, name, row in (call.args for call in calls)}


def party_purposes(folder):
    """The purposes of the secrets that a party's services ask for, apart from its jobs."""

    async def ask():
        async with join(_home(folder)) as party:
            JobRepository(party).new_id(b"key"), EventLog(party, "clicks", "api://")
            Tickets(party.home.secret, "offer"), ServingChannel(party)._cipher("sender")
            await party.audit.add("pinned")
            party.home.save(party.settings.model_copy(update={"root_key": None}))
            party.home.root_key()

    with _calls(Home, "secret") as calls:
        asyncio.run(ask())
    return sorted({call.args[1] for call in calls})


def subtasks():
    """The fields of each subtask's arguments and of its result, by the name under which it is registered."""
    for module in pkgutil.walk_packages(ninefold.jobs.__path__, "ninefold.jobs."):
        if module.name.endswith((".stages", ".tagging")):
            importlib.import_module(module.name)
    return {
        name: {"arguments": _fields(kind), "result": _fields(get_type_hints(kind.do)["return"])}
        for name, kind in Subtask._kinds.items()
        if kind.__module__.startswith("ninefold") and not kind.__pydantic_generic_metadata__["origin"]
    }


def messages():
    """The numbers and names of each protobuf message's fields, by the message's full name."""
    found, waiting = {}, []
    for module in pkgutil.iter_modules(ninefold.v1.__path__, "ninefold.v1."):
        waiting += importlib.import_module(module.name).DESCRIPTOR.message_types_by_name.values()
    for message in waiting:
        found[message.full_name] = " ".join(f"{field.number}:{field.name}" for field in message.fields)
        waiting += message.nested_types
    return found


def topics():
    """The topics and the consumer group of a party named shop, whose partner is named paper."""
    own = PartyTopics("shop")
    found = [topic for topic in vars(own).values() if isinstance(topic, Topic)]
    found += [*map(own.tasks, get_args(WorkService)), own.posted("stream")]
    found += [own.control_to("paper"), own.work_to("paper"), own.live_to("paper")]
    described = {topic.name: {"partitions": topic.partitions, "durable": topic.durable} for topic in found}
    return described | {own.group("matcher"): "group"}
