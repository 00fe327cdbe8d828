"""Under a level that hides labels, a partner sees the same match whatever the labels are."""

import re

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError
from ninefold.jobs.match import spill
from ninefold.jobs.online.events.replay import Replay
from ninefold.tables.snapshot import SnapshotFile

ROWS = 60
PEOPLE = [f"p{number % 20}" for number in range(ROWS)]
AGENCY = {"data": pa.table({"id": PEOPLE[:15], "z": range(15)}), "id": "id"}
BOTH = {"label": {"click": "y", "conversion": "v"}}
DECIDED = {"label": None, "action": "v", "reward": "y"}


def bank(y, v=None, **options):
    columns = {"id": PEOPLE, "x": range(ROWS), "y": y * (ROWS // len(y))} | ({"v": v * (ROWS // len(v))} if v else {})
    options = {"id": "id", "label": "y"} | options
    return {"data": pa.table(columns)} | {key: value for key, value in options.items() if value}


async def seen_by_partner(run):
    """The sizes of what it sent and received, and its rows in the order of the match."""
    await run.match()
    sizes = sorted(((sender, len(payload)) for sender, _, payload in run.wires.transcript), key=lambda one: one[0])
    theirs = run.outcomes["agency"]["match"]
    return sizes, run.matched("agency").to_pylist(), theirs.warnings, theirs.report["data"]


def warnings_of(run):
    return " ".join(run.outcomes["bank"]["match"].warnings)


@pytest.mark.parametrize(
    ("steps", "options", "varied", "equal", "words"),
    [
        ({"train": {}}, {}, [[0, 1]], [[1]], "only one class, taken as yes"),
        ({"train": {}}, {}, [["no", "yes"]], [["no"]], "only one class, taken as no"),
        ({"train": {}}, {"positive": "left"}, [["left", "kept", "-"]], [["kept", "-"]], "taken as no"),
        ({"train": {}}, {"positive": "left"}, [["left", "kept"]], [["left"]], "taken as yes"),
        ({"train": {"task": "multiclass"}}, {}, [[*"abc"]], [["a"]], "only one class, so"),
        ({"train": {"task": "regression"}}, {}, [[1.5, 2.5]], [[7.0]], "the label, has only one value"),
        ({"train": {"task": "ctr_cvr"}}, BOTH, [[0, 1, 1], [0, 0, 1]], [[0], [None]], "empty on every row"),
        ({"train": {"task": "ctr_cvr"}}, BOTH, [[0, 1, 1], [0, 0, 1]], [[0, 1], [0]], '"v".*only one class'),
        ({"train": {"task": "recall"}}, {"label": None, "item": "y"}, [[*"abc"]], [["a"]], ""),
        ({"policy": {}}, DECIDED, [[0, 1], [*"abc"]], [[1], [*"abc"]], "the reward, has only one value"),
        ({"policy": {}}, DECIDED, [[0, 1], [*"abc"]], [[0, 1], ["a"]], "the action, has one value"),
    ],
)
async def test_equal_labels_are_matched_like_any_others_and_only_the_lead_is_warned(
    job, steps, options, varied, equal, words
):
    usual, odd = (job(bank(*columns, **options), AGENCY, **steps) for columns in (varied, equal))
    assert await seen_by_partner(odd) == await seen_by_partner(usual)
    assert warnings_of(usual) == ""
    assert re.search(words, warnings_of(odd))
    if "taken as" in words:
        assert np.nanmax(odd.snapshot("bank").labels) == (1 if words.endswith("yes") else 0)


async def test_a_log_may_have_taken_none_of_the_listed_actions(job, tmp_path):
    (listed := tmp_path / "actions.csv").write_text("v\na\nb\n")
    usual, odd = (job(bank([0, 1], v, **DECIDED, actions=str(listed)), AGENCY, policy={}) for v in ([*"ac"], ["c"]))
    assert await seen_by_partner(odd) == await seen_by_partner(usual)
    assert "lacks 1 action" in warnings_of(odd)


@pytest.mark.parametrize(("agency", "train"), [(None, {}), (AGENCY, {"protection": "plain"})])
async def test_equal_labels_stay_an_error_where_nothing_is_hidden(job, agency, train):
    with pytest.raises(InputError, match="only one class"):
        await job(bank([1]), agency, train=train).match()


@pytest.mark.parametrize(
    ("table", "task"),
    [
        (bank([0, 1, 2]), "binary"),
        (bank([None]), "binary"),
        (bank(["1", "many"]), "regression"),
        (bank([0, 1], [1, 0], **BOTH), "ctr_cvr"),
    ],
)
async def test_malformed_labels_fail_before_anything_is_sent_and_for_no_stated_reason(job, table, task):
    run = job(table, AGENCY, train={"task": task})
    with pytest.raises(InputError) as caught:
        await run.match()
    assert caught.value.public == InputError.public
    assert "bank" not in {sender for sender, _, _ in run.wires.transcript}


async def test_a_weight_that_tells_the_label_does_not_order_an_attribution(job):
    agency = {"data": pa.table({"id": PEOPLE, "at": range(ROWS), "z": range(ROWS)}), "id": "id", "time": "at"}
    seen = []
    for labels in np.arange(ROWS) % 2, np.arange(ROWS) // 30:
        table = pa.table({"id": PEOPLE, "at": range(1, ROWS + 1), "y": labels, "w": 1 + 9 * labels})
        lead = {"data": table, "id": "id", "time": "at", "label": "y", "weight": "w"}
        seen.append(await seen_by_partner(job(lead, agency, match={"window": "5s"}, train={})))
    assert seen[0] == seen[1]
    assert len(seen[0][1]) == ROWS


def log_of(clicked, repeated):
    """Labels come bare or as whole rows, early or late, and under their event's ID, another or none."""
    rows = []
    for number in range(400):
        event = {"id": f"p{number % 20}", "key": f"e{number}", "at": None if number % 9 == 4 else 10 * number}
        rows.append(event := event | {"x": number, "y": None})
        if number in clicked:
            bare = {"key": event["key"], "y": 1, "at": 10 * number + 25}
            shapes = [bare, bare | {"id": event["id"], "at": 10 * number - 25}, bare | {"id": "p1"}]
            rows.append([*shapes, event | {"y": 1}][number % 4])
        if number in repeated and event["at"] is not None:
            rows.append(event | {"at": event["at"] + 2500})  # by then the label buffer has forgotten the event
    table = pa.Table.from_pylist(rows)
    return {"data": table, "id": "id", "label": "y", "time": "at", "event": "key"}


async def batches_of(run):
    step, batches = run.context("bank", run.terms.plan[1]), []
    with SnapshotFile.open(step.storage, run.outcomes["bank"]["match"].rows) as snapshot:
        opening = await (feed := Replay(step, run.terms.online, snapshot)).open(None)
        while (batch := await feed.next(64)) is not None:
            batches.append(batch.events)
    return opening.first, [events for events in batches if len(events)]


@pytest.mark.parametrize("protection", ["encrypted", "dp"])
async def test_a_partner_cannot_tell_which_events_got_a_label_row_or_a_repeat(job, monkeypatch, protection):
    monkeypatch.setattr(spill, "CHUNK_ROWS", 128)
    seen, online = [], {"protection": protection, "window": "1m", "memory": 100}
    for clicked, repeated in ((), ()), (range(0, 400, 3), range(0, 400, 7)), (range(400), range(1, 400, 2)):
        run = job(log_of(clicked, repeated), AGENCY, online=online)
        matched = await seen_by_partner(run)
        first, batches = await batches_of(run)
        seen.append(
            (matched, *([events["place:agency"].to_pylist() for events in some] for some in ([first], batches)))
        )
        events = pa.concat_tables(batches).sort_by("feature:x")
        assert events["labels"].to_pylist() == [float(number in clicked) for number in range(400)]
        assert ("nothing can be learned" in warnings_of(run)) == (not clicked)
        account = run.outcomes["bank"]["match"].report["data"]
        assert account["skipped"]["unmatched"] == 100
        assert account["used"] + sum(account["skipped"].values()) == account["rows"]
    assert seen[0] == seen[1] == seen[2]
    assert len(seen[0][0][1]) == 300


async def test_a_file_of_events_has_no_use_for_a_split(job):
    table = pa.table(
        {"id": ["p1", None], "key": [*"ee"], "at": [1, 2], "x": [1, None], "y": [None, 1], "s": ["test", ""]}
    )
    lead = {"data": table, "id": "id", "label": "y", "time": "at", "event": "key", "split": "s"}
    await (run := job(lead, AGENCY, online={"window": "1m"})).match()
    assert run.snapshot("bank").matched == 1


@pytest.mark.parametrize("labels", [["bought", None], ["bought", "left"]])
async def test_classes_that_need_positive_fail_the_same_whether_there_is_one_or_two(job, labels):
    with pytest.raises(InputError, match="Set `positive`") as error:
        await job(bank(labels), AGENCY, train={}).match()
    assert error.value.public == InputError("").public
