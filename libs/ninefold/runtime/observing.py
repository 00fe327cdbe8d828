"""A worker's observer: it samples training steps as spans, and keeps the job's charts up to date."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ninefold.link.stopwatch import Stopwatch, StopwatchReading, divide
from ninefold.party.party import Party
from ninefold.party.task import Task
from ninefold.stage.channel import Peer
from ninefold.stage.observer import Observer
from ninefold.telemetry.records import Charts, Interim, StepTime

SAMPLE_EVERY = 1.0
FIRST_SAMPLE_AFTER = 0.2
MOST_POINTS = 240


class Observing(Observer):
    def __init__(self, party: Party, task: Task, peers: list[Peer]) -> None:
        self.context = task.trace
        """The trace context of the span that is running."""
        self.stopwatch = Stopwatch(time.monotonic())
        self._party, self._job = party, task.job
        self._tracing = party.tracing(task.planned().service)
        self._peers = peers
        self._network_trip, self._reported_at = 0.0, 0.0
        self._window: tuple[StopwatchReading, int, float] | None = None
        self._stepped_at = 0.0
        self._points: deque[tuple[str, float, float]] = deque()
        self._times: deque[StepTime] = deque()
        self._interim: Interim | None = None
        self._stored: Interim | None = None

    @contextlib.contextmanager
    def span(self, name: str, **attributes: str | float) -> Iterator[None]:
        outer = self.context
        try:
            with self._tracing.span(name, self._job, outer, **attributes) as self.context:
                yield
        finally:
            self.context = outer

    def stepped(self, number: int, *, pipelined: bool) -> None:
        """The span of a sampled step divides its time as all steps since the last sample did, on average."""
        before, self._stepped_at = self._stepped_at, (now := time.monotonic())
        if self._window and now < self._window[2]:
            return
        reading = self.stopwatch.read(now)
        if self._window:
            times = divide(self._window[0], reading, number - self._window[1], self._network_trip, pipelined=pipelined)
            self._times.append(times)
            means = {f"{part}_ms": round(1000 * seconds / times.steps, 3) for part, seconds in times.parts.items()}
            since = time.time() - (now - before)
            self._tracing.start("step", self._job, self.context, since, step=number, **means).end()
        self._window = reading, number, now + (SAMPLE_EVERY if self._window else FIRST_SAMPLE_AFTER)

    def plot(self, curve: str, epochs: float, figure: float | None) -> None:
        if figure is not None and math.isfinite(figure):
            self._points.append((curve, round(epochs, 4), float(f"{figure:.5g}")))

    def report(self, sections: dict[str, dict[str, Any]], warnings: Sequence[str] = ()) -> None:
        self._interim = Interim(sections=sections, warnings=list(warnings)).model_copy(deep=True)

    async def store(self, *, now: bool) -> None:
        if not now and time.monotonic() < self._reported_at + SAMPLE_EVERY:
            return
        self._reported_at = time.monotonic()
        links = [await self._party.links.get(peer.party) for peer in self._peers]
        self._network_trip = max((link.network_seconds for link in links if link), default=0)
        await self._tracing.flush()
        if (interim := self._interim) is not self._stored:
            await self._party.interim.put(self._job, interim)
            self._stored = interim
        points, times = list(self._points), list(self._times)
        if points or times:
            await self._party.charts.update(self._job, lambda row: _added(row or Charts(), points, times))
        for queue, taken in (self._points, points), (self._times, times):
            for _ in taken:
                queue.popleft()


def _added(charts: Charts, points: list[tuple[str, float, float]], times: list[StepTime]) -> Charts:
    """A point replaces the later ones, which a recovery has undone. A long curve is thinned where it is densest."""
    for name, epochs, figure in points:
        curve = charts.curves[name] = [
            *(one for one in charts.curves.get(name, []) if one[0] < epochs),
            (epochs, figure),
        ]
        if len(curve) > MOST_POINTS:
            del curve[min(range(1, len(curve) - 1), key=lambda at: curve[at + 1][0] - curve[at - 1][0])]
    for one in times:
        charts.step_time, charts.latest = charts.step_time.plus(one), one
    return charts
