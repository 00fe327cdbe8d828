"""The level `noise` is only for what is stored. Every way in refuses it, and names what to use."""

import pytest
import tomli_w

import ninefold
from ninefold.errors import InputError
from ninefold_coordinator.lifecycle.repository import JobRepository
from tests.support import companies

ADVICE = 'Use "encrypted"'
PARTIES = {"shop": {"data": "people.csv"}, "paper": {"data": "people.csv"}}
JOB = {"name": "offer", "parties": PARTIES, "train": {"protection": "noise"}}


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "people.csv").write_text("id,age,y\n1,30,yes\n")
    (tmp_path / "job.toml").write_text(tomli_w.dumps(JOB))
    return companies.Company(tmp_path, "shop")


def test_the_commands_exit_with_2(shop, tmp_path):
    rule = "--id", "id", "--share-with", "paper", "--rule", "protection=noise"
    for done in (
        companies.ninefold("local", "job.toml", "--out", "results", cwd=tmp_path, status=2),
        shop.run("submit", tmp_path / "job.toml", status=2),
        shop.run("data", "add", "people", tmp_path / "people.csv", *rule, status=2),
    ):
        assert ADVICE in " ".join(done.stderr.split())


def test_python_raises_an_input_error(shop):
    for attempt in ninefold.run_local, ninefold.Client(shop.home.path).submit:
        with pytest.raises(InputError, match=ADVICE):
            attempt(JOB)


def test_the_book_behind_http_and_the_bus_refuses_it(shop):
    with pytest.raises(InputError, match=ADVICE):
        shop.stored(lambda party: JobRepository(party).submit(JOB, "0" * 16))
