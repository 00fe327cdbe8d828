"""Prometheus metrics. All but two counters are read from the store, so any coordinator gives the whole party's."""

import re
import time
from collections import Counter
from typing import get_args

from fastapi import Response
from fastapi.responses import PlainTextResponse

from ninefold.party.party import Party
from ninefold_coordinator import overview
from ninefold_coordinator.api.access import Routers
from ninefold_coordinator.lifecycle.repository import JobRepository
from ninefold_coordinator.party_status import State
from ninefold_coordinator.serving.answer_counts import histories
from ninefold_coordinator.serving.prediction_router import PredictionRouter

_CREATED = re.compile(rb"(# \w+ )?ninefold_\w+_created\b")
_LINK = {
    "connected": ("link_up", "Whether the gateways are connected"),
    "round_trip_seconds": ("link_round_trip_seconds", "From a frame to its ack, smoothed"),
    "bytes_per_second": ("link_bytes_per_second", "The best recent rate towards the partner"),
    "window_bytes": ("link_window_bytes", "How much may be unacknowledged"),
}


def add_routes(routers: Routers, party: Party, router: PredictionRouter) -> None:
    repository = JobRepository(party)

    @routers.viewer.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        from prometheus_client import CollectorRegistry, Gauge, generate_latest
        from prometheus_client import Counter as Total

        registry = CollectorRegistry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"ninefold_{name}", meaning, labels, registry=registry)

        rows, jobs = await repository.listing.rows(), gauge("jobs", "How many jobs are in each state", "state")
        counts = Counter(row["status"]["state"] for row in rows)
        for state in get_args(State):
            jobs.labels(state).set(counts[state])
        gauge("approvals_waiting", "Jobs that wait for this party's approval").set(
            len(await repository.listing.inbox())
        )

        progress = gauge("job_progress", "The share of its step that a running job has done", "job_id", "step")
        step_time = gauge("step_seconds", "A running job's latest training step, by where it went", "job_id", "part")
        await repository.listing.add_progress(running := [row for row in rows if row["status"]["state"] == "running"])
        for status in (row["status"] for row in running):
            progress.labels(status["job"], status["step"]).set(status["progress"])
            if (charts := await party.charts.get(status["job"])) and charts.latest.steps:
                for part, seconds in charts.latest.parts.items():
                    step_time.labels(status["job"], part).set(seconds / charts.latest.steps)

        links = {field: gauge(*about, "partner") for field, about in _LINK.items()}
        resends = Total("ninefold_link_resends", "Frames sent again on this stream", ["partner"], registry=registry)
        for partner in await overview.partners(party):
            resends.labels(partner.name).inc(partner.link.resends)
            for field, metric in links.items():
                if (value := getattr(partner.link, field)) is not None:
                    metric.labels(partner.name).set(value)

        rows_served = Total("ninefold_predictions", "Rows scored live through this API", ["how"], registry=registry)
        for how in ("joint", "alone"):
            rows_served.labels(how).inc(router.counts[how])
        refused = Total("ninefold_predictions_refused", "Requests that this API answered with 429", registry=registry)
        refused.inc(router.counts["refused"])
        recent = gauge("predictions_last_hour", "Rows scored live through all of this party's APIs", "model", "how")
        for model, history in (await histories(party).all()).items():
            hour = history.recent(time.time()).hour
            recent.labels(model, "joint").set(hour.joint)
            recent.labels(model, "alone").set(hour.alone)

        alive, services = (
            gauge("services", "Instances with a fresh heartbeat", "service"),
            await overview.services(party),
        )
        for name in ("gateway", "coordinator", "matcher", "trainer"):
            alive.labels(name).set(sum(one.alive for one in services if one.service == name))
        lines = (line for line in generate_latest(registry).splitlines(keepends=True) if not _CREATED.match(line))
        return Response(b"".join(lines), media_type="text/plain; version=0.0.4; charset=utf-8")
