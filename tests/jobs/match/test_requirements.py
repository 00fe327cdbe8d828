"""A kind says what it needs of a table in its input requirements alone. Here [match] stands in for a new kind."""

import json

import pyarrow.compute as pc
import pytest

from ninefold.deferred import Deferred
from ninefold.errors import InputError
from ninefold.jobs.kind import Inputs
from ninefold.jobs.match import stages
from ninefold.jobs.match.kind import MatchKind
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.requirements import InputRequirements
from ninefold.tables.snapshot import SnapshotFile

BANK = {"data": "id,Spend,y\na,3,1\nb,5,0\nc,7,1\n,9,0\n", "id": "id", "label": "y"}
AGENCY = {"data": "id,spend\nb,2\na,1\nz,9\n", "id": "id"}


class Spending(InputRequirements):
    named_columns = {"spend": "number"}


class Quiet(InputRequirements):
    gives_matched_rows = False
    keeps_rows_without_id = False
    further_columns = ("letters",)

    def read_columns(self, chunk):
        return {"letters": pc.utf8_length(chunk.cells["id"])}


@pytest.fixture
def declare(monkeypatch):
    def use(requirements):
        inputs = Inputs(requirements=Deferred(f"{requirements.__module__}:{requirements.__name__}"))
        monkeypatch.setattr(MatchKind, "inputs", lambda self, section, *, leads: inputs)

    return use


async def test_the_plain_requirements_leave_a_snapshot_of_the_ids_alone(job, declare):
    declare(InputRequirements)
    await (run := job(BANK, AGENCY, match={})).match()
    bank, agency = run.snapshot("bank"), run.snapshot("agency")
    assert bank.ids.to_pylist()[: bank.matched] == agency.ids.to_pylist() in (["a", "b"], ["b", "a"])
    assert set(bank.ids.to_pylist()[bank.matched :]) == {"c", None}
    assert (bank.features.num_columns, bank.labels) == (0, None)
    assert len(run.matched("bank")) == 2


async def test_named_columns_become_the_snapshots_features(job, declare):
    declare(Spending)
    outcomes = await (run := job(BANK, AGENCY, match={})).match()
    assert outcomes["bank"].features == {"spend": "number"}
    bank = run.snapshot("bank")
    spent = dict(zip(bank.ids.to_pylist(), bank.features["spend"].to_pylist(), strict=True))
    assert spent == {"a": 3, "b": 5, "c": 7, None: 9}


async def test_a_named_column_that_the_header_lacks_is_refused_before_the_job_starts(job, declare):
    declare(Spending)
    run = job(BANK, AGENCY | {"data": "id,calls\na,1\n"}, match={})
    with pytest.raises(InputError, match='has no column "spend"'):
        await run.run("match", stages.check)


async def test_a_kind_may_add_columns_and_do_without_the_result_and_rows_that_have_no_id(job, declare):
    declare(Quiet)
    outcome = (await (run := job(BANK, AGENCY, match={})).match())["bank"]
    assert outcome.results == {}
    with SnapshotFile.open(run.storage["bank"], outcome.rows) as snapshot:
        letters = [n for _, table in snapshot.tables(["letters"], 0, snapshot.rows) for n in table[0].to_pylist()]
    assert letters == [1, 1, 1]


async def test_a_layout_that_an_earlier_release_stored_with_the_jobs_flags_still_opens(job):
    await (run := job(BANK, AGENCY, train={})).match()
    context = run.context("bank", run.terms.plan[0])
    files = context.storage.files(context.folders.checkpoints("match"))
    (path,) = (path for path in files if path.endswith("/layout.json"))
    with context.storage.open(path) as file:
        stored = json.loads(file.read())
    with context.storage.create(path) as file:
        file.write(json.dumps(stored | {"trains": True, "recalls": False, "decides": False}).encode())
    layout = TableLayout.load(context, stored["folder"])
    assert (layout.rows, layout.labels, layout.requirements.trains) == (4, ["y"], True)
