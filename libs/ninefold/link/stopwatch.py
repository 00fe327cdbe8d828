"""Where a worker's time goes. No two clocks are compared.

Every chunk carries how long its sender has waited so far, and echoes the last clock that it heard, as TCP's timestamps
do. While we wait and the peer works, the wait is the peer's. While both wait, a message is on its way.
"""

from collections.abc import Hashable
from typing import NamedTuple

from ninefold.telemetry.records import StepTime
from ninefold.v1.envelope_pb2 import Timing

_MICRO = 1e6


class StopwatchReading(NamedTuple):
    now: float
    waited: float
    peers: dict[Hashable, tuple[float, float]]
    """Each one's clock, and how long it had waited by then."""
    trips: tuple[float, int]
    """The sum of the round trips between workers, and their number."""


class Stopwatch:
    def __init__(self, now: float) -> None:
        self._began, self._trips = now, (0.0, 0)
        self._waits: tuple[float, float | None] = 0.0, None
        self._heard: dict[Hashable, tuple[int, int, float]] = {}

    def wait(self, now: float) -> None:
        self._waits = self._waited(now), now

    def resume(self, now: float) -> None:
        self._waits = self._waited(now), None

    def stamp(self, peer: Hashable, now: float) -> Timing:
        echo, _, heard_at = self._heard.get(peer, (0, 0, now))
        clock, waited, held = (int(one * _MICRO) for one in (now - self._began, self._waited(now), now - heard_at))
        return Timing(clock=clock, waited=waited, echo=echo, held=held)

    def hear(self, peer: Hashable, timing: Timing, now: float) -> None:
        if timing.clock > self._heard.get(peer, (0,))[0]:
            self._heard[peer] = timing.clock, timing.waited, now
            if timing.echo and (trip := now - self._began - (timing.echo + timing.held) / _MICRO) > 0:
                self._trips = self._trips[0] + trip, self._trips[1] + 1

    def read(self, now: float) -> StopwatchReading:
        peers = {peer: (clock / _MICRO, waited / _MICRO) for peer, (clock, waited, _) in list(self._heard.items())}
        return StopwatchReading(now, self._waited(now), peers, self._trips)

    def _waited(self, now: float) -> float:
        before, since = self._waits
        return before if since is None else before + max(now - since, 0)


def divide(
    first: StopwatchReading, last: StopwatchReading, steps: int, network_trip: float, *, pipelined: bool
) -> StepTime:
    """`network_trip` is the part of a round trip that the gateways put down to the network. The rest is the buses'."""
    whole = last.now - first.now
    waited = min(max(last.waited - first.waited, 0), whole)
    idle = whole * min((_idle_share(first.peers.get(peer, end), end) for peer, end in last.peers.items()), default=0)
    trip = (last.trips[0] - first.trips[0]) / max(last.trips[1] - first.trips[1], 1)
    # In lock-step the two never work at once. In a pipeline they do so as much as they can.
    both_waited = min(waited, idle) if pipelined else waited + idle - whole
    on_the_way = min(max(both_waited, 0), waited, 2 * trip * steps)  # a lead may also wait for its other partners
    network = on_the_way * min(network_trip / trip, 1) if trip else 0
    return StepTime(
        steps=steps, compute=whole - waited, bus=on_the_way - network, network=network, partner=waited - on_the_way
    )


def _idle_share(start: tuple[float, float], end: tuple[float, float]) -> float:
    return min(max((end[1] - start[1]) / (end[0] - start[0]), 0), 1) if end[0] > start[0] else 0
