import pytest

from ninefold.errors import InputError
from ninefold.jobs.job import JobFile
from ninefold.spec.resources import Amounts, Resources
from ninefold.spec.settings import Settings

JOB = {"name": "offer", "parties": {"shop": {"data": "people"}}, "train": {}}
PARTY = {"name": "shop", "listen": "127.0.0.1:7400"}


def test_amounts_are_read_in_common_units_and_told_in_words():
    asked = Resources.parse({"cpus": 0.5, "memory": "1.5Gi", "gpus": 2, "disk": "10 GB", "bandwidth": "1Gbit/s"}, "job")
    assert asked.amounts() == Amounts(500, 3 * 2**29, 2, 10**10, 10**9)
    assert asked.amounts().words() == "0.5 CPUs, 1.5 GiB of memory, 2 GPUs, 9.3 GiB of disk and 1,000 Mbit/s"


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"memory": "4"}, "a number and a unit"),
        ({"memory": 4}, "resources.memory"),
        ({"bandwidth": "10MB/s"}, "100Mbit/s"),
        ({"cpu": 2}, "Did you mean `cpus`"),
        ({"gpus": 0.5}, "resources.gpus"),
        ({"cpus": 0}, "resources.cpus"),
    ],
)
def test_a_bad_request_names_its_key(values, said):
    with pytest.raises(InputError, match=said):
        JobFile.parse(JOB | {"resources": values}, "job")


def test_a_request_is_no_part_of_the_terms():
    asking = JobFile.parse(JOB | {"resources": {"cpus": 2, "team": "ads"}}, "job")
    assert asking.terms().canonical() == JobFile.parse(JOB, "job").terms().canonical()


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"teams": {"a": {"share": 0.6}, "b": {"share": 0.5}}}, "add up to 1.1"),
        (
            {"teams": {name: {"share": 0.5, "data": ["people"]} for name in "ab"}},
            'two teams have the data set "people"',
        ),
        ({"kubernetes": {"namespace": "shop", "image": "ninefold"}}, r"needs \[kafka\]"),
        ({"kubernetes": {"namespace": "../nodes", "image": "ninefold"}}, "kubernetes.namespace"),
    ],
)
def test_bad_settings_say_why(values, said):
    with pytest.raises(InputError, match=said):
        Settings.parse(PARTY | values, "party.toml")
