"""A partner's unattributed clicks as negative samples."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError, ProtocolError
from ninefold.jobs.approval import describe_terms
from ninefold.v1.psi_pb2 import Unattributed
from tests.psi.talk import Faulty
from tests.support.summaries import NO_DRIFT, summary_of

MATCH = {"window": "5s", "negatives": True}
ORDERS = {"data": "id,at,spend\na,10,3\nb,10,4\nz,10,5\n", "id": "id", "time": "at"}
CLICKS = {"data": "id,at,ad\na,8,p\na,9,q\nb,1,r\nc,9,s\n,9,t\nd,,u\n", "id": "id", "time": "at"}


async def test_every_click_with_an_id_and_a_time_is_kept_and_the_lead_learns_only_how_many(job):
    run = job(ORDERS, CLICKS, match=MATCH)
    outcomes = await run.match()
    bank, agency = run.matched("bank").to_pylist(), run.matched("agency").to_pydict()
    nothing = {"id": None, "at": None, "spend": None, "attributed": False}
    assert bank == [{"id": "a", "at": 10, "spend": 3, "attributed": True}, nothing, nothing, nothing]
    assert (agency["ad"][0], sorted(agency["ad"][1:]), agency["attributed"]) == ("q", [*"prs"], [True, *[False] * 3])
    assert [(one.report["match"]["matched"], one.report["match"]["negatives"]) for one in outcomes.values()] == [
        (4, 3)
    ] * 2
    skipped = {"missing_id": 1, "missing_time": 1, "unmatched": 0}
    assert outcomes["agency"].report["data"] == {"rows": 6, "used": 4, "skipped": skipped}

    summary = summary_of(run.terms, outcomes["bank"].report, "bank")
    assert "1 rows matched, of bank's 3 (33.3%)\n           3 unattributed" in summary
    assert "attribution is the label" in " ".join(describe_terms(run.terms.model_dump(), "agency"))


async def test_a_column_of_the_users_keeps_its_name(job):
    run = job(ORDERS | {"data": "id,at,attributed\na,10,x\n"}, CLICKS, match=MATCH)
    await run.match()
    assert run.matched("bank").to_pylist()[0] == {"id": "a", "at": 10, "attributed": "x", "attributed_": True}


@pytest.mark.parametrize("level", [{"protection": "plain"}, {}], ids=["plain", "default"])
async def test_a_conversion_model_learns_from_the_clicks_and_not_from_what_only_orders_have(job, level):
    random = np.random.default_rng(0)
    good = random.random(1500) < 0.4
    bought = np.flatnonzero(random.random(1500) < np.where(good, 0.7, 0.05))
    clicks = "id,at,ad\n" + "".join(f"p{n},100,{'good' if one else 'bad'}\n" for n, one in enumerate(good))
    orders = "id,at,spend\n" + "".join(f"p{n},102,{n}\n" for n in bought) + "stranger,102,1\n"
    run = job(
        ORDERS | {"data": orders}, CLICKS | {"data": clicks}, match=MATCH, train={"epochs": 3} | level, predict={}
    )
    assert (await run.match())["bank"].features == {}
    expected = [1] * len(bought) + [0] * (1500 - len(bought)) + [np.nan]
    np.testing.assert_array_equal(run.snapshot("bank").labels, expected)

    report = (await run.run("train"))["bank"].report["train"]
    assert 0.75 < report["metrics"]["auc"] < 0.95
    outcome = (await run.run("predict"))["bank"]
    with run.storage["bank"].open(outcome.results["scores.parquet"]) as file:
        scores = pq.ParquetFile(file).read().to_pydict()
    assert scores["id"] == [*(f"p{n}" for n in bought), "stranger"]
    assert outcome.report["predict"] == {"rows": len(bought) + 1, "joint": sum(scores["joint"])} | NO_DRIFT


async def test_an_impossible_number_of_negatives_is_refused(job):
    with pytest.raises(ProtocolError, match="more unattributed rows"):
        await job(ORDERS, CLICKS, match=MATCH).run("match", wires=Faulty("agency", Unattributed(rows=2**50)))


def test_negatives_need_a_window(job):
    with pytest.raises(InputError, match="needs a `window`"):
        job(ORDERS, CLICKS, match={"negatives": True})
