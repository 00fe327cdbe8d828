"""What tests need from outside the repository. Without it they skip and say why, except in CI, where they fail."""

import os
from pathlib import Path

import pytest

from tests.support.servers import Kafka, Missing, Redis


def go_without(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets."""
    folder = os.environ.get("NINEFOLD_TEST_DATA")
    if not folder:
        go_without("No real data: set NINEFOLD_TEST_DATA to the folder that holds bank, credit and criteo.")
    if not Path(folder).is_dir():
        go_without(f"No real data: NINEFOLD_TEST_DATA names {folder}, which is not a folder.")
    return Path(folder).resolve()


def serving(kind):
    try:
        with kind() as server:
            yield server
    except Missing as missing:
        go_without(str(missing))


@pytest.fixture(scope="session")
def kafka():
    """One broker for the whole run. A test uses topics of its own, and starts the broker again if it stops it."""
    yield from serving(Kafka)


@pytest.fixture(scope="session")
def redis():
    """One server for the whole run. A test uses party names of its own, and starts the server again if it stops it."""
    yield from serving(Redis)
