import dataclasses

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError
from ninefold.jobs.match import stages
from ninefold.stage.outcome import ModelHalf, Outcome
from ninefold.tables.snapshot import TEST, TRAIN

BANK = {
    "data": "id,age,zip,y,fold\na,30,01,yes,train\nb,,x,no,test\nc,50,2,,\n,60,2,no,train\na,31,2,no,train\n",
    "id": "id",
    "label": "y",
    "split": "fold",
}
AGENCY = {"data": "id,calls,bought\nb,2,1\na,1,0\nz,9,0\n", "id": "id", "label": "bought"}


def in_file_order(snapshot, values):
    return [values[i] for i in np.argsort(snapshot.positions)]


def features(snapshot):
    return {name: in_file_order(snapshot, values) for name, values in snapshot.features.to_pydict().items()}


async def test_the_lead_keeps_all_its_rows_with_the_matched_ones_first(job):
    run = job(BANK, AGENCY, train={})
    outcomes = await run.match()
    bank, agency = run.snapshot("bank"), run.snapshot("agency")

    assert outcomes["bank"].features == {"age": "number", "zip": "category"}
    assert bank.matched == agency.matched == 3
    assert bank.ids.to_pylist()[:3] == agency.ids.to_pylist() in (["b", "a", "a"], ["a", "a", "b"])
    assert bank.people[:3].tolist() == agency.people.tolist()
    assert len(set(bank.people)) == 4
    assert in_file_order(bank, bank.ids.to_pylist()) == ["a", "b", "c", None, "a"]
    assert features(bank) == {"age": [30, None, 50, 60, 31], "zip": ["01", "x", "2", "2", "2"]}
    np.testing.assert_array_equal(in_file_order(bank, bank.labels), [1, 0, np.nan, 0, 0])
    assert in_file_order(bank, bank.splits)[:2] == [TRAIN, TEST]


async def test_a_partners_own_label_is_neither_a_feature_nor_a_label(job):
    run = job(BANK, AGENCY, train={})
    await run.match()
    assert run.snapshot("agency").features.to_pydict() == {"calls": [2, 1, 1]}
    assert run.snapshot("agency").labels is None


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        ({"features": ["age"]}, {"age": "number"}),
        ({"ignore": ["age"]}, {"zip": "category"}),
        ({"types": {"age": "category"}}, {"age": "category", "zip": "category"}),
        ({"features": []}, {}),
    ],
)
async def test_options_choose_the_features(job, options, kinds):
    run = job(BANK | options, AGENCY, train={})
    assert (await run.match())["bank"].features == kinds
    assert run.snapshot("bank").features.column_names == list(kinds)


async def test_an_unusable_column_matters_only_as_a_feature(job):
    bank = {"data": pa.table({"x": [1, 2], "tags": [{"a": 1}, {"a": 2}], "y": [True, False]}), "label": "y"}
    with pytest.raises(InputError, match=r'"tags" .* cannot be a feature'):
        await job(bank, train={}).match()
    assert (await job(bank | {"ignore": ["tags"]}, train={}).match())["bank"].features == {"x": "number"}


async def test_alone_every_row_is_matched_and_numbered(job):
    run = job({"data": "x,y\n5,0\n6,1\n5,1\n", "label": "y"}, train={})
    outcome, snapshot = (await run.match())["bank"], run.snapshot("bank")
    assert (outcome.results, list(outcome.report), run.wires.transcript) == ({}, ["data"], [])
    assert (snapshot.matched, snapshot.id_column) == (3, "row")
    assert in_file_order(snapshot, snapshot.ids.to_pylist()) == ["1", "2", "3"]
    first, second, third = in_file_order(snapshot, snapshot.people)
    assert first == third != second


async def test_alone_a_row_without_an_id_is_matched_too(job):
    run = job(BANK, train={})
    await run.match()
    assert (run.snapshot("bank").matched, run.snapshot("bank").id_column) == (5, "id")


async def test_rows_to_score_are_read_as_in_training(job):
    run = job(BANK, AGENCY, train={}, to_score={"bank": "extra,zip,age,id\nq,2,007,z\nq,3,,new\n"})
    await run.match()
    outcomes = await run.match("match_to_score")
    snapshot = run.snapshot("bank", "match_to_score")

    assert features(snapshot) == {"age": [7, None], "zip": ["2", "3"]}
    assert (snapshot.matched, snapshot.labels, snapshot.splits) == (1, None, None)
    assert run.snapshot("agency", "match_to_score").features.to_pydict() == {"calls": [9]}
    assert outcomes["bank"].results == {}
    assert list(outcomes["bank"].report) == ["predict"]
    assert outcomes["bank"].report["predict"]["match"]["matched"] == 1


