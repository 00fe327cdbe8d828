"""Learning from a stream, with real parties: from Kafka, and from events that are posted."""

import re
import signal

import pyarrow as pa
import pytest
from playwright.sync_api import expect

from ninefold import Client
from ninefold.errors import InputError, NinefoldError
from ninefold.jobs.summary import summarise
from ninefold_cli.collecting import terms_of
from tests.support import clicks
from tests.support.browser import look, tab
from tests.support.companies import Partnership, eventually

ONLINE = {"window": "1s", "publish_every": "2s", "embedding": 4, "bottom": [16, 8], "top": [8], "learning_rate": 0.01}


def partnership(folder, **options):
    return Partnership(folder, [clicks.write_readers(folder)] * 2, label=None, checkpoint_seconds=1, **options)


def job_of(pair, name, **online):
    parties = {pair.shop.name: {"data": "clicks"}, pair.paper.name: {"data": "people"}}
    return {"name": name, "parties": parties, "online": ONLINE | online}


def report_when(company, job, condition):
    def met():
        report = company.client.get("jobs", job, "report")
        assert report["state"] != "failed", report["error"]
        return report if "train" in report and condition(report) else None

    return eventually(met, lambda: f"{company.client.get('jobs', job, 'report')}\n{company.log()[-3000:]}", 180)


def final_reports(pair, job, events):
    """Each party's, once a version holds all of the events."""

    def version():
        log = " ".join(line["message"] for line in pair.shop.client.get("jobs", job, "logs"))
        return re.search(rf"Version (\d+), after {events:,} events", log)

    report_when(pair.shop, job, lambda report: report["online"]["scored"] >= events)
    number = int(eventually(version, "the last version")[1])
    return [report_when(one, job, lambda report: report.get("model", {}).get("version") == number) for one in pair.both]


def learner_of(company):
    (worker,) = [worker for worker in company.workers() if "trainer" in worker.cmdline()]
    return worker


def test_a_learner_killed_five_times_learns_each_event_once_and_ends_as_an_undisturbed_one(tmp_path, servers):
    log = clicks.messages(views := 6000)
    with clicks.KafkaTopic(servers[0]) as topic, partnership(tmp_path, servers=servers) as pair:
        shop, paper = pair.both
        shop.prepare("data", "add", "clicks", topic.path, *clicks.OPTIONS)
        job, sent = shop.submit(job_of(pair, "killed", fit_after=2000)), 2000
        topic.send([*log[:sent], b"not JSON"])
        for kills, victim in enumerate([shop, shop, paper, shop, shop]):
            report_when(shop, job, lambda report, sent=sent: report["online"]["messages"] > sent - 500)
            for start in range(sent, sent := sent + 1000, 100):
                topic.send(log[start : start + 100])
                if start == sent - 500:
                    report_when(shop, job, lambda report, start=start: report["online"]["messages"] > start)
                elif start == sent - 200:
                    learner_of(victim).send_signal(signal.SIGKILL)
            report_when(shop, job, lambda report, kills=kills: report["train"]["recoveries"] > kills)
            report_when(shop, job, lambda report, sent=sent: report["online"]["messages"] > sent)
        topic.send(log[sent:])
        killed = final_reports(pair, job, views)
        shop.run("cancel", job)
        undisturbed = final_reports(pair, shop.submit(job_of(pair, "undisturbed", fit_after=2000)), views)
        kept = shop.client.get("jobs", job, "report")

    assert [reports[0]["train"]["recoveries"] for reports in (killed, undisturbed)] == [5, 0]
    assert [one["train"]["weights_sha256"] for one in killed] == [one["train"]["weights_sha256"] for one in undisturbed]
    people = {one["view"]: int(one["user"].removeprefix("user-")) for one in log if "user" in one}
    labels = sum("clicked" in one for one in log)
    for lead, partner in killed, undisturbed:
        online = lead["online"]
        assert (online["messages"], online["skipped"]) == (len(log) + 1, {"not_json": 1})
        assert (online["scored"], online["labels"], online["repeats"]) == (views, labels, len(log) - views - labels)
        assert 100 < online["corrections"] < labels
        assert lead["train"]["rows"] == partner["train"]["rows"] == sum(one < clicks.KNOWN for one in people.values())
        assert lead["train"]["metrics"] == killed[0]["train"]["metrics"]
    assert killed[0]["train"]["metrics"]["auc"] > killed[0]["train"]["alone"]["auc"] + 0.05
    assert (kept["state"], kept["online"]["scored"]) == ("cancelled", views)


