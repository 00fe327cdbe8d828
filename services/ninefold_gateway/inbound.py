"""Where a partner's envelopes go. Their headers are the partner's word, so each is checked, and none names a topic."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable

from google.protobuf.message import DecodeError

from ninefold.bus.base import Topic
from ninefold.link.queue import Parcel
from ninefold.link.versions import OLDEST, RELEASE
from ninefold.party.party import Party
from ninefold.party.topics import JOB_ID, inbox_partition, live_partition
from ninefold.v1.envelope_pb2 import Header, Probe
from ninefold_gateway.spans import EnvelopeSpans

MAX_OPEN_ANSWERS = 256
"""Probes go unanswered while the partner has not acknowledged this many answers."""
log = logging.getLogger(__name__)


class Inbound:
    def __init__(
        self, party: Party, partner: str, version: int, spans: EnvelopeSpans, answer: Callable[[Parcel], None]
    ) -> None:
        self._spans = spans
        self._party = party
        self._partner = partner
        self._sender: bytes = Header(sender=partner).SerializeToString()
        """Put after a header, this replaces any sender that it names: of a field given twice, the last counts."""
        self._version = version
        self._answer = answer
        self._answers: deque[Parcel] = deque()
        self._complained = False

    async def deliver(self, envelopes: list[tuple[bytes, bytes]]) -> list[Awaitable[None]]:
        """Returns the bus's receipts. An envelope that is refused has none, and is acknowledged like the rest."""
        publish, topics = self._party.bus.publish, self._party.topics
        header = Header()  # one for all, since making one costs as much as parsing into it
        receipts: list[Awaitable[None]] = []
        for raw, payload in envelopes:
            if not self._read(raw, header):
                continue
            probe = header.HasField("probe")
            if probe and not header.probe.answer:
                self._answer_probe(header, len(raw) + len(payload))
                continue
            topic, partition = topics.control, 0
            if header.live:
                topic, partition = topics.live, live_partition(header.route.to_rank)
            elif probe or header.HasField("route"):
                topic, partition = topics.inbox, inbox_partition(header.job, header.route.to_rank)
            if header.spanned:
                receipts.append(await self._deliver_in_span(topic, partition, header, raw, payload))
                continue
            receipt = await publish(topic, payload, key=raw + self._sender, partition=partition)
            if not receipts or receipt is not receipts[-1]:
                receipts.append(receipt)
        return receipts

    async def _deliver_in_span(
        self, topic: Topic, partition: int, header: Header, raw: bytes, payload: bytes
    ) -> Awaitable[None]:
        span, parent = self._spans.start("receive", header, len(payload))
        key, trace = raw + parent + self._sender, Header.FromString(parent).trace
        receipt = await self._party.bus.publish(topic, payload, key=key, partition=partition, trace=trace)
        if span is not None:
            asyncio.ensure_future(receipt).add_done_callback(lambda _: span.end())
        return receipt

    def _read(self, raw: bytes, header: Header) -> bool:
        try:
            header.ParseFromString(raw)
        except DecodeError:
            problem = "its header cannot be read"
        else:
            if not OLDEST <= header.version <= self._version:
                problem = f"it is of protocol version {header.version}, and the link of version {self._version}"
            elif not JOB_ID.fullmatch(header.job):
                problem = "it names no job"
            else:
                return True
        if not self._complained:
            log.warning("Refused an envelope from %s: %s. Further ones go unreported", self._partner, problem)
            self._complained = True
        return False

    def _answer_probe(self, question: Header, size: int) -> None:
        while self._answers and self._answers[0].delivered:
            self._answers.popleft()
        probe = Probe(number=question.probe.number, answer=True, release=RELEASE)
        header = Header(version=self._version, job=question.job, probe=probe).SerializeToString()
        if len(header) <= size and len(self._answers) < MAX_OPEN_ANSWERS:
            self._answers.append(Parcel(header, b""))
            self._answer(self._answers[-1])
