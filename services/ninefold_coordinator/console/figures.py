"""What a job's page draws, from its report and its charts."""

from typing import Any, NamedTuple

from ninefold.report.summary import (
    EDGES,
    METRICS,
    POLICIES,
    SKIPPED,
    figure_of,
    only_contributed,
    pace,
    policies,
    value_and_range,
)
from ninefold.telemetry.records import Charts, StepTime
from ninefold_coordinator.console.drawing import Axis, Lines, lines
from ninefold_coordinator.job import Job

Report = dict[str, Any]

ATTACKS = {
    "One batch's gradients": {"norm": "Length", "direction": "First direction", "residual": "Last directions"},
    "Gradients over all epochs": {
        "norm_over_epochs": "Length",
        "direction_over_epochs": "First direction",
        "residual_over_epochs": "Last directions",
    },
    "Gradients, and 40 known decisions": {"reward": "The reward", "action": "The action"},
    "The partner's activations": {"spectral": "First direction", "probe": "With 40 known labels"},
}
RUNNING = {
    "running auc": ("Running AUC", "Each event scored before it is learned"),
    "running loss": ("Running loss", "Each event scored before it is learned"),
    "drift": ("Drift", "Stability index of the column that moved most"),
    "lag": ("Lag", "Messages not yet read"),
}
_EVENTS = {
    "messages": "Messages",
    "events": "Events",
    "matched": "Matched",
    "waiting": "Waiting for a label",
    "labels": "Separate labels",
    "corrections": "Late labels",
    "repeats": "Repeats",
}
PARTS = {"compute": "Own compute", "bus": "Bus", "network": "Network", "partner": "Waiting for the partner"}


class Tile(NamedTuple):
    label: str
    value: str
    note: str


class Lift(NamedTuple):
    metric: str
    axis: Axis
    rows: dict[str, dict[str, float]]


def steps(job: Job, progress: float) -> dict[str, float]:
    """Each section's share done."""
    shares: dict[str, list[float]] = {}
    for number, stage in enumerate(job.plan):
        running = job.own.state == "running" and number == job.own.stage
        shares.setdefault(stage.section, []).append(1 if number < job.own.done else progress * running)
    return {section: sum(own) / len(own) for section, own in shares.items()}


def tiles(report: Report) -> list[Tile]:
    found, train, online = [], report.get("train", {}), report.get("online")
    if graph := report.get("graph"):
        found.append(Tile("Nodes", f"{graph['nodes']:,}", f"{graph['edges']:,} edges, {graph['isolated']:,} isolated"))
    if match := report.get("match"):
        whole, what = (match["ids"], "IDs shared") if match.get("count_only") else (match["rows"], "Rows matched")
        matched = match["matched"] - match.get("negatives", 0)
        share = f"{matched / whole:.1%} of {whole:,}" if 0 < whole >= matched else f"from {whole:,}"
        found.append(Tile(what, f"{matched:,}", share))
    if (policy := report.get("policy")) and policy["value"] is not None:
        found += _policy_tiles(policy)
    elif name := next(
        (name for name in METRICS if train.get("metrics", {}).get(name) is not None and name != "log_loss"), None
    ):
        alone = train["alone"].get(name) if report["parties"][1:] else None
        label = f"Running {METRICS[name]}" if online else METRICS[name][0].upper() + METRICS[name][1:]
        note = "scored before learning" if online else f"on {train['holdout_rows']:,} held-out rows"
        note = note if alone is None else f"{figure_of(name, alone)} alone"
        found.append(Tile(label, figure_of(name, train["metrics"][name]), note))
    if online:
        found += _online_tiles(online, train) if train else []
    elif train:
        label = "Rows contributed" if only_contributed(train) else "Rows trained on"
        found.append(Tile(label, f"{train['rows']:,}", pace(train)))
    if "joint" in (predict := report.get("predict", {})):
        found.append(Tile("Rows scored", f"{predict['rows']:,}", f"{predict['joint']:,} jointly"))
    return found


def _policy_tiles(policy: Report) -> list[Tile]:
    gain, rival = (policy["current"], "the version before") if "current" in policy else (policy["logged"], "the log")
    value, ends = value_and_range(gain["gain"], "+")
    return [
        Tile("Gain", value, f"{ends}, over {rival}"),
        Tile(
            "Effective sample size", f"{policy['effective_sample_size']:,.0f}", f"of {policy['rows']:,} held-out rows"
        ),
    ]


