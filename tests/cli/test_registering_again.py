"""Registering a data set again loosens nothing unless it is told to, and then says what."""

import json

import pytest

from ninefold import Client
from ninefold.errors import InputError
from tests.support.companies import Company

SHARED = "--share-with=paper"


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "people.csv").write_text("id,age,ssn,y\n1,30,a,1\n2,40,b,0\n")
    company = Company(tmp_path, "shop")
    company.add = lambda *options: company.prepare(
        "data", "add", "people", tmp_path / "people.csv", "--id=id", *options
    )
    company.listed = lambda: json.loads(company.prepare("data", "list", "--json"))[0]
    return company


@pytest.mark.parametrize(
    ("before", "tighter", "looser"),
    [
        ("--rule=steps=train", "--rule=steps=match", "--rule=steps=match,predict"),
        ("--rule=role=lead", "--rule=role=lead", "--rule=role=any"),
        ("--rule=partners=paper", "--rule=partners=", "--rule=partners=paper,telco"),
        ("--rule=protection=dp", "--rule=protection=encrypted", "--rule=protection=plain"),
        ("--rule=cut_width=2", "--rule=cut_width=1", "--rule=cut_width=3"),
        ("--rule=scores_per_person=2", "--rule=scores_per_person=0", "--rule=scores_per_person=3"),
        ("--rule=epsilon=2", "--rule=epsilon=0.5", "--rule=epsilon=2.5"),
        ("--rule=min_ids=500", "--rule=min_ids=501", "--rule=min_ids=499"),
        ("--rule=protocol=ecdh", "--rule=protocol=ecdh", "--rule=role=lead"),
        ("--rule=attribution=false", "--rule=attribution=false", "--rule=attribution=true"),
        ("--rule=jobs_per_day=2", "--rule=jobs_per_day=1", "--rule=jobs_per_day=3"),
        ("--rule=predictions_per_day=2", "--rule=predictions_per_day=0", "--rule=predictions_per_day=3"),
        ("--rule=cache_seconds=2", "--rule=role=lead", "--rule=cache_seconds=3"),
        ("--rule=expires=2030-01-01", "--rule=expires=2029-12-31", "--rule=expires=2030-01-02"),
        ("--rule=paper.cut_width=2", "--rule=cut_width=2", "--rule=paper.cut_width=3"),
        ("--rule=cut_width=2", "--rule=cut_width=2", "--rule=paper.cut_width=2"),
        ("--set=max_ids_total=9", "--set=max_ids_total=8", "--set=max_ids_total=10"),
        ("--set=max_ids_per_job=9", "--set=max_ids_per_job=8", "--set=max_ids_total=1"),
        ("--set=ignore=ssn", "--set=ignore=ssn", "--set=ignore=age"),
        ("--set=ignore=ssn", "--set=ignore=ssn", "--set=features=age"),
        ("--set=ignore=ssn", "--set=ignore=SSN,age", "--set=label=ssn"),
        ("--set=features=age", "--set=ignore=ssn,y", "--set=features=age,ssn"),
        ("--set=label=y", "--set=ignore=y", "--set=ignore=age"),
    ],
)
def test_dropping_or_weakening_needs_the_flag_and_tightening_does_not(shop, before, tighter, looser):
    shop.add(SHARED, before)
    listed = shop.listed()
    for options in [looser], *([] if "cache" in before else [[]]):
        with pytest.raises(InputError, match=r"would loosen it: .*--loosen"):
            shop.add(SHARED, *options)
        assert shop.listed() == listed
    assert "Loosened: " in shop.add(SHARED, looser, "--loosen")
    shop.add(SHARED, before, "--loosen")
    assert "Loosened" not in shop.add(SHARED, tighter)


def test_the_command_exits_with_2_and_names_all_that_would_go_and_the_log_keeps_what_went(shop, tmp_path):
    shop.add(SHARED, "--rule=epsilon=1", "--set=max_ids_total=9", "--set=ignore=ssn")
    again = "data", "add", "people", tmp_path / "people.csv", "--id=id", SHARED, "--rule=epsilon=2"
    changes = ["epsilon=1 becomes epsilon=2", "max_ids_total=9 is dropped", 'the column "ssn" is no longer kept out']
    assert "; ".join(changes) in shop.run(*again, status=2).stderr
    assert json.loads(shop.prepare(*again, "--loosen", "--json"))["loosened"] == changes
    assert json.loads(shop.prepare("audit", "--json"))["entries"][-1]["details"]["loosened"] == changes


def test_withdrawing_a_share_needs_no_flag_and_keeps_its_rules_and_caps(shop):
    shop.add(SHARED, "--rule=protection=dp", "--rule=paper.cut_width=2", "--set=max_ids_total=9")
    assert "own jobs with paper: protection dp; cut_width 2" in shop.add()
    listed = shop.listed()
    assert (listed["shared_with"], listed["rules"], listed["options"]["max_ids_total"]) == ({}, {"protection": "dp"}, 9)
    with pytest.raises(InputError, match="for paper, cut_width=2 is dropped"):
        shop.add(SHARED, "--rule=protection=dp", "--set=max_ids_total=9")


def test_removing_a_partner_keeps_its_rules_for_when_it_is_added_again(shop, tmp_path):
    shop.trust(Company(tmp_path, "paper"))
    shop.add(SHARED, "--rule=paper.protection=encrypted")
    shop.prepare("partner", "remove", "paper")
    assert shop.listed()["withdrawn"] == {"paper": {"protection": "encrypted"}}
    with pytest.raises(InputError, match="for paper, protection=encrypted is dropped"):
        shop.add(SHARED)


def test_an_ignored_column_that_the_new_table_lacks_is_not_missed(shop, tmp_path):
    shop.add("--set=ignore=ssn")
    (tmp_path / "people.csv").write_text("id,age\n1,30\n")
    assert "2 columns" in shop.add()


def test_python_has_the_same_guard(shop, tmp_path):
    client, path = Client(shop.home.path), tmp_path / "people.csv"
    client.add_data("people", path, id="id", rules={"protection": "encrypted"})
    with pytest.raises(InputError, match="loosen=True"):
        client.add_data("people", path, id="id")
    assert client.add_data("people", path, id="id", loosen=True) == ["protection=encrypted is dropped"]


def test_the_list_marks_a_share_that_has_expired_or_names_no_partner(shop, tmp_path):
    shop.trust(Company(tmp_path, "paper"))
    shop.add(SHARED, "--share-with=papre", "--rule=paper.expires=2020-01-01")
    assert shop.listed()["void_shares"] == {"paper": "expired", "papre": "not a partner"}
    assert "paper (expired; expires 2020-01-01), papre (not a partner)" in shop.prepare("data", "list")
