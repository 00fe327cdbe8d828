"""A real gateway, and a partner's end of the stream that is written by hand."""

import contextlib

import pytest

from ninefold.errors import ProtocolError
from ninefold.link.machine import MAX_FRAME_BYTES
from ninefold.link.versions import NEWEST, OLDEST
from ninefold.v1.envelope_pb2 import Header, Probe, Route
from ninefold.v1.link_pb2 import Frame, Hello, Piece
from ninefold_gateway.session import LinkLost
from ninefold_gateway.transport import dial
from tests.support.gateways import JOB, free_address, make_home

HELLO = Frame(hello=Hello(oldest=OLDEST, newest=NEWEST, instance="by hand"))


class Raw:
    def __init__(self, content):
        self.SerializeToString = lambda: content


def header(**fields):
    return Header(**{"version": NEWEST, "job": JOB, "route": Route(attempt=1)} | fields).SerializeToString()


@pytest.fixture
async def careless(tmp_path, shop, paper):
    """The home of a third party that the shop trusts, as it does the paper."""
    home = make_home(tmp_path, "careless")
    await shop.trust(home, free_address())
    await shop.trust(paper.home)
    await paper.trust(shop.home)
    await shop.start()
    await paper.start()
    return home


@contextlib.asynccontextmanager
async def greeted(home, shop):
    async with dial(home, shop.home.card()) as stream:
        await stream.write(HELLO)
        assert (await stream.read()).HasField("hello")
        yield stream


BAD_FRAMES = {
    "oversized": [Frame(number=1, pieces=[Piece(header=header(), data=bytes(MAX_FRAME_BYTES))])],
    "not a frame": [Raw(b"\xff\xff\xff\xff")],
    "an ack of nothing": [Frame(ack=99)],
    "no number": [Frame(pieces=[Piece(header=header(), data=b"bad")])],
    "no header": [Frame(number=1, pieces=[Piece(data=b"bad")])],
    "an endless envelope": [
        Frame(number=number, pieces=[Piece(header=header() * (number == 1), data=bytes(600_000), more=True)])
        for number in (1, 2)
    ],
}


@pytest.mark.parametrize("frames", BAD_FRAMES.values(), ids=BAD_FRAMES)
async def test_a_bad_frame_ends_its_stream_and_no_other(shop, paper, careless, frames):
    arrivals = await shop.tail()
    await paper.send("shop", b"before")
    await arrivals.through(b"before")
    with pytest.raises((LinkLost, ProtocolError)):
        async with greeted(careless, shop) as stream:
            for frame in frames:
                await stream.write(frame)
            while True:
                await stream.read()
    await paper.send("shop", b"after")
    assert set(await arrivals.through(b"after")) == {b"before", b"after"}
    async with greeted(careless, shop) as stream:
        await stream.write(Frame(number=1, pieces=[Piece(header=header(), data=b"mended")]))
        await arrivals.through(b"mended")


async def test_a_bad_envelope_is_dropped_and_the_sender_is_named_by_its_certificate(shop, careless):
    arrivals = await shop.tail()
    versions = [header(version=version) for version in (NEWEST + 1, OLDEST - 1, 0)]
    bad = [b"\xff\xff", *versions, header(job="../../jobs.submit"), header(job="")]
    pieces = [*(Piece(header=one, data=b"bad") for one in bad), Piece(header=header(sender="paper"), data=b"good")]
    async with greeted(careless, shop) as stream:
        await stream.write(Frame(number=1, pieces=pieces))
        assert await arrivals.through(b"good") == [b"good"]
    assert arrivals.headers[0].sender == "careless"


async def test_a_probe_is_answered_and_reaches_no_topic(shop, careless):
    arrivals = await shop.tail()
    pieces = [Piece(header=header(probe=Probe(number=5)), data=bytes(100)), Piece(header=header(), data=b"next")]
    async with greeted(careless, shop) as stream:
        await stream.write(Frame(number=1, pieces=pieces))
        while not (frame := await stream.read()).pieces:
            pass
        assert await arrivals.through(b"next") == [b"next"]
    answer = Header.FromString(frame.pieces[0].header).probe
    assert (answer.number, answer.answer) == (5, True)


@pytest.mark.parametrize("name", ["stranger", "paper"])
async def test_an_unknown_certificate_is_not_even_greeted(tmp_path, shop, careless, name):
    async with dial(make_home(tmp_path / "elsewhere", name), shop.home.card()) as stream:
        with pytest.raises(LinkLost):
            await stream.read()
