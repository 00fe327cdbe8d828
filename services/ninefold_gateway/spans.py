"""The gateway's spans, for the few envelopes that ask for one. They also measure the network's part of a round trip."""

import time

from opentelemetry.trace import Span

from ninefold.link.machine import ACK_DELAY
from ninefold.link.queue import Parcel
from ninefold.party.party import Party
from ninefold.telemetry.tracing import context_of
from ninefold.v1.envelope_pb2 import Header

MOST_A_SECOND = 50
"""A partner chooses which of its envelopes ask."""


class EnvelopeSpans:
    def __init__(self, party: Party, partner: str) -> None:
        self._tracing, self._partner = party.tracing("gateway"), partner
        self._second, self._started = 0, 0
        self._sending: list[tuple[Parcel, Span, float | None]] = []
        self._carried = 0.0

    def start(self, name: str, header: Header, size: int) -> tuple[Span | None, bytes]:
        """The span, and what to put after the header so that it is the parent of the next."""
        second = int(time.monotonic())
        self._second, self._started = second, self._started * (second == self._second) + 1
        if self._started > MOST_A_SECOND:
            return None, b""
        span = self._tracing.start(name, header.job, header.trace, partner=self._partner, bytes=size)
        return span, Header(trace=context_of(span)).SerializeToString()

    def send(self, parcel: Parcel, header: Header) -> None:
        span, parent = self.start("send", header, len(parcel.payload))
        if span is not None:
            parcel.header += parent
            self._sending.append((parcel, span, time.monotonic() if header.HasField("route") else None))

    def settle(self) -> None:
        for parcel, span, began in self._sending:
            if parcel.delivered:
                span.end()
                self._carried = self._carried if began is None else (self._carried + time.monotonic() - began) / 2
        self._sending = [entry for entry in self._sending if not entry[0].delivered]

    def network_seconds(self, round_trip: float) -> float:
        """What a worker's message waits for the line comes on top of a frame's round trip, once each way."""
        return max(round_trip + 2 * max(self._carried - round_trip, 0) - ACK_DELAY, 0)