@pytest.fixture
def embedded(tmp_path, request):
    with partnership(tmp_path, **getattr(request, "param", {})) as pair:
        pair.shop.prepare("data", "add", "clicks", "api://", *clicks.OPTIONS)
        yield pair


@pytest.mark.parametrize("embedded", [{"forked": False}], indirect=True, ids=["not forked"])
def test_posted_events_are_learned_and_served_and_a_warm_start_goes_on(embedded, browser):
    shop, log, client = embedded.shop, clicks.messages(5000), Client(embedded.shop.home.path)
    online = {"model": "linear", "learning_rate": 0.1, "protection": "plain", "window": "4s"}
    job = shop.submit(job_of(embedded, "posted", **online))
    eventually(lambda: "Waiting for 1,000 events" in str(client.logs(job)))
    client.post_events("clicks", first := [one for one in log if int(one["view"][1:]) < 4000])
    lead, partner = final_reports(embedded, job, 4000)
    assert lead["train"]["metrics"]["auc"] > 0.8 > lead["train"]["alone"]["auc"]
    shop.run("results", job, "--out", shop.folder / "out")
    assert "Running AUC" in (shop.folder / "out/report.html").read_text()
    terms = terms_of(shop.client, job)
    assert re.search(r"4,000 events.*repeats.*with paper +AUC.*promoted", summarise(lead, terms), re.DOTALL)
    assert f"{lead['train']['rows']:,} events" in summarise(partner, terms)
    for company, parts in (embedded.paper, ["tiles"]), (shop, ["running-auc", "drift", "versions", "events"]):
        with tab(browser, company.prepare("console").strip()) as page:
            page.get_by_role("link", name="posted").click()
            for part in parts:
                expect(page.locator(f"#{part}")).to_be_visible()
            look(page, f"stream-{company.name}")

    rows = [{"id": "user-10", "price": 0, "page": "p1"}, {"id": "stranger", "price": 0, "page": "p1"}]
    eventually(lambda: [row["joint"] for row in client.predict("posted", rows)["rows"]] == [True, False])

    client.cancel(job)
    client.post_events("clicks", log)
    lead, _ = final_reports(embedded, job := shop.submit(job_of(embedded, "posted", **online, warm_start=True)), 1000)
    assert lead["online"]["repeats"] >= len(first)
    assert lead["train"]["metrics"]["auc"] > 0.8
    client.cancel(job)
    profile = shop.json("data", "check", "clicks")
    assert (profile["messages"], profile["problems"]) == (len(first) + len(log), [])
    assert "stream clicks" in shop.run("doctor").stdout


def test_by_default_a_stream_is_served_alone_until_the_fit_and_jointly_after_it(embedded):
    (shop, paper), client = embedded.both, Client(embedded.shop.home.path)
    shop.prepare("data", "add", "views", "api://", *clicks.OPTIONS)
    log, job = clicks.messages(4000, seed=2), job_of(embedded, "default", fit_after=1500, window="4s")
    job["parties"][shop.name] = {"data": "views"}
    job = shop.submit(job)

    def learned(start, stop):
        client.post_events("views", [one for one in log if start <= int(one["view"][1:]) < stop])
        return final_reports(embedded, job, stop)

    def served(*people):
        answer = client.predict("default", [{"id": one, "price": 0, "page": "p1"} for one in people], deadline_ms=4000)
        return answer["version"], [row["joint"] for row in answer["rows"]]

    def versions(company):
        return [one for one in company.client.get("models") if one["name"] == "default"]

    people = [one for one in dict.fromkeys(one.get("user") for one in log) if one and int(one[5:]) < clicks.KNOWN][:2]
    lead, _ = learned(0, 1200)
    assert (lead["train"]["protection"], lead["train"]["scores_per_person"]) == ("encrypted", 0)
    assert served(*people)[1] == [False, False]
    lead, partner = learned(1200, 3400)
    assert lead["train"]["metrics"]["auc"] > 0.8 > lead["train"]["alone"]["auc"]
    assert partner["train"]["scores_per_person"] == 1
    eventually(lambda: served(*people, "stranger") == (lead["model"]["version"], [True, True, False]))
    lead, _ = learned(3400, 4000)
    eventually(lambda: served(*people) == (lead["model"]["version"], [True, True]))
    assert "may still hold them" in paper.run("forget", people[0], status=1).stderr
    eventually(lambda: served(*people)[1] == [False, True])

    client.cancel(job)
    shop.ended(job)
    (half,), numbers = versions(paper), [one["version"] for one in versions(shop)]
    shop.prepare("models", "promote", "default", numbers[-2])
    assert (half["version"], half["promoted"], served(*people)) == (numbers[-1], True, (numbers[-2], [False, True]))
    for number in *numbers[:-2], numbers[-1], numbers[-2]:
        assert any("/masked/" in file for file in shop.files())
        client.erase("default", number)
    eventually(lambda: not any(job in file for file in shop.files()), shop.files, 30)


