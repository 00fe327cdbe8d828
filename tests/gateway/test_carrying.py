"""Two real gateways, over mutual TLS."""

import asyncio
import os

import pytest

from ninefold.bus.base import MAX_RECORD_BYTES
from ninefold.link.versions import NEWEST
from ninefold.party.records import Lease
from ninefold_gateway import partner
from tests.support.gateways import free_address, until
from tests.support.relay import Relay

pytestmark = pytest.mark.slow


async def connect(shop, paper, *, to_paper=None, to_shop=None):
    await shop.trust(paper.home, to_paper)
    await paper.trust(shop.home, to_shop)
    await asyncio.gather(shop.start(), paper.start())


def once_each(payloads):
    return list(dict.fromkeys(payloads))


@pytest.mark.parametrize("dialling", ["shop", "paper", "both"])
async def test_envelopes_of_any_size_cross_both_ways_whoever_dials(shop, paper, dialling):
    arrivals = {shop: await shop.tail(), paper: await paper.tail()}
    await connect(
        shop,
        paper,
        to_paper=free_address() if dialling == "paper" else None,
        to_shop=free_address() if dialling == "shop" else None,
    )
    payloads = [b"", os.urandom(MAX_RECORD_BYTES), *(b"%d" % number for number in range(300))]
    for sender, receiver in ((shop, paper), (paper, shop)):
        for payload in payloads:
            await sender.send(receiver.name, payload)
        assert once_each(await arrivals[receiver].through(payloads[-1])) == payloads
        assert {header.sender for header in arrivals[receiver].headers} == {sender.name}


@pytest.mark.parametrize("fault", ["cut", "sender", "receiver"])
async def test_nothing_is_lost_or_reordered_when_the_link_or_a_gateway_goes(shop, paper, fault):
    arrivals, payloads = await paper.tail(), [b"%-20000d" % number for number in range(200)]
    with Relay(paper.home.settings.listen, round_trip=0.02, rate=50e6) as relay:
        await connect(shop, paper, to_paper=relay.address, to_shop=free_address())
        for payload in payloads:
            await shop.send("paper", payload)
        await arrivals.through(payloads[20])
        if fault == "cut":
            with relay.cut():
                await shop.link("paper", lambda report: not report.connected)
        else:
            site = shop if fault == "sender" else paper
            await site.stop()
            await site.start()
        assert once_each(await arrivals.through(payloads[-1])) == payloads


async def test_control_overtakes_bulk(shop, paper):
    control, bulk = await paper.tail(control=True), await paper.tail()
    with Relay(paper.home.settings.listen, rate=2e6) as relay:
        await connect(shop, paper, to_paper=relay.address, to_shop=free_address())
        for number in range(500):  # over a minute's worth
            await shop.send("paper", b"%-50000d" % number)
        await bulk.through(b"%-50000d" % 0)
        await shop.send("paper", b"urgent", control=True)
        await control.through(b"urgent")
        assert relay.carried < 250 * 50_000


async def test_gateways_with_no_version_in_common_each_say_who_must_upgrade(shop, paper, monkeypatch):
    await shop.trust(paper.home)
    await paper.trust(shop.home, free_address())
    await shop.start()
    monkeypatch.setattr(partner, "OLDEST", 7)
    monkeypatch.setattr(partner, "NEWEST", 8)
    await paper.start()
    behind = await shop.link("paper", lambda report: "upgrade" in (report.problem or ""))
    ahead = await paper.link("shop", lambda report: "upgrade" in (report.problem or ""))
    assert behind.problem.endswith("this party must upgrade Ninefold")
    assert ahead.problem.endswith("the partner must upgrade Ninefold")


async def test_a_newer_gateway_speaks_the_version_that_both_know(shop, paper, monkeypatch):
    await shop.trust(paper.home)
    await paper.trust(shop.home)
    await shop.start()
    monkeypatch.setattr(partner, "NEWEST", 8)
    await paper.start()
    assert (await shop.link("paper")).version == (await paper.link("shop")).version == NEWEST


async def test_a_partner_that_is_removed_loses_its_link(shop, paper):
    await connect(shop, paper)
    await shop.link("paper")
    await paper.party.partners.put("shop", None)
    await shop.link("paper", lambda report: "added this party's card" in (report.problem or ""))


async def test_a_deposed_gateway_gives_up_its_link_and_stands_by(shop, paper, caplog):
    await connect(shop, paper)
    await paper.link("shop")
    (heartbeat,) = (await shop.party.heartbeats.all()).values()
    await shop.party.heartbeats.put("rival", heartbeat)
    await shop.party.leases.put("gateway", Lease(holder="rival"))
    await paper.link("shop", lambda report: not report.connected)

    async def stands_by():
        return "now stands by" in caplog.text

    await until(stands_by)
