"""Standing rules, against a real store."""

import datetime
import itertools
from types import SimpleNamespace

import pytest

from ninefold.errors import InputError
from ninefold.jobs.job import JobFile, Terms
from ninefold.party import budgets
from ninefold.party.home import Home
from ninefold.party.party import join
from ninefold.party.records import DataSet, Share
from ninefold.spec.settings import Settings
from ninefold.spec.table import TableOptions
from ninefold.spec.training import Training
from ninefold.stage.outcome import ModelHalf, Outcome
from ninefold_cli import registering
from ninefold_cli.assignments import parse_rules
from ninefold_coordinator.consent import admission
from ninefold_coordinator.job import Job

TODAY = datetime.date(2030, 6, 15)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The rules see the date that it shows, which is TODAY until a test changes it."""
    clock = SimpleNamespace(date=TODAY)
    monkeypatch.setattr(budgets, "today", lambda: clock.date)
    return clock


@pytest.fixture
async def party(tmp_path):
    for name in "shop", "bank":
        Home(tmp_path / name).create(Settings(name=name, listen="127.0.0.1:1"))
    async with join(Home(tmp_path / "shop")) as party:
        await registering.trust(party, Home(tmp_path / "bank").card())
        yield party


async def share(party, *rules):
    shares = {"bank": Share(auto_approve=True, local=True, rules=parse_rules(rules, ["bank"])[1]["bank"])}
    data_set = DataSet(path="rows.csv", options=TableOptions(id="id", label="y"), shared_with=shares)
    await registering.register(party, "rows", data_set, loosen=True)


def job(name="a", submitter="bank", **steps):
    file = JobFile.parse({"name": "offer", "parties": {one: {"data": "rows"} for one in ("shop", "bank")}, **steps}, "")
    return Job(id=name, party="shop", terms=file.terms(), submitter=submitter, created=0)


def dp(epsilon, **more):
    return {"train": {"protection": "dp", "epsilon": epsilon, **more}}


def plain(**more):
    return {"train": {"protection": "plain", **more}}


def noisy_job():
    """As an earlier release stored it, or sends it."""
    one = job(train={}, predict={})
    values = one.terms.model_dump()
    values["train"]["protection"] = "noise"
    return one.model_copy(update={"terms": Terms.model_validate(values)})


def half(settings):
    return ModelHalf(path="", weights_sha256="", features={}, settings=settings)


@pytest.mark.parametrize("submitter", ["bank", "shop"])
@pytest.mark.parametrize(
    ("rule", "within", "beyond", "cause"),
    [
        ("steps=count", {"match": {"count_only": True}}, {"match": {}}, "and not match"),
        ("steps=train", {"train": {}}, {"train": {}, "predict": {}}, "and not predict"),
        ("protection=encrypted", {"train": {"task": "regression"}}, dp(1), 'the job has "dp"'),
        ("protection=dp", {"train": {}}, plain(), 'at least the protection "dp"'),
        ("epsilon=1", dp(1), {"train": {}}, 'only the protection "dp" keeps, and the job has "encrypted"'),
        ("cut_width=64", plain(), plain(model="deepfm"), "the job's is 81"),
        ("cut_width=2", plain(model="linear"), plain(model="linear", task="multiclass"), "classes"),
        ("cut_width=2", {"train": {"model": "deepfm"}}, {"train": {"task": "multiclass"}}, "the job's is 8"),
        ("cut_width=1", {"train": {"cut_width": 1}}, {"train": {}}, "the job's is 2"),
        ("cut_width=4", {"policy": {"cut_width": 4}}, {"online": {"cut_width": 5}}, "the job's is 5"),
        ("epsilon=1", dp(1), plain(), 'at least the protection "dp"'),
        ("bank.epsilon=1.5", dp(1.5), dp(2), "bring it to 2"),
    ],
)
async def test_a_job_beyond_a_rule_is_refused_whoever_submits_it(party, submitter, rule, within, beyond, cause):
    await share(party, rule)
    await admission.admit(party, allowed := job(submitter=submitter, **within))
    assert allowed.own.approved
    with pytest.raises(InputError, match=cause) as refusal:
        await admission.admit(party, job(submitter=submitter, **beyond))
    assert refusal.value.public.startswith('its rules for "rows"')


async def test_under_a_rule_that_hides_the_labels_the_leads_own_jobs_have_an_epsilon_of_4(party):
    await share(party, "protection=dp")
    await admission.admit(party, job(submitter="shop", **dp(4)))
    with pytest.raises(InputError, match="`epsilon` of 4 in all"):
        await admission.admit(party, job(submitter="shop", **dp(20)))


@pytest.mark.parametrize("rule", ["cut_width=16", "protection=encrypted"])
async def test_rules_bind_a_stored_model_too(party, rule):
    await share(party, rule)
    scoring = job(predict={"model": "old"})
    await admission.source(party, scoring, scoring.plan[0], half(Training(protection="encrypted", cut_width=2)))
    undeclared = scoring.plan[1]._replace(predicts=False)
    for settings, stage in itertools.product([None, Training(protection="noise")], [*scoring.plan, undeclared]):
        with pytest.raises(InputError, match="The rules"):
            await admission.source(party, scoring, stage, half(settings))


async def test_a_warm_start_is_judged_by_its_terms_and_not_by_the_version_that_it_starts_from(party):
    await share(party, "protection=encrypted")
    warm = job(train={"warm_start": True})
    await admission.source(party, warm, warm.plan[1], half(Training(protection="plain")))


async def test_new_terms_that_name_noise_are_refused_and_the_partner_hears_what_to_use(party):
    await share(party)
    with pytest.raises(InputError, match='Use "encrypted"') as refusal:
        await admission.admit(party, noisy_job())
    assert 'Use "encrypted"' in refusal.value.public


@pytest.mark.parametrize("rule", ["protection=encrypted", "protection=dp", "cut_width=2"])
async def test_a_resumed_noise_job_trains_under_encrypted_but_a_noise_model_of_its_own_counts_as_plain(party, rule):
    resumed, matched = noisy_job(), Outcome(report={"match": {"matched": 10}})
    _, train, predict = resumed.plan
    await share(party, rule)
    await admission.source(party, resumed, train)
    resumed.outcomes = [matched, Outcome(model=half(resumed.terms.training.model_copy(update={"cut_width": 2})))]
    await admission.source(party, resumed, predict)

    resumed.outcomes = [matched, Outcome(model=half(resumed.terms.train))]
    with pytest.raises(InputError, match=r'the job has "noise"|the job\'s is 64'):
        await admission.source(party, resumed, predict)
    await share(party, "protection=plain")
    await admission.source(party, resumed, predict)


def test_a_stored_rule_that_demanded_noise_demands_dp_or_more():
    rules = Share.model_validate_json('{"rules": {"protection": "noise", "steps": ["train"]}}').rules
    assert (rules.protection, rules.steps) == ("dp", ["train"])
    for allowed in dp(1), {"train": {}}:
        assert rules.breach(job(**allowed).terms, "shop", TODAY) is None
    assert 'at least the protection "dp"' in rules.breach(job(**plain()).terms, "shop", TODAY)


async def test_a_rule_that_expires_stops_a_job_at_its_next_stage(party):
    await share(party, f"expires={TODAY + datetime.timedelta(days=1)}")
    await admission.admit(party, waiting := job(train={}))
    await share(party, f"expires={TODAY - datetime.timedelta(days=1)}")
    with pytest.raises(InputError, match="expired on"):
        await admission.source(party, waiting, waiting.plan[1])


async def test_epsilons_add_up_unless_the_answers_are_the_same(party):
    async def train(one):
        await admission.source(party, one, one.plan[1])

    await share(party, "epsilon=3")
    for one in job(**dp(2)), job("b", **dp(2, seed=1)), job("c", **dp(1)):
        await train(one)
    await share(party, "epsilon=3")
    with pytest.raises(InputError, match=r"bring it to 3\.5"):
        await train(job("d", **dp(0.5)))
    await train(job("e", **dp(1)))


async def test_online_answers_are_charged_beside_those_of_training(party):
    online = {"online": dp(1)["train"]}
    await share(party, "epsilon=2.5")
    for one in job(**dp(1)), job("b", **online), job("c", **online):
        await admission.source(party, one, one.plan[1])
    with pytest.raises(InputError, match="bring it to 3"):
        await admission.admit(party, job("d", online=online["online"] | {"window": "1h"}))


async def test_predictions_count_once_a_job_and_start_again_each_day(party, clock):
    async def predict(name, rows):
        one = job(name, train={}, predict={})
        one.outcomes = [Outcome(report={"match": {"matched": rows}}), Outcome(report={"train": {}})]
        await admission.source(party, one, one.plan[2])

    await share(party, "predictions_per_day=1_000")
    for name, rows in ("a", 600), ("a", 600), ("b", 400):
        await predict(name, rows)
    with pytest.raises(InputError, match="today's to 1,001"):
        await predict("c", 1)
    clock.date += datetime.timedelta(days=1)
    await predict("c", 1000)


async def test_a_policy_pays_for_its_predictions_before_the_version_in_use_scores_its_rows(party):
    await share(party, "predictions_per_day=0")
    policy = job(policy={})
    policy.outcomes = [Outcome(report={"match": {"matched": 10}})]
    with pytest.raises(InputError, match="allow 0 predictions a day"):
        await admission.source(party, policy, policy.plan[1])


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("protection", "KEY=VALUE"),
        ("protection=noise", 'Use "encrypted"'),
        ("protection=strong", "should be 'plain', 'dp' or 'encrypted', not"),
        ("protecton=dp", "Did you mean `protection`"),
        ("expires=soon", "should be a date"),
        ("expires=", "should be a date"),
        ("steps=serve", "steps"),
        ("attribution=no", "should be a valid boolean"),
        ("min_ids=few", "should be a valid integer"),
        ("guild.steps=match", "needs --share-with guild"),
    ],
)
def test_a_mistaken_rule_is_named(rule, cause):
    with pytest.raises(InputError, match=cause):
        parse_rules([rule], ["bank"])
