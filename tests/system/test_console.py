"""The console in a real browser."""

import http.server
import re
import threading

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from tests.support.browser import look, press, tab
from tests.support.companies import Company, Partnership, eventually
from tests.support.many_jobs import copy_job
from tests.support.people import write_people

MARKUP = "<img src=x onerror=alert(1)>\"'</title>{{7*7}}"
PAGES = {
    "jobs": "Jobs",
    "inbox": "Inbox",
    "partners": "Partners",
    "data": "Data sets",
    "models": "Models",
    "services": "Services",
}


@pytest.fixture
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    with Partnership(folder, write_people(folder, 6000), auto_approve=False, checkpoint_seconds=0.5) as pair:
        pair.folder = folder
        yield pair


@pytest.fixture
def first(pair):
    """The job that has trained the first version of the model "spring offer"."""
    pair.paper.prepare("approve", job := pair.shop.submit(pair.job("spring offer", train={"epochs": 1})))
    for company in pair.both:
        company.report(job)
    return job


def go(page, name):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=name).click()
    expect(page.locator("h1:visible")).to_have_text(name)


def has_state(page, state):
    expect(page.locator("h1 .pill")).to_have_text(state)


def test_a_new_party_signs_in_and_every_page_says_what_to_do(browser, tmp_path):
    with Company(tmp_path, "lone") as lone:
        lone.start()
        with tab(browser, lone.api) as page:
            expect(page.get_by_label("Token")).to_be_focused()
            look(page, "sign-in")
            page.keyboard.type("güess\n")
            expect(page.get_by_role("alert")).to_contain_text("not valid")
            page.keyboard.type(lone.prepare("token", "create", "Ann", "--role", "operator"))
            for name, title in PAGES.items():
                go(page, title)
                expect(page.locator("tbody tr" if name == "services" else ".empty")).to_have_count(
                    4 if name == "services" else 1
                )
                look(page, f"empty-{name}")
            page.goto(f"{lone.api}/#/new")
            expect(page.locator(".empty")).to_contain_text("needs a data set")
            page.goto(f"{lone.api}/#/jobs/{'0' * 16}")
            expect(page.locator("main")).to_contain_text("has no job")
            look(page, "unknown-job")
            lone.prepare("token", "revoke", "Ann")
            expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_a_job_goes_from_the_form_through_the_partners_inbox_to_its_result_by_keyboard(browser, pair):
    with (
        tab(browser, pair.shop.run("console").stdout.strip()) as shop,
        tab(browser, pair.paper.client.console_link()) as paper,
    ):
        expect(shop.locator(".empty")).to_be_visible()
        assert "token" not in shop.url
        press(shop, "New job")
        expect(shop.locator("h1:visible")).to_have_text("New job")
        for label, text in {
            "Name": "spring offer",
            "The partner's data set": "people",
            "Task": "reg",
            "Protection of the labels and columns": "dp",
        }.items():
            press(shop, label, None)
            shop.keyboard.type(text)
        press(shop, "Submit job")
        expect(shop.get_by_role("alert")).to_contain_text("These levels can")
        look(shop, "new-job")
        expect(shop.get_by_label("Epsilon")).to_be_visible()
        press(shop, "Task", "Home")
        press(shop, "Protection of the labels and columns", "Home")
        expect(shop.get_by_label("Epsilon")).to_be_hidden()
        press(shop, "Submit job")
        expect(shop.locator("#waiting")).to_contain_text("Waiting for paper to approve")
        look(shop, "job-waiting")

        expect(paper.locator(".badge")).to_have_text("1")
        press(paper, "Inbox")
        expect(paper.locator(".request")).to_contain_text("shop receives at most 2 scores from paper")
        expect(paper.locator(".request .banner")).to_have_count(0)
        look(paper, "inbox")
        press(paper, "Approve")
        for page in shop, paper:
            has_state(page, "Succeeded")
        for card in "funnel", "lift", "loss", "auc", "leak", "calibration", "timeline":
            expect(shop.locator(f"#{card}")).to_be_visible()
        expect(paper.locator("#recoverable")).to_be_visible()
        expect(paper.locator("#leak")).to_contain_text("about each person from paper")
        assert "AUC" not in paper.locator("main").inner_text()
        job = shop.url.rpartition("/")[2]
        expect(shop.locator("#tiles")).to_contain_text(f"{pair.shop.report(job)['train']['metrics']['auc']:.3f}")
        look(shop, "job-succeeded")
        look(paper, "job-at-partner")

        with shop.expect_download() as download:
            press(shop, "scores.parquet")
        assert pq.read_table(download.value.path()).num_rows == 5400
        press(shop, "Trace")
        expect(shop.locator("#waterfall")).to_contain_text("fit jointly")
        look(shop, "trace")


