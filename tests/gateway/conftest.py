import pytest

from tests.support.gateways import Site, make_home


@pytest.fixture
async def shop(tmp_path):
    async with Site(make_home(tmp_path, "shop")) as site:
        yield site


@pytest.fixture
async def paper(tmp_path):
    async with Site(make_home(tmp_path, "paper")) as site:
        yield site
