"""Under `encrypted`, a partner has one half for all versions of an online job, and does not see which is in use."""

import asyncio
from types import SimpleNamespace

import pytest

from ninefold.models.registry import RegisteredModel, Version
from ninefold.spec.table import TableOptions
from ninefold.stage.outcome import ModelHalf, ServedRows
from ninefold.tasks import stop
from ninefold_trainer.serving.served_model import ServedModel
from tests.jobs.online.events.streams import party_in


def version(number, job="first", *, one_pass=True):
    rows = ServedRows(name="training", path=f"rows {number}", data_set="clicks", ids=TableOptions())
    half = ModelHalf(path="", weights_sha256="", features={}, rows=rows, shares_sha256="" if one_pass else None)
    return Version(version=number, job=job, created=0, parties=["shop", "paper"], half=half, online=True)


def test_a_partner_finds_its_half_by_any_version_of_the_job():
    model = RegisteredModel(name="offer", lead="shop", versions=[version(4), version(7, "second", one_pass=False)])
    assert [model.partners_half(key).version for key in ("first", "first.2", "second.7")] == [4, 4, 7]
    assert [model.partners_half(key) for key in ("second", "second.6", "third.4")] == [None] * 3
    for number, key, half in (2, "first", 4), (7, "second.7", 7), (6, "second.6", None), (4, "third.4", None):
        model.follow(number, key)
        assert (model.in_use and model.in_use.version) == half


@pytest.mark.parametrize(("one_pass", "sessions"), [(True, 2), (False, 3)])
async def test_promoting_a_version_of_the_same_job_opens_no_session(tmp_path, one_pass, sessions):
    connected, versions = [], [version(1, one_pass=one_pass), version(2, one_pass=one_pass), version(3, "second")]

    async def connect(partner):
        connected.append(partner)
        await asyncio.Future()

    async def load(build, version, tables):
        return SimpleNamespace(origin=version.job, partners=["paper"], lookups=None, cut_width=2)

    async def note_use(model, version):
        pass

    async with party_in(tmp_path) as party:
        served = ServedModel(
            party,
            "offer",
            SimpleNamespace(load=load, note_use=note_use, release_soon=list),
            SimpleNamespace(connect=connect),
        )
        running = asyncio.create_task(served.run())
        for number in 1, 2, 3:
            model = RegisteredModel(name="offer", lead="shop", versions=versions, promotions=[number])
            await party.models.put("shop/offer", model)
            await served.settle()
            assert (await served.in_use()).version.version == number
        await served.settle()
        await stop(running)
    assert len(connected) == sessions
