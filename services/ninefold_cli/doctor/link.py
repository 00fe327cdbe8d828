"""Measures the way to a partner with probes, which travel as a job's messages do and are answered by its gateway."""

import asyncio
import secrets
import statistics
import time

from ninefold.bus.base import TopicReader
from ninefold.link.conversation import WINDOW_BYTES
from ninefold.link.versions import OLDEST, RELEASE
from ninefold.party.party import Party
from ninefold.party.topics import inbox_partition
from ninefold.v1.envelope_pb2 import Header, Probe
from ninefold_cli.doctor.finding import Finding
from ninefold_cli.doctor.parts import milliseconds

PATIENCE = 8.0
SMALL_BYTES = 200
FIRST_BULK_BYTES, BULK_BYTES = 8 * 1024, 256 * 1024
BULK_SECONDS = 2.0


async def measure(party: Party, partner: str) -> Finding:
    check, job = f"{partner}: link", secrets.token_hex(8)
    try:
        async with party.bus.tail(party.topics.inbox, inbox_partition(job, 0)) as answers:
            probes = _Probes(party, partner, job, answers)
            await probes.round_trip()  # also waits for a link that is being made
            round_trip = statistics.median([await probes.round_trip() for _ in range(5)])
            rate = await probes.rate(max(BULK_SECONDS, 16 * round_trip))
    except TimeoutError:
        report = await party.links.get(partner)
        return Finding(check, "failed", (report and report.problem) or f"no answer in {PATIENCE:.0f} seconds")
    release = "" if probes.release == RELEASE else f"; it runs Ninefold {probes.release}"
    return Finding(
        check,
        "ok",
        f"round trip {milliseconds(round_trip)}, {8e-6 * rate:,.1f} Mbit/s to it{release}",
        {"round_trip_seconds": round_trip, "bytes_per_second": rate, "release": probes.release},
    )


class _Probes:
    def __init__(self, party: Party, partner: str, job: str, answers: TopicReader) -> None:
        self.release = ""
        self._party = party
        self._partner = partner
        self._job = job
        self._answers = answers
        self._numbered = 0
        self._open: dict[int, int] = {}
        """The sizes of the probes that are not answered yet."""

    async def round_trip(self) -> float:
        began = time.monotonic()
        await self._send(SMALL_BYTES)
        await self._hear()
        return time.monotonic() - began

    async def rate(self, seconds: float) -> float:
        """Bytes a second in the later half of a burst. It grows with what has arrived, so a thin link is not buried."""
        began, arrived = time.monotonic(), 0
        marks = [(began, 0)]
        while time.monotonic() < began + seconds:
            while sum(self._open.values()) < min(arrived + FIRST_BULK_BYTES, WINDOW_BYTES):
                await self._send(min(FIRST_BULK_BYTES + arrived // 16, BULK_BYTES))
            arrived += await self._hear()
            marks.append((time.monotonic(), arrived))
        since, before = max(mark for mark in marks if mark[0] <= began + seconds / 2)
        return (arrived - before) / (marks[-1][0] - since)

    async def _send(self, size: int) -> None:
        self._numbered += 1
        self._open[self._numbered] = size
        key = Header(version=OLDEST, job=self._job, probe=Probe(number=self._numbered)).SerializeToString()
        await self._party.bus.publish(self._party.topics.work_to(self._partner), bytes(size), key=key)

    async def _hear(self) -> int:
        """Waits for an answer, and returns the bytes that are newly answered for."""
        answered = 0
        async with asyncio.timeout(PATIENCE):
            while not answered:
                for record in await self._answers.read():
                    header = Header.FromString(record.key or b"")
                    if (header.sender, header.job) == (self._partner, self._job):
                        answered += self._open.pop(header.probe.number, 0)
                        self.release = header.probe.release[:40]
        return answered
