"""The lead's figures: about once a second while it learns, and for the report."""

import time
from typing import Any

from ninefold.evaluation.metrics import Metrics
from ninefold.jobs.online.events.feed import EventBatch, Feed, Opening
from ninefold.jobs.online.learning.drift import Drift
from ninefold.jobs.online.learning.setup import OnlineSetup
from ninefold.protection.audit import leak
from ninefold.report.train_section import TrainSection
from ninefold.stage.context import StageContext

_REPORT_EVERY, _AUDIT_EVERY = 1.0, 15.0


class OnlineReporter:
    def __init__(self, context: StageContext, setup: OnlineSetup, feed: Feed, opening: Opening) -> None:
        self._context, self._setup, self._feed, self._drift = context, setup, feed, Drift(opening.first)
        self._clocked_at: float | None = None
        self._audited_at = -float("inf")
        self._leak: Metrics = {}
        self.report()

    def clock(self) -> None:
        """Starts the clock, if it is not running. Call it before a lot is learned."""
        self._clocked_at = self._clocked_at or time.monotonic()

    def learned(self, lot: EventBatch) -> None:
        now = time.monotonic()
        if len(lot.events):
            self._setup.seconds += now - (self._clocked_at or now)
            self._clocked_at = now
            self._drift.watch(lot.events)
        elif not self._setup.events:
            self._clocked_at = None
        if now >= self._reported_at + _REPORT_EVERY:
            self.report(audit=now >= self._audited_at + _AUDIT_EVERY)

    def report(self, *, audit: bool = True) -> dict[str, dict[str, Any]]:
        context, setup, plan = self._context, self._setup, self._setup.plan
        self._reported_at: float = time.monotonic()
        metrics = setup.running.metrics()
        if audit and setup.endpoints and setup.rows:
            self._leak, self._audited_at = (
                leak.worst([endpoint.leak() for endpoint in setup.endpoints]),
                self._reported_at,
            )
        train = plan.report(setup.rows, setup.seconds)
        train.metrics, train.alone = metrics, setup.alone.metrics() if setup.own else metrics
        self._add_disclosure(train)
        if setup.version:
            train.weights_sha256 = setup.weights_sha256
        learner, figures = setup.own or setup.main, self._feed.figures()
        assert learner is not None
        pool = learner.pool
        context.progress(figures.pop("progress", 0))
        online = {
            **figures,
            "scored": setup.events,
            "published": setup.published,
            "promoted": setup.promoted,
            "verdict": setup.verdict,
            "embeddings": {"held": pool.held, "admitted": pool.admitted, "evicted": pool.evicted},
            **self._drift.figures(),
        }
        sections: dict[str, dict[str, Any]] = {"train": train.stored(), "online": online}
        if setup.version:
            sections["model"] = {"name": context.terms.name, "version": setup.version}
        context.observer.report(sections, setup.warnings + self._feed.warnings())
        curves = {
            "running auc": metrics.get("auc"),
            "running loss": metrics.get("log_loss", metrics.get("rmse")),
            "drift": online["drift"],
            "lag": online.get("lag_events"),
        }
        for curve, figure in curves.items():
            context.observer.plot(curve, setup.events, figure)
        return sections

    def _add_disclosure(self, train: TrainSection) -> None:
        """States how many numbers the lead has received, and what the partners could tell of the labels."""
        setup = self._setup
        if setup.layers:
            train.cut_width = max((share.shape[2] for share in setup.layers.shares.values()), default=None)
            train.scores_per_person, train.leak = train.cut_width or 0, dict(leak.NO_LEAK)
        elif setup.endpoints:
            train.scores_per_person = setup.asks.most * setup.design.cut_width
            if self._leak:
                train.leak = self._leak
