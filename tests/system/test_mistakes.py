"""A mistake names its cause where it was made, ends the job at both parties, and tells the other nothing private."""

import asyncio
import time

import pytest

from ninefold.store.sqlite import SqliteStore
from tests.support.companies import LIBERAL, Partnership, eventually, rule_options

ROWS = "".join(f"{number},{number % 7},{number % 2}\n" for number in range(60))
GOOD = "id,private_column,y\n" + ROWS


@pytest.fixture
def pair(tmp_path_factory, tables):
    with Partnership(tmp_path_factory.mktemp("pair"), tables) as pair:
        yield pair


def register(pair, folder, **contents):
    """Registers good tables, and then replaces the files, so that it is the job that meets the fault."""
    for company, other in (pair.both, pair.both[::-1]):
        path = folder / f"{company.name}-private.csv"
        path.write_text(GOOD)
        sharing = ("--share-with", other.name, "--auto-approve", "--loosen", *rule_options(*LIBERAL))
        company.prepare("data", "add", "people", path, "--id", "id", "--set", "label=y", *sharing)
        if (content := contents.get(company.name, GOOD)) is None:
            path.unlink()
        else:
            path.write_text(content.replace("private_column", f"{company.name}-private-column"))


@pytest.mark.parametrize(
    ("who", "content", "cause"),
    [
        ("shop", None, "does not exist"),
        ("paper", None, "does not exist"),
        ("shop", "id,private_column,z\n" + ROWS, 'no column "y"'),
        ("paper", "key,private_column,y\n" + ROWS, 'no column "id"'),
        ("shop", GOOD.replace(",1\n", ",0\n"), "one class"),
    ],
    ids=["lead's file", "partner's file", "label", "partner's id", "one class"],
)
def test_a_bad_table_fails_the_job_at_both_parties(pair, tmp_path, who, content, cause):
    register(pair, tmp_path, **{who: content})
    job = pair.shop.submit(pair.job(train={"protection": "plain"} if cause == "one class" else {}))
    here, there = pair.both if who == "shop" else pair.both[::-1]
    assert here.ended(job)["state"] == there.ended(job)["state"] == "failed"
    assert cause in here.status(job)["error"]
    assert there.status(job)["error"].startswith(f"The job failed at {who}")
    assert f"{who}-private" not in there.log() + there.status(job)["error"]
    eventually(lambda: not here.workers() and not there.workers())


def test_by_default_a_label_of_one_class_is_a_warning_that_the_partner_does_not_see(pair, tmp_path):
    register(pair, tmp_path, shop=GOOD.replace(",1\n", ",0\n"))
    job = pair.shop.submit(pair.job(train={"epochs": 1}))
    assert "one class" in str(pair.shop.report(job)["warnings"])
    assert "class" not in str(pair.paper.report(job)) + pair.paper.run("logs", job).stdout


def test_no_matched_rows_is_a_warning_for_a_match_and_an_error_for_training(pair, tmp_path):
    register(pair, tmp_path, paper="id,x,y\nnobody,1,0\nelse,2,1\n")
    report = pair.shop.report(pair.shop.submit(pair.job(match={})))
    assert report["match"]["matched"] == 0
    assert "No rows" in report["warnings"][0]

    job = pair.shop.submit(pair.job(train={}))
    for company in pair.both:
        status = company.ended(job)
        assert status["state"] == "failed"
        assert "no rows matched" in status["error"].lower()


def test_a_mistake_shows_while_the_job_still_waits_for_approval(pair, tmp_path, tables):
    register(pair, tmp_path)
    pair.paper.prepare("data", "add", "people", tables[1], "--id", "id", "--share-with", "shop", "--loosen")
    job = pair.job(train={})
    job["parties"]["shop"]["label"] = "bought"
    done = pair.shop.run("submit", pair.shop.job_file(job), "--wait", status=1)
    assert 'no column "bought"' in done.stderr
    assert pair.paper.ended(done.stdout.strip())["state"] == "failed"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"train": {"epocs": 1}}, "Did you mean `epochs`?"),
        ({"parties": {"shop": {"data": "nothing"}}}, 'no data set "nothing"'),
        ({"parties": {"paper": {"data": "people"}}}, "no [parties.shop]"),
        ({"parties": {"shop": {"data": "people"}, "bank": {"data": "people"}}}, "bank is not a partner"),
        ({"parties": {"shop": {"data": "people"}, "paper": {"data": "people", "id": "y"}}}, "only `data`"),
        ({"train": None, "predict": {"model": "none"}}, 'no model named "none"'),
    ],
)
def test_a_job_that_cannot_run_is_refused_and_never_made(pair, change, cause):
    job = {key: value for key, value in (pair.job(train={}) | change).items() if value is not None}
    before = len(pair.shop.client.get("jobs"))
    done = pair.shop.run("submit", pair.shop.job_file(job), status=2)
    assert cause in done.stderr
    assert (done.stdout, len(pair.shop.client.get("jobs"))) == ("", before)


def test_parties_fall_quiet_once_a_job_has_ended(pair, tmp_path):
    register(pair, tmp_path, shop=None)
    job = pair.shop.submit(pair.job(match={}))
    for company in pair.both:
        company.ended(job)

    def messages():
        store = SqliteStore(pair.shop.home.bus_folder / "bus.sqlite")
        try:
            return asyncio.run(store.scan("groups"))
        finally:
            asyncio.run(store.close())

    eventually(lambda: messages() == (time.sleep(2.5) or messages()), "the coordinators to stop talking", 30)


def test_a_second_up_on_one_home_is_refused(pair):
    assert "Another `ninefold up`" in pair.shop.run("up", status=2).stderr
    assert isinstance(pair.shop.client.get("jobs"), list)
