"""A model named "offer", served by a `Partnership`."""

import time

import pytest

import ninefold
from ninefold_trainer.serving.served_model import PARTNERS_LOAD_WITHIN
from tests.support.companies import LIBERAL, eventually, rule_options
from tests.support.hooks import RULES_READ

TRAIN = {"epochs": 2, "protection": "plain", "bottom": [32, 16]}


def share(pair, *rules, options=()):
    """Registers the paper's data set again, and waits until its replica goes by the new rules."""
    path = pair.paper.stored(lambda party: party.data_sets.get("people")).path
    sharing = "--share-with", pair.shop.name, "--auto-approve", "--loosen", *rule_options(*LIBERAL, *rules)
    pair.paper.prepare("data", "add", "people", path, "--id", "id", *sharing, *options)
    wanted = pair.paper.stored(lambda party: party.data_sets.get("people")).shared_with[pair.shop.name].rules
    eventually(lambda: (pair.paper.hooks / RULES_READ).read_text() == wanted.model_dump_json(), "the new rules")


def trained(pair, **train):
    """Each person's batch score."""
    job = pair.shop.submit(pair.job(train=TRAIN | train, predict={}))
    return batch_scores(pair, job)


def batch_scores(pair, job):
    pair.shop.report(job)
    return {row["id"]: row for row in pair.shop.table(job, "scores.parquet").to_pylist()}


def ask(pair, *rows, model="offer", **options):
    rows = [row if isinstance(row, dict) else {"id": row} for row in rows]
    return ninefold.Client(pair.shop.home.path).predict(model, rows, **{"deadline_ms": 4000} | options)


def first_answer(request):
    """Asks once, unless the machine is so busy that the lead gives up waiting for its partner's replica to start."""
    began, answer = time.monotonic(), request()
    if time.monotonic() - began < PARTNERS_LOAD_WITHIN:
        return answer
    eventually(lambda: any(row["joint"] for row in request()["rows"]))
    return request()


def joint(pair, *people, **options):
    return [row["joint"] for row in ask(pair, *people, **options)["rows"]]


def alike(rows):
    return [row | {"score": pytest.approx(row["score"], abs=1e-4)} for row in rows]


def matched(scores):
    return [person for person, row in scores.items() if row["joint"]]


def check_under_load(answers, scores):
    """No request failed, and every joint score is one version's, whole."""
    assert {answer.status for answer in answers} == {200}
    bodies = [answer.body for answer in answers]
    for body in bodies:
        if (row := body["rows"][0])["joint"]:
            assert [row] == alike([scores[body["version"]][row["id"]]])
    return bodies