def values(policy: Report) -> Axis:
    """For the intervals of all policies."""
    return Axis.over(one[end] for one in policies(policy).values() for end in ("low", "high"))


def largest_share(policy: Report) -> float:
    return float(max(one[key] for one in policy["actions"] for key in mix(policy)))


def mix(policy: Report) -> dict[str, str]:
    """The policies whose shares of the actions are known, with their names."""
    return {key: name for key, name in (POLICIES | {"new": "new"}).items() if key in policy["actions"][0]}


def _online_tiles(online: Report, train: Report) -> list[Tile]:
    found = [Tile("Events", f"{online.get('scored', train['rows']):,}", f"{train['rows_per_second']:,.0f} a second")]
    if "messages" in online:
        note = f"{duration(online['lag_seconds'])} behind" if online["lag_events"] else "up to date"
        found.append(Tile("Lag", f"{online['lag_events']:,}", f"messages, {note}"))
    if online.get("drift") is not None:
        found.append(Tile("Drift", f"{online['drift']:.2f}", f"most in {online['drift_column']}"))
    promoted = f"{online['promoted']:,} promoted" if "promoted" in online else "stored here"
    return [*found, Tile("Versions", f"{online['published']:,}", promoted)]


def events(online: Report) -> dict[str, int]:
    """What became of a lead's messages."""
    counts = {label: online.get(key, 0) for key, label in _EVENTS.items()}
    counts["Unreadable"] = sum(online.get("skipped", {}).values())
    return {label: count for label, count in counts.items() if count}


def running(charts: Charts, curve: str, label: str) -> Lines | None:
    points = charts.curves.get(curve, [])
    return lines({label: points}) if any(figure for _, figure in points) else None


def funnel(report: Report) -> tuple[dict[str, int], str]:
    """How many rows reached each point, and what became of the others."""
    if graph := report.get("graph"):
        left = [f"{count:,} {EDGES[why]}" for why, count in graph["skipped"].items() if count]
        held = {"Edges held out": graph["held_out"]} if graph["held_out"] else {}
        return {"Edges read": graph["rows"], "Edges in the graph": graph["edges"]} | held, ", ".join(left)
    if not (data := report.get("data") or report.get("match")):
        return {}, ""
    counts, match = {"Read": data["rows"]}, report.get("match")
    if match:
        counts |= {
            "Offered for matching": match["rows"] - sum(match["skipped"].values()),
            "Shared" if match.get("count_only") else "Matched": match["matched"],
        }
    if (train := report.get("train")) and "online" not in report and not only_contributed(train):
        counts |= {"Trained on": train["rows"], "Held out": train["holdout_rows"]}
    left = [f"{count:,} {SKIPPED.get(why, why)}" for why, count in data["skipped"].items() if count]
    return counts, ", ".join(left)


def lift(train: Report) -> Lift | None:
    lifts = {"Matched rows": train.get("lift"), "All rows": train.get("all_rows", {}).get("lift")}
    name = next(iter(train.get("lift") or [""]))
    rows = {which: own[name] for which, own in lifts.items() if own and own[name]["low"] is not None}
    if not rows:
        return None
    return Lift(name, Axis.over([0, *(value for one in rows.values() for value in one.values())]), rows)


def curves(charts: Charts, figure: str) -> Lines | None:
    return lines({rows.title(): charts.curves.get(f"{rows} {figure}", []) for rows in ("training", "validation")})


def calibration(train: Report) -> Lines | None:
    points = [
        (one["predicted"], one["observed"]) for one in train.get("calibration_curve", ()) if None not in one.values()
    ]
    return lines({"A tenth of the held-out rows": points}, square=True)


def verdict(times: StepTime, job: Job) -> tuple[str, str]:
    """The part that takes longest, and that in words."""
    part = max(times.parts, key=times.parts.__getitem__)
    share, peers = f"{times.parts[part] / (sum(times.parts.values()) or 1):.0%} of a step", " or ".join(job.peers)
    return part, {
        "compute": f"This party sets the pace: its own compute takes {share}.",
        "bus": f"The buses and gateways set the pace: they take {share}.",
        "network": f"The network sets the pace: it takes {share}.",
        "partner": f"The partner sets the pace: waiting for {peers} to compute takes {share}.",
    }[part]


def tone(moment: str) -> str:
    """Of a line on the timeline."""
    if moment.startswith(("Attempt", "Resumed")):
        return "recovery"
    return next((state for state in ("failed", "rejected", "succeeded") if moment.lower().startswith(state)), "plain")


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.{int(seconds < 0.1)}f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
