"""Tests of whole parties: real commands, real processes, real TLS."""

import sys
from pathlib import Path

import pytest

from tests.support import forking, hooks
from tests.support.people import write_people


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def tables(tmp_path_factory):
    return write_people(tmp_path_factory.mktemp("people"))


@pytest.fixture(scope="session")
def servers(kafka, redis):
    return kafka, redis


@pytest.fixture
def repeatable(monkeypatch):
    """For parties that a command makes itself: fixes their secrets, so that no model is good or bad by chance."""
    for name, value in hooks.variables(repeatable=True).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def forked_workers(monkeypatch):
    """For parties that a command starts itself: forks their workers, as a `Company` does."""
    for name, value in hooks.variables(forks=sys.platform == "linux" and forking.servers()).items():
        monkeypatch.setenv(name, value)
