"""A champion and its challengers, as `ninefold models` and the console show them.

Versions 1 and 2 are trained on the same table, and version 3 on a larger one. The table "june" has everyone.
"""

import signal

import pyarrow.compute as pc
import pyarrow.csv
import pytest
from playwright.sync_api import expect

from tests.support.browser import look, tab
from tests.support.companies import LIBERAL, LIVE, Partnership, eventually, rule_options
from tests.support.people import write_people
from tests.support.requests import call
from tests.support.serving import TRAIN, ask, joint


def on(pair, data, **steps):
    job = pair.job(**steps)
    job["parties"][pair.shop.name]["data"] = data
    return pair.shop.submit(job)


def models_page(browser, company):
    return tab(browser, company.client.console_link().replace("#/jobs", "#/models"))


def versions(company):
    return {one["version"]: one for one in company.client.get("models")}


@pytest.fixture(scope="module")
def trained_pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparing")
    tables = write_people(folder)
    with Partnership(folder, tables, rules=(*LIBERAL, LIVE)) as pair:
        everyone = pyarrow.csv.read_csv(tables[0])
        for name, end in {"april": 800, "may": 1200, "june": 2000}.items():
            pyarrow.csv.write_csv(everyone.filter(pc.field("id") < f"person-{end:09}"), path := folder / f"{name}.csv")
            label = ["--set", "label=y"] * (name != "june")
            sharing = "--share-with", pair.paper.name, *rule_options(*LIBERAL, LIVE)
            pair.shop.prepare("data", "add", name, path, "--id", "id", *label, *sharing)
        for data, protection in ("april", "plain"), ("april", "encrypted"), ("may", "encrypted"):
            pair.shop.report(on(pair, data, train=TRAIN | {"protection": protection}))
        pair.save()
        yield pair


@pytest.fixture
def pair(trained_pair):
    with trained_pair.restored() as pair:
        yield pair
    assert not any(word in company.log() for company in pair.both for word in ("Traceback", "person-0"))


def test_versions_are_compared_only_on_the_same_rows(browser, pair):
    shop, before = pair.shop, pair.shop.run("models").stdout
    assert [one["comparable"] for one in shop.json("models")] == [None, True, False]
    assert before.count("(other rows)") == 1 and "Versions 1 and 2 have the same" in before
    assert "Version 3 cannot be compared with version 1, which is in use" in before and "under [predict]" in before

    with models_page(browser, shop) as page:
        expect(page.locator(".model")).to_contain_text("Version 3 cannot be compared with version 1")
        look(page, "models-not-comparable")
        jobs = [on(pair, "june", predict={"model": "offer"} | chosen) for chosen in ({}, {"version": 3})]
        champion, challenger = (shop.report(job)["predict"]["measured"] for job in jobs)
        assert champion["rows"] > challenger["rows"] > 800 and challenger["rows"] + challenger["left_out"] == 1800

        listed, after = versions(shop), shop.run("models").stdout
        (theirs,) = listed[3]["measurements"]
        (own,) = (one for one in listed[1]["measurements"] if one["digest"] == theirs["digest"])
        assert listed[3]["comparable"] and not listed[3]["promoted"] and theirs["metrics"] == challenger["metrics"]
        assert f'On the same {theirs["rows"]:,} rows of "june"' in after and "cannot be compared" not in after
        for number, one in {1: own, 3: theirs}.items():
            assert f"version {number}: AUC {one['metrics']['auc']:.3f}" in after
            expect(page.locator(".comparison")).to_contain_text(f"AUC {one['metrics']['auc']:.3f}")
        look(page, "models-compared")
        page.locator(".comparison").get_by_role("link", name="Version 3").click()
        expect(page.locator("main")).to_contain_text(f"{theirs['rows']:,} that are new to it")
        look(page, "job-measured")

    assert "measured" not in pair.paper.report(jobs[1])["predict"]
    assert not any(one["holdout"] or one["measurements"] or one["answers"] for one in pair.paper.json("models"))
    assert b"person-0" not in b"".join(shop.stored(lambda party: party.store.scan("models")).values())


