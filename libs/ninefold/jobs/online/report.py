"""What the report says of [online]."""

from ninefold.jobs.match.report import funnel_cards
from ninefold.jobs.online.section import Online
from ninefold.jobs.predict.report import scoring_lines, scoring_tiles
from ninefold.report import exposure, training
from ninefold.report.page import (
    Bar,
    Block,
    Footnote,
    LineChart,
    Page,
    Paragraph,
    ReportCard,
    Series,
    Tile,
    count_bars,
    promotion_pill,
)
from ninefold.report.presenter import Lines, Presenter, Report
from ninefold.report.section import ReportSection
from ninefold.report.train_section import TrainSection
from ninefold.report.wording import capitalised, duration

_CURVES = {
    "running auc": ("Running AUC", "Each event scored before it is learned"),
    "running loss": ("Running loss", "Each event scored before it is learned"),
    "drift": ("Drift", "Stability index of the column that moved most"),
    "lag": ("Lag", "Messages not yet read"),
}
"""The title and the legend of each curve that the lead plots."""


class GateVerdict(ReportSection):
    version: int
    promoted: bool
    reason: str
    events: int
    auc: float | None = None
    loss: float | None = None
    baseline_loss: float | None = None


class OnlineSection(ReportSection):
    """A partner knows only `published`."""

    key = "online"

    waits_for: str = ""
    """The events that a stream must bring before learning can start."""
    messages: int | None = None
    """Only a stream has messages."""
    skipped: dict[str, int] = {}
    events: int = 0
    scored: int | None = None
    matched: int = 0
    waiting: int = 0
    labels: int = 0
    corrections: int = 0
    repeats: int = 0
    lag_events: int = 0
    lag_seconds: float | None = None
    drift: float | None = None
    drift_column: str | None = None
    published: int = 0
    promoted: int | None = None
    verdict: GateVerdict | None = None
    """The gate's verdict on the latest version."""


class OnlinePresenter(Presenter):
    def lines(self, report: Report) -> Lines:
        online, train = report.section(OnlineSection), report.section(TrainSection)
        if online is None:
            return {}
        if train is None:
            return {"Online": [f"Waiting for {online.waits_for}, with {online.messages or 0:,} messages so far"]}
        return {"Online": _lines(report, online, train), "Predict": scoring_lines(report)}

    def page(self, report: Report, curves: Series) -> Page:
        online, train = report.section(OnlineSection) or OnlineSection(), report.section(TrainSection)
        cards = [
            *_curve_cards(curves),
            *_version_cards(report, online.verdict),
            *_event_cards(online),
            *funnel_cards(report),
        ]
        if train is None:
            return Page([], cards, notices=_notices(report, online))
        tiles = [
            *training.quality_tiles(report, train, "scored before learning", prefix="running "),
            *_tiles(online, train),
            *scoring_tiles(report),
        ]
        return Page(tiles, cards + exposure.cards(report, train), caveats=exposure.caveats(report, train))


def _scored(online: OnlineSection, train: TrainSection) -> int:
    """A partner sees only the events that it helped to learn."""
    return train.rows if online.scored is None else online.scored


def _lines(report: Report, online: OnlineSection, train: TrainSection) -> list[str]:
    scored = _scored(online, train)
    which = "matched and labelled" if report.terms.partners else "labelled"
    learned = f", {train.rows:,} of them {which}" if scored != train.rows else ""
    lines = [f"{scored:,} events{learned}, {train.rows_per_second:,.0f} a second"]
    others = {
        "waiting for a label": online.waiting,
        "corrected by a late label": online.corrections,
        "dropped as repeats": online.repeats,
        "not yet read": online.lag_events,
    }
    if any(others.values()):
        lines.append(", ".join(f"{count:,} {words}" for words, count in others.items() if count))
    lines += training.quality_lines(report, train, "Scored before they were learned:")
    lines += exposure.lines(report, train)
    if online.drift is not None:
        lines.append(f"Drift is {online.drift:.2f} at most, in {online.drift_column}")
    if verdict := online.verdict:
        lines.append(f"Versions: {online.published:,} published, {online.promoted or 0:,} promoted")
        lines.append(f"The latest is {'in use' if verdict.promoted else 'not in use'}: {verdict.reason}")
    return lines + training.stored_lines(report)


def _notices(report: Report, online: OnlineSection) -> dict[str, str]:
    if not (online.waits_for and report.state == "running"):
        return {}
    waiting = f"Waiting for {online.waits_for}, which show what the stream's columns hold"
    return {"first-events": f"{waiting}. Messages so far: {online.messages or 0:,}."}


def _tiles(online: OnlineSection, train: TrainSection) -> list[Tile]:
    tiles = [Tile("Events", f"{_scored(online, train):,}", f"{train.rows_per_second:,.0f} a second")]
    if online.messages is not None:
        note = f"{duration(online.lag_seconds or 0)} behind" if online.lag_events else "up to date"
        tiles.append(Tile("Lag", f"{online.lag_events:,}", f"messages, {note}"))
    if online.drift is not None:
        tiles.append(Tile("Drift", f"{online.drift:.2f}", f"most in {online.drift_column}"))
    promoted = "stored here" if online.promoted is None else f"{online.promoted:,} promoted"
    return [*tiles, Tile("Versions", f"{online.published:,}", promoted)]


def _curve_cards(curves: Series) -> list[ReportCard]:
    cards = []
    for curve, (title, legend) in _CURVES.items():
        points = curves.get(curve, [])
        if any(figure for _, figure in points):
            chart = LineChart({legend: points}, f"{title} by events", "Events")
            cards.append(ReportCard(curve.replace(" ", "-"), title, [chart]))
    return cards


def _version_cards(report: Report, verdict: GateVerdict | None) -> list[ReportCard]:
    if verdict is None:
        return []
    blocks: list[Block] = [Paragraph(f"{capitalised(verdict.reason)}.")]
    if verdict.loss is not None and verdict.baseline_loss is not None:
        most = max(verdict.loss, verdict.baseline_loss, 1e-9)
        auc = "" if verdict.auc is None else f", with an AUC of {verdict.auc:.3f}"
        every = report.terms.require(Online).publish_every
        blocks += [
            Bar("Its loss", verdict.loss / most, f"{verdict.loss:.3f}"),
            Bar("A moving average's", verdict.baseline_loss / most, f"{verdict.baseline_loss:.3f}", "warn"),
            Footnote(
                f"On the latest {verdict.events:,} events{auc}. A version is published every {every}, if anything was "
                "learned."
            ),
        ]
    return [ReportCard("versions", f"Version {verdict.version}", blocks, promotion_pill(promoted=verdict.promoted))]


def _event_cards(online: OnlineSection) -> list[ReportCard]:
    """Shows what became of the lead's messages."""
    counts = {
        "Messages": online.messages,
        "Events": online.events,
        "Matched": online.matched,
        "Waiting for a label": online.waiting,
        "Separate labels": online.labels,
        "Late labels": online.corrections,
        "Repeats": online.repeats,
        "Unreadable": sum(online.skipped.values()),
    }
    bars = count_bars({label: count for label, count in counts.items() if count})
    return [ReportCard("events", "Events", bars)] if len(bars) > 1 else []