def test_a_running_job_recovers_on_its_timeline_and_can_be_cancelled_and_a_failed_one_resumed(browser, pair, first):
    endless = pair.shop.submit(pair.job("autumn offer", train={"epochs": 100_000, "protection": "dp"}))
    pair.paper.until(endless, lambda status: status["state"] == "awaiting_approval")
    with tab(browser, pair.paper.client.console_link(endless)) as page:
        expect(page.locator("#terms .banner")).to_contain_text("shop can rebuild most of paper's columns")
    pair.paper.prepare("approve", endless)
    with tab(browser, pair.shop.client.console_link(endless)) as page:
        expect(page.locator("#loss polyline")).to_be_attached()
        page.locator("summary").click()
        pair.paper.workers()[0].kill()
        expect(page.locator("#timeline .recovery")).to_contain_text("interrupted at paper")
        expect(page.locator("summary")).to_be_focused()
        expect(page.locator(".log")).to_be_visible()
        look(page, "job-running")
        press(page, "Trace")
        expect(page.locator("#step-time")).to_contain_text("Waiting for the partner")
        go(page, "Jobs")
        look(page, "jobs-running")
        page.get_by_role("link", name="autumn offer").click()
        has_state(page, "Running")
        press(page, "Cancel job")
        look(page, "confirm")
        page.keyboard.press("Escape")
        assert pair.shop.status(endless)["state"] == "running"
        page.keyboard.press("Enter")
        press(page, "Cancel job")
        has_state(page, "Cancelled")

        table = (pair.folder / "shop.csv").rename(pair.folder / "away.csv")
        page.goto(f"{pair.shop.api}/#/new")
        expect(page.locator("h1:visible")).to_have_text("New job")
        page.locator("summary").click()
        page.get_by_label("Job file").fill(
            'name = "spring offer"\n[parties.shop]\ndata = "people"\n[train]\nepochs = 1'
        )
        page.get_by_role("button", name="Submit file").click()
        has_state(page, "Failed")
        expect(page.locator("#error")).to_contain_text("shop.csv")
        look(page, "job-failed")
        table.rename(pair.folder / "shop.csv")
        page.get_by_role("button", name="Resume").click()
        has_state(page, "Succeeded")

        go(page, "Models")
        look(page, "models")
        page.get_by_role("button", name="Promote").click()
        expect(page.locator("tr", has_text="Version 2")).to_contain_text("In use")
        rules = "--rule", "protection=dp", "--rule", "steps=train,predict", "--set", "max_ids_total=1000000"
        pair.shop.prepare(
            "data", "add", "customers", pair.folder / "shop.csv", "--id", "id", "--share-with", "paper", *rules
        )
        for name, words in {"partners": "Round trip", "data": "protection dp", "services": "Active"}.items():
            go(page, PAGES[name])
            expect(page.locator("main")).to_contain_text(words)
            look(page, name)


