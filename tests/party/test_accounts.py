"""The default limit on the IDs that automatically approved jobs try."""

import datetime

import pytest

from ninefold.jobs.rules import Rules
from ninefold.party.accounts import Account, Spender
from ninefold.party.records import DataSet
from ninefold.spec.table import TableOptions
from ninefold.stage.charges import IdsCharge

MILLION = 1_000_000


def first_day_that_waits(ids, own_ids, jobs_a_day=1, *, automatic=True, padding=0):
    account = Account("rows", "bank", Rules(), TableOptions())
    for day in range(400):
        date = datetime.date(2030, 1, 1) + datetime.timedelta(day)
        for _ in range(jobs_a_day):
            if account.add(IdsCharge(ids, own_ids, padding), Spender(str(day), automatic), date):
                return day
    return None


@pytest.mark.parametrize(("ids", "own_ids"), [(MILLION, 1000), (3000 * MILLION, 1000 * MILLION), (5000, 50 * MILLION)])
def test_a_daily_job_of_an_ordinary_size_never_waits(ids, own_ids):
    assert first_day_that_waits(ids, own_ids) is None


@pytest.mark.parametrize("jobs", [1, 100])
def test_a_sweep_of_a_billion_numbers_waits_at_once_however_it_is_divided(jobs):
    assert first_day_that_waits(1000 * MILLION // jobs, MILLION, jobs) == 0


def test_a_trickle_of_padded_look_ups_never_waits():
    look_ups = 10 * 86_400
    assert first_day_that_waits(8 * look_ups, 1000, padding=7 * look_ups) is None


def test_what_a_person_approved_does_not_count():
    assert first_day_that_waits(1000 * MILLION, MILLION, automatic=False) is None


def test_an_earlier_releases_registration_binds_other_partners_by_the_rules_that_its_shares_have_in_common():
    shares = {"bank": {"rules": {"protection": "dp", "cut_width": 2}}, "guild": {"rules": {"protection": "dp"}}}
    stored = DataSet.model_validate({"path": "rows.csv", "options": {}, "shared_with": shares})
    assert stored.rules_for("telco") == Rules(protection="dp")