def test_the_look_ups_of_a_streams_model_pass_to_its_later_versions(embedded):
    (shop, paper), client = embedded.both, Client(embedded.shop.home.path)
    newcomer, log = {"id": "user-10", "price": 0, "page": "p1"}, clicks.messages(2400, seed=2)
    log = [one | {"user": "nobody"} if one.get("user") == newcomer["id"] else one for one in log]
    job = shop.submit(job_of(embedded, "default", fit_after=1100))

    def learned(start, stop):
        client.post_events("clicks", [one for one in log if start <= int(one["view"][1:]) < stop])
        return final_reports(embedded, job, stop)[0]["model"]["version"]

    def served():
        answer = client.predict("default", [newcomer], deadline_ms=4000)
        return answer["version"], answer["rows"][0]["joint"]

    shop.prepare("models", "promote", "default", version := learned(0, 2000))
    assert served() == (version, False)
    client.add_data("users", pa.table({"user": ["user-11"], "price": [1.0], "page": ["p1"]}), id="user")
    predict = {"model": "default", "live": True, "data": {shop.name: "users"}}
    paper.until(live := shop.submit(embedded.job(predict=predict)), lambda status: status["waiting"])
    paper.prepare("approve", live)
    client.wait(live)
    eventually(lambda: served() == (version, True))
    later = learned(2000, 2400)
    assert shop.client.call("POST", "models", "default", "promote", body={"version": later}) == {"version": later}
    assert served() == (later, True)


def test_mistakes_with_streams_are_refused_at_once(embedded):
    shop, client = embedded.shop, Client(embedded.shop.home.path)
    for path, words in (
        ("kafka://clicks", "runs embedded"),
        ("kafka://host:9092/x", "no server"),
        ("api://x", "nothing"),
    ):
        with pytest.raises(InputError, match=words):
            client.add_data("other", path, label="y", time="at")
    with pytest.raises(InputError, match="needs `time`"):
        client.add_data("other", "api://", label="y")
    for name, events, words in [
        ("nothing", [], "no such data set"),
        ("people", [], "takes no posted events"),
        ("clicks", [{"view": "v", "at": 1}, {"user": "secret"}], 'Event 2 has no "at"'),
        ("clicks", [{"at": 1}] * 10_001, "at most 10,000"),
    ]:
        with pytest.raises(NinefoldError, match=words):
            client.post_events(name, events)
    for job, words in [
        ({"name": "batch", "parties": {shop.name: {"data": "clicks"}}, "train": {}}, "only the lead of an"),
        ({"name": "file", "parties": {shop.name: {"data": "people"}}, "online": {"stream": True}}, "is a table"),
    ]:
        with pytest.raises(InputError, match=words):
            client.submit(job)


def test_a_stream_stops_when_its_partner_withdraws_the_data_set(embedded):
    job = embedded.shop.submit(job_of(embedded, "withdrawn"))
    embedded.paper.until(job, lambda status: status["state"] == "running")
    eventually(
        lambda: [
            task
            for task in embedded.paper.stored(lambda one: one.tasks.all()).values()
            if task.job == job and task.stage
        ]
    )
    embedded.paper.prepare("data", "remove", "people")
    assert "no data set named" in embedded.shop.ended(job)["error"]