def test_markup_in_names_stays_text_in_the_console_and_in_the_mailed_report(browser, pair, first, tmp_path):
    shop, paper = pair.both
    header, rows = (pair.folder / "paper.csv").read_text().split("\n", 1)
    (tmp_path / "marked.csv").write_text(header.replace("p0", MARKUP.replace('"', '""')) + "\n" + rows)
    paper.prepare("data", "add", MARKUP, tmp_path / "marked.csv", "--id", "id", "--share-with", "shop")
    parties = {"shop": {"data": "people"}, "paper": {"data": MARKUP}}
    job = shop.submit({"name": MARKUP, "parties": parties, "train": {"epochs": 1}})

    def shows_text(page, where="main"):
        expect(page.locator(where)).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
        look(page, "markup")

    viewer = paper.prepare("token", "create", MARKUP, "--role", "viewer").strip()
    with tab(browser, f"{paper.api}/#/inbox?token={viewer}") as page:
        shows_text(page, ".request h2")
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        paper.prepare("approve", job)
        page.goto(f"{paper.api}/#/jobs/{job}")
        shows_text(page, "#recoverable")
        assert page.title().startswith(MARKUP)
        for name in "Data sets", "Models", "Jobs":
            go(page, name)
            shows_text(page)
        page.get_by_label("Search jobs").fill(MARKUP)
        expect(page.locator("tbody tr")).to_have_count(1)
        shows_text(page)

    for company, one in (paper, job), (shop, first):
        company.report(one)
        company.prepare("results", one, "--out", tmp_path / company.name)
        assert not re.search(r"<script|https?://|person-0", (tmp_path / company.name / "report.html").read_text())
    with tab(browser, (tmp_path / "paper/report.html").as_uri()) as page:
        shows_text(page, "#recoverable")
        page.goto((tmp_path / "shop/report.html").as_uri())
        expect(page.locator("#lift")).to_be_visible()
        look(page, "report")


def test_another_site_can_neither_act_nor_read_nor_frame(browser, pair):
    job = pair.shop.submit(pair.job("unapproved", match={}))
    target = f"{pair.paper.api}/v1/jobs/{job}"
    pair.paper.until(job, lambda status: status["state"] == "awaiting_approval")

    class Site(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                f'<html><iframe src="{pair.paper.api}"></iframe><form method=post action="{target}/approve">'.encode()
            )

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Site) as site, browser.new_context() as context:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        (console := context.new_page()).goto(pair.paper.client.console_link(job))
        has_state(console, "Awaiting approval")
        assert not context.cookies()
        (other := context.new_page()).goto(f"http://127.0.0.1:{site.server_port}")
        assert other.frames[1].locator("#sign-in").count() == 0
        attempt = "([url, options]) => fetch(url, options).then(answer => answer.status, () => 'blocked')"
        for path, options in (
            ("", {"credentials": "include"}),
            ("/approve", {"method": "POST", "credentials": "include", "mode": "no-cors"}),
            ("/approve", {"method": "POST", "headers": {"Authorization": f"Bearer {pair.paper.home.token()}"}}),
        ):
            assert other.evaluate(attempt, [target + path, options]) in ("blocked", 0)
        with other.expect_navigation() as answer:
            other.evaluate("document.forms[0].submit()")
        assert answer.value.status == 401
        site.shutdown()
        assert pair.paper.status(job)["waiting"] == "waiting for your approval"
        console.get_by_role("button", name="Reject").click()
        console.get_by_role("dialog").get_by_role("button", name="Reject").click()
        assert pair.shop.ended(job)["state"] == "rejected"


def test_a_long_list_comes_a_page_at_a_time_and_a_lost_partner_and_coordinator_show(browser, pair, first):
    for company, decision in (pair.shop, "cancel"), (pair.paper, "reject"):
        company.prepare(decision, stopped := pair.shop.submit(pair.job(match={})))
        pair.shop.ended(stopped)
    pair.shop.stored(lambda party: copy_job(party, first, 120))
    with tab(browser, pair.shop.client.console_link()) as page:
        expect(page.locator("tbody tr")).to_have_count(50)
        page.get_by_role("link", name="Older").click()
        expect(page.locator(".pager")).to_contain_text("Page 2 of 3")
        page.get_by_role("link", name="Stopped").click()
        expect(page.locator("tbody tr")).to_have_count(2)
        look(page, "jobs-stopped")
        pair.paper.stop()
        go(page, "Partners")
        expect(page.locator("main")).to_contain_text("Not connected")
        look(page, "partner-away")
        pair.shop.stop()
        eventually(lambda: "does not answer" in page.get_by_role("status").inner_text())
