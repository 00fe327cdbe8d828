import asyncio

import pytest

from ninefold.errors import NinefoldError
from ninefold.party.home import Home
from ninefold.party.party import join
from ninefold.spec.settings import Settings
from ninefold.store.base import Write


@pytest.fixture
async def party(tmp_path):
    (home := Home(tmp_path)).create(Settings(name="shop", listen="127.0.0.1:1"))
    async with join(home) as party:
        await asyncio.gather(*(party.audit.add("approved", width=number, share=number / 3) for number in range(4)))
        yield party


async def test_entries_written_at_once_form_one_chain(party):
    entries = await party.audit.read()
    assert [entry.number for entry in entries] == [1, 2, 3, 4]
    assert sorted(entry.details["width"] for entry in entries) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: {"2": rows["2"].replace(b"approved", b"rejected")},
        lambda rows: {"2": rows["2"].replace(b'"width":', b'"width":1') if b'"width":0' not in rows["2"] else b"{}"},
        lambda rows: {"2": None},
        lambda rows: {"4": None},
        lambda rows: {"head": None},
        lambda rows: {"2": rows["3"], "3": rows["2"]},
        lambda rows: {"5": rows["4"]},
        lambda rows: {"1": b"not JSON"},
    ],
)
async def test_a_change_in_the_store_shows(party, change):
    rows = change(await party.store.scan("audit"))
    await party.store.commit(*(Write("audit", key, value) for key, value in rows.items()))
    with pytest.raises(NinefoldError, match="has been changed"):
        await party.audit.read()
