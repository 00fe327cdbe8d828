"""Two workers in virtual time, whose clocks disagree."""

import pytest

from ninefold.link.stopwatch import Stopwatch, StopwatchReading, divide
from ninefold.v1.envelope_pb2 import Timing


def test_lock_step_is_divided_exactly():
    lead, partner, skew, now = Stopwatch(0), Stopwatch(5000), 5000, 1.0
    lead.wait(0)
    readings = []
    for _ in range(11):
        stamp = partner.stamp("lead", now + skew)
        partner.wait(now + skew)
        lead.hear("partner", stamp, now := now + 0.03)
        lead.resume(now)
        readings.append(lead.read(now := now + 0.01))
        stamp = lead.stamp("partner", now)
        lead.wait(now)
        partner.hear("lead", stamp, (now := now + 0.03) + skew)
        partner.resume(now + skew)
        now += 0.02
    times = divide(readings[0], readings[-1], 10, network_trip=0.05, pipelined=False)
    assert times.parts == pytest.approx({"compute": 0.1, "partner": 0.2, "network": 0.5, "bus": 0.1}, abs=1e-3)


@pytest.mark.parametrize(("idle", "blamed"), [(0.0, "partner"), (0.7, "network")])
def test_in_a_pipeline_a_wait_is_the_networks_only_if_the_partner_waits_too(idle, blamed):
    first, last = StopwatchReading(0, 0, {"p": (0, 0)}, (0, 0)), StopwatchReading(1, 0.6, {"p": (1, idle)}, (2.0, 10))
    assert divide(first, last, 50, network_trip=0.2, pipelined=True).parts[blamed] == pytest.approx(0.6)


class Worker:
    """Each message that it is sent carries its time of arrival."""

    def __init__(self):
        self.now, self.watch, self.inbox, self.readings = 1.0, Stopwatch(0), [], []

    def receive(self):
        arrival, stamp = self.inbox.pop(0)
        self.watch.wait(self.now)
        self.watch.hear("peer", stamp, arrival)
        self.now = max(self.now, arrival)
        self.watch.resume(self.now)

    def compute_and_send(self, seconds, peer, delay):
        self.now += seconds
        peer.inbox.append((self.now + delay, self.watch.stamp("peer", self.now)))
        self.readings.append(self.watch.read(self.now))


@pytest.mark.parametrize("depth", [0, 4])
@pytest.mark.parametrize(
    ("round_trip", "forward_pass", "blamed"), [(0.5, 0.002, ["network"] * 2), (0.0, 0.12, ["partner", "compute"])]
)
def test_each_party_puts_most_of_a_step_down_to_the_slow_side(depth, round_trip, forward_pass, blamed):
    lead, partner, delay = Worker(), Worker(), round_trip / 2 + 0.002
    for step in range(60):
        if step > depth:
            partner.receive()
        partner.compute_and_send(forward_pass, lead, delay)
        lead.receive()
        lead.compute_and_send(0.003, partner, delay)
    for worker, part in zip((lead, partner), blamed, strict=True):
        parts = divide(worker.readings[9], worker.readings[59], 50, round_trip, pipelined=depth > 0).parts
        assert parts[part] > 0.6 * sum(parts.values())


@pytest.mark.parametrize(
    "timing", [Timing(), Timing(clock=2**64 - 1, waited=2**64 - 1, echo=2**64 - 1), Timing(clock=2, held=9)]
)
def test_no_word_of_a_peer_makes_the_parts_negative_or_more_than_the_whole(timing):
    watch = Stopwatch(0)
    watch.hear("p", Timing(clock=1, waited=10**9), 0)
    first = watch.read(0)
    watch.wait(0.5)
    watch.hear("p", timing, 1)
    parts = divide(first, watch.read(1), 3, 0.1, pipelined=False).parts.values()
    assert (min(parts) >= 0, sum(parts)) == (True, pytest.approx(1))