@pytest.mark.parametrize(
    ("new", "words"),
    [("id,zip\na,1\n", 'no column "age".*trained with'), ("id,zip,age\na,1,old\n", '"age".*reads it as numbers')],
)
async def test_rows_to_score_must_have_the_models_features(job, new, words):
    run = job(BANK, AGENCY, train={}, to_score={"bank": new})
    await run.match()
    with pytest.raises(InputError, match=words):
        await run.match("match_to_score")


async def test_a_stored_model_chooses_the_features(job):
    model = ModelHalf(path="model", weights_sha256="", features={"zip": "category"})
    bank = BANK | {"data": pa.table({"id": [1, 2], "zip": [2.0, None], "more": [[], [1]]}), "ignore": ["age"]}
    run = job(bank, predict={"model": "deposit"}, stored_models={"bank": model})
    assert (await run.match())["bank"].features == model.features
    assert features(run.snapshot("bank")) == {"zip": ["2", None]}


@pytest.mark.parametrize("empty", ["id,age,zip\n", pa.table({"id": [1.0], "age": [1], "zip": ["a"]}).slice(0, 0)])
async def test_there_may_be_no_rows_to_score(job, empty):
    run = job(BANK, AGENCY, train={}, to_score={"bank": empty})
    await run.match()
    await run.match("match_to_score")
    assert run.snapshot("bank", "match_to_score").features.to_pydict() == {"age": [], "zip": []}


HEADER_FAULTS = {
    "no id": (BANK | {"id": None}, AGENCY, r"needs an ID column.*id, age.*`id` under \[parties.bank\]"),
    "no id at the partner": (BANK, AGENCY | {"id": None}, r"`id` under \[parties.agency\]"),
    "no label": (BANK | {"label": None}, AGENCY, r"needs a label.*`label` under \[parties.bank\]"),
    "no such label": (BANK | {"label": "z"}, AGENCY, 'no column "z"'),
    "label as a feature": (BANK | {"features": ["y"]}, AGENCY, "both `label` and `features`"),
    "no feature at the partner": (BANK, AGENCY | {"ignore": ["calls"]}, r"agency\.csv has no feature"),
    "no feature alone": (BANK | {"features": []}, None, r"bank\.csv has no feature"),
}


@pytest.mark.parametrize("stage", [stages.check, stages.match])
@pytest.mark.parametrize(("bank", "agency", "words"), HEADER_FAULTS.values(), ids=HEADER_FAULTS)
async def test_a_header_that_does_not_suit_the_role_is_refused(job, stage, bank, agency, words):
    with pytest.raises(InputError, match=words):
        await job(bank, agency, train={}).run("match", stage)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("id,x,y\na,1,1\nb,2,2\nc,3,3\n", "has 3 classes"),
        ("id,x,y\n", "nothing to train on"),
        ("id,x,y\na,1,1\nb,2\n", "line 3"),
    ],
)
async def test_faulty_rows_are_refused_before_anything_is_sent(job, data, words):
    run = job({"data": data, "id": "id", "label": "y"}, AGENCY, train={})
    with pytest.raises(InputError, match=words):
        await run.match()
    assert "bank" not in {sender for sender, _, _ in run.wires.transcript}


async def test_a_match_alone_still_notices_a_mistyped_column(job):
    with pytest.raises(InputError, match='no column "z"'):
        await job(BANK | {"label": "z"}, AGENCY, match={}).match()


async def test_check_reads_no_row_sends_nothing_and_writes_nothing(job):
    run = job(BANK | {"data": BANK["data"] + "short\n"}, AGENCY, train={})
    assert await run.run("match", stages.check) == {"bank": Outcome(), "agency": Outcome()}
    assert run.wires.transcript == run.storage["bank"].files("jobs") == []


async def test_progress_rises_to_one(job):
    shares = {"bank": [], "agency": []}
    await job(BANK, AGENCY, train={}).run(
        "match", lambda step: stages.match(dataclasses.replace(step, progress=shares[step.party].append))
    )
    for seen in shares.values():
        assert seen == sorted(seen)
        assert 0 < seen[0] < seen[1] < seen[-1] == 1