def test_age_joint_answers_and_promotions_are_shown(browser, pair):
    shop, paper = pair.both
    shop.report(on(pair, "june", predict={"model": "offer", "live": True}))
    known, unknown = "person-000001500", "person-000001999"
    answers = []
    eventually(lambda: answers.extend(joint(pair, known)) or answers[-1])
    answers += joint(pair, known, known, unknown)
    counted = {"joint": sum(answers), "alone": answers.count(False), "joint_share": sum(answers) / len(answers)}
    eventually(lambda: versions(shop)[1]["answers"] == {"hour": counted, "day": counted})
    answers += joint(pair, unknown)
    shop.stop(how=signal.SIGTERM)
    shop.start()
    listed = {one["version"]: one for one in shop.json("models")}
    assert listed[1]["answers"]["hour"]["alone"] == counted["alone"] + 1, "it is stored as the coordinator stops"
    assert listed[2]["model_answers"] == listed[1]["answers"] and listed[2]["answers"]["day"]["joint_share"] is None
    assert f'last_hour{{how="joint",model="offer"}} {counted["joint"]}.0' in call(shop, "/metrics")[1]
    text = shop.run("models").stdout
    assert f"of {len(answers)} rows in the last hour" in text and "AGE OF ROWS" in text
    assert [" live " in line and "minute" in line for line in text.splitlines()[1:4]] == [True, False, False]

    path = paper.stored(lambda party: party.data_sets.get("people")).path
    paper.prepare("data", "add", "people", path, "--id", "id", "--share-with", shop.name, *rule_options(*LIBERAL, LIVE))
    paper.prepare("models", "erase", "offer", 2)
    eventually(lambda: shop.stored(lambda party: party.links.get(paper.name)).connected, "the link")
    with models_page(browser, shop) as page:
        rows = {number: page.locator("tr", has_text=f"Version {number}") for number in (1, 2, 3)}
        expect(page.locator(".answers")).to_contain_text(f"{sum(answers) / len(answers):.1%}of {len(answers)} rows")
        expect(rows[1]).to_contain_text("oldLive look-ups")
        expect(rows[3]).to_contain_text("oldNo live look-ups")

        rows[2].get_by_role("button", name="Promote").click()
        expect(page.locator("#toast.bad")).to_contain_text(f"Version 2 was not put in use, since {paper.name} would")
        expect(page.locator("#toast")).to_contain_text("run “ninefold models promote offer 2 --force”")
        look(page, "models-refused")

        rows[3].get_by_role("button", name="Promote").click()
        expect(page.locator("#toast")).to_contain_text("prepares the look-ups of version 3, and then puts it in use")
        assert "now in use" not in page.locator("#toast").inner_text()
        expect(rows[3]).to_contain_text("Being promoted Its job awaits approval")
        expect(rows[1]).to_contain_text("In use")
        look(page, "models-awaited")
        job = versions(shop)[3]["awaited"]["job"]
        assert f"Version 3 is put in use once job {job}, which is awaiting approval," in shop.run("models").stdout
        paper.until(job, lambda status: status["state"] == "awaiting_approval")
        paper.prepare("approve", job)
        expect(rows[3]).to_contain_text("In use")
        assert ask(pair, known)["version"] == 3
        expect(page.locator(".answers")).to_contain_text("Version 3, last hour")
        eventually(lambda: versions(shop)[3]["answers"]["hour"]["joint_share"] is not None)

    with models_page(browser, paper) as page:
        expect(page.locator("tr", has_text="Version 3")).to_contain_text(f"Job {listed[3]['job']}")
        expect(page.locator(".answers, .note")).to_have_count(0)
        look(page, "models-at-partner")
