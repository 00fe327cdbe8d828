"""A job's report, in words."""

import json
import math
from typing import Any

from ninefold.report import exposure

SKIPPED = {
    "label_or_repeat": "only a label or a repeat",
    "not_data": "not data",
    "missing_id": "without an ID",
    "missing_time": "without a time",
    "duplicate": "with a repeated ID",
    "unmatched": "unmatched",
    "no_label": "without a label",
    "no_decision": "without an action or a reward",
}
EVENTS = {
    "waiting": "waiting for a label",
    "corrections": "corrected by a late label",
    "repeats": "dropped as repeats",
    "lag_events": "not yet read",
}
EDGES = {
    "unknown_node": "to an unknown node",
    "self_loop": "from a node to itself",
    "no_weight": "of weight 0",
    "repeated": "repeated",
    "held_out": "held out",
}
METRICS = {
    "accuracy": "accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "conversion_auc": "conversion AUC",
    "recall_at_20": "Recall@20",
    "ndcg_at_20": "NDCG@20",
    "rmse": "RMSE",
    "mae": "MAE",
    "calibration": "calibration",
    "value": "value",
}
POLICIES = {"logged": "logged", "current": "in use before", "alone": "new, without partners"}
ESTIMATORS = {"ips": "IPS", "snips": "self-normalised IPS", "doubly_robust": "doubly robust", "fitted_q": "fitted Q"}


def summarise(report: dict[str, Any]) -> str:
    lines = [f'Job {report["job"]} ("{report["name"]}") {_state(report["state"])}.']
    sections = {"data": _data, "match": _match, "graph": _graph, "train": _train}
    sections |= {"policy": _policy, "predict": _predict}
    if "online" in report:
        sections = {"data": _data, "match": _match, "online": _online, "predict": _predict}
    for name, describe in sections.items():
        for number, line in enumerate(describe(report) if name in report else ()):
            lines.append(f"  {name.capitalize() if number == 0 else '':<9}{line}")
    return "\n".join(lines + [f"  {'Warning':<9}{warning}" for warning in report["warnings"]])


def _state(state: str) -> str:
    return {"succeeded": "succeeded", "failed": "failed"}.get(state) or (
        f"was {state}" if state in ("rejected", "cancelled") else f"is {state.replace('_', ' ')}"
    )


def _data(report: dict[str, Any]) -> list[str]:
    data = report["data"]
    skipped = "".join(f", {count:,} {SKIPPED.get(why, why)}" for why, count in data["skipped"].items() if count)
    return [f"{data['rows']:,} rows read at {report['party']}: {data['used']:,} used{skipped}"]


def _match(report: dict[str, Any]) -> list[str]:
    match = report["match"]
    whole, what = (match["ids"], "IDs shared") if match.get("count_only") else (match["rows"], "rows matched")
    matched = match["matched"] - match.get("negatives", 0)
    share = f" ({matched / whole:.1%})" if 0 < matched <= whole else ""
    lines = [f"{matched:,} {what}, of {report['party']}'s {whole:,}{share}"]
    if "negatives" in match:
        lines.append(f"{match['negatives']:,} unattributed rows of {report['parties'][1]} kept as negative examples")
    if len(keys := match.get("keys", {})) > 1:
        lines.append("; ".join(f"{one['matched']:,} of {one['rows']:,} tried by {kind}" for kind, one in keys.items()))
    if (rates := match.get("label_rate")) and None not in rates.values():
        lines.append(
            f"The label is positive on {rates['matched']:.1%} of them, and on {rates['unmatched']:.1%} of the rest"
        )
    return lines


def _train(report: dict[str, Any]) -> list[str]:
    train = report["train"]
    lines = [f"{train['rows']:,} rows, {pace(train)}"]
    what = "rows" if "graph" not in report else "edges" if "popularity" in train else "nodes"
    lines += _quality(report, f"On {train.get('holdout_rows') or 0:,} held-out {what}:")
    if (popularity := train.get("popularity", {}).get("auc")) is not None:
        lines.append(f"Popularity alone has AUC {popularity:.3f}")
    return lines + _stored(report)


def only_contributed(train: dict[str, Any]) -> bool:
    """Whether this is the report of a one-pass partner, which cannot know which of its rows were trained on."""
    return train.get("holdout_rows", 0) is None


def pace(train: dict[str, Any]) -> str:
    passes = "one pass" if only_contributed(train) else exposure.counted(train["epochs"], "epoch")
    return f"{passes}, {train['rows_per_second']:,.0f} rows a second"


def _policy(report: dict[str, Any]) -> list[str]:
    policy, lines = report["policy"], []
    if policy["value"] is not None:
        values = policies(policy)
        width, sizes = max(map(len, values)), {name: len(interval(one)) for name, one in values.items()}
        lines.append(f"{worth(policy)}, with 95% intervals:")
        for name, one in values.items():
            gain = f"  the new one gains {interval(one['gain'], '+')}" if "gain" in one else ""
            lines.append(f"  {name:<{width}}  {interval(one):<{max(sizes.values())}}{gain}".rstrip())
        others = [(ESTIMATORS[name], one) for name, one in policy.get("estimates", {}).items() if one]
        lines.append(
            f"By {ESTIMATORS[policy['estimator']]}; the effective sample size is {policy['effective_sample_size']:,.0f}"
        )
        lines += [f"By {name}, the new policy has {interval(one)}" for name, one in others if "IPS" in name]
        mix = sorted(policy["actions"], key=lambda one: -one["new"])[:4]
        lines.append(
            "It chooses " + ", ".join(f"{_plain(one['action'])} {one['new']:.0%}" for one in mix if one["new"])
        )
    if promotion := policy.get("promotion"):
        lines.append(f"It is {'in use' if promotion['promoted'] else 'not in use'}: {promotion['reason']}")
    return lines


def _plain(text: str) -> str:
    return json.dumps(text, ensure_ascii=not text.isprintable())


def policies(policy: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each one's value, by its name in words. The new one is last."""
    return {name: policy[key] for key, name in POLICIES.items() if key in policy} | {"new": policy}


def worth(policy: dict[str, Any]) -> str:
    """What a policy's value is."""
    if "episodes" not in policy:
        return f"The mean reward on {policy['rows']:,} held-out decisions"
    return f"The mean return of {policy['episodes']:,} held-out episodes, discounted by {policy['discount']:g}"


def interval(estimate: dict[str, Any], sign: str = "") -> str:
    return "{} ({})".format(*value_and_range(estimate, sign))


def value_and_range(estimate: dict[str, Any], sign: str = "") -> tuple[str, str]:
    """With the digits that the interval's width calls for, since a reward may have any unit."""
    width = estimate["high"] - estimate["low"] or abs(estimate["value"]) / 100 or 1
    digits = min(max(1 - math.floor(math.log10(width)), 0), 8)
    if 0 < abs(estimate["value"]) < 10 ** (1 - digits) and not sign:
        digits += 1
    value, low, high = (f"{estimate[key]:{sign},.{digits}f}" for key in ("value", "low", "high"))
    return value, f"{low} to {high}"


def _graph(report: dict[str, Any]) -> list[str]:
    graph = report["graph"]
    lines = [f"{graph['nodes']:,} nodes, {graph['isolated']:,} of them isolated, and {graph['edges']:,} edges"]
    left_out = graph["skipped"] | {"held_out": graph["held_out"]}
    others = [f"{count:,} {EDGES[why]}" for why, count in left_out.items() if count]
    return [*lines, f"Other edges: {', '.join(others)}"] if others else lines


def _online(report: dict[str, Any]) -> list[str]:
    online, train = report["online"], report.get("train")
    if train is None:
        return [f"Waiting for {online['waits_for']}, with {online['messages']:,} messages so far"]
    scored = online.get("scored", train["rows"])
    which = "matched and labelled" if report["parties"][1:] else "labelled"
    some = f", {train['rows']:,} of them {which}" if scored != train["rows"] else ""
    lines = [f"{scored:,} events{some}, {train['rows_per_second']:,.0f} a second"]
    if others := [f"{online[key]:,} {words}" for key, words in EVENTS.items() if online.get(key)]:
        lines.append(", ".join(others))
    lines += _quality(report, "Scored before they were learned:")
    if online.get("drift") is not None:
        lines.append(f"Drift is {online['drift']:.2f} at most, in {online['drift_column']}")
    if verdict := online.get("verdict"):
        use = "in use" if verdict["promoted"] else "not in use"
        lines.append(f"Versions: {online['published']:,} published, {online['promoted']:,} promoted")
        lines.append(f"The latest is {use}: {verdict['reason']}")
    return lines + _stored(report)


def _quality(report: dict[str, Any], heading: str) -> list[str]:
    train, (lead, *partners), lines = report["train"], report["parties"], []
    joint, alone = train.get("metrics") or {}, train.get("alone") or {}
    if "policy" not in report and any(figure is not None for figure in joint.values()):
        if partners:
            labels = [f"{lead} alone", f"with {' and '.join(partners)}"]
            width = max(map(len, labels))
            lines += [
                heading,
                f"  {labels[0]:<{width}}  {_metrics(alone)}",
                f"  {labels[1]:<{width}}  {_metrics(joint)}",
            ]
            lines += _lift(train)
        else:
            lines.append(f"{heading} {_metrics(joint)}")
    return lines + (_protection(report) if partners else [])


def _stored(report: dict[str, Any]) -> list[str]:
    partners, lines = report["parties"][1:], []
    if model := report.get("model"):
        half = f"; each party holds only its own {'half' if len(partners) == 1 else 'part'}" if partners else ""
        lines.append(f'Stored as "{model["name"]}", version {model["version"]}{half}')
    return lines


def _protection(report: dict[str, Any]) -> list[str]:
    train, lead = report["train"], report["parties"][0]
    level, leak = exposure.level_of(train), train.get("leak", {})
    lines, audit = [f"Protection is {level.name}: {exposure.claim(report)}", *exposure.received(report)], []
    attacks = {
        "one batch's gradients": ("norm", "direction", "residual"),
        "gradients over all epochs": ("norm_over_epochs", "direction_over_epochs", "residual_over_epochs"),
        "gradients, and 40 known decisions": ("reward", "action"),
        "activations, and 40 known labels": ("spectral", "probe"),
    }
    found = {words: max(leak.get(test) or 0 for test in tests) for words, tests in attacks.items()}
    if any(found.values()) and not level.one_pass:
        secrets = "rewards or actions" if "action" in leak else "labels"
        audit.append(f"A partner could tell the {secrets} at least this well (0.5 is a guess, and 1 is all):")
        audit += [f"  AUC {auc:.2f} from {words}" for words, auc in found.items() if auc]
    if columns := list((train.get("recoverable") or {}).items()):
        most = ", ".join(f"{share:.0%} of {name}" for name, share in columns[:3])
        audit.append(f"If {lead} knew your columns for 1,000 people, it could infer for the others at least {most}")
        audit.append(f"That is {exposure.recoverable_basis(train)}")
    return [*lines, *audit, exposure.LOWER_BOUNDS] if audit else lines


def _metrics(metrics: dict[str, Any]) -> str:
    known = [(name, words) for name, words in METRICS.items() if metrics.get(name) is not None]
    return ", ".join(f"{words} {figure_of(name, metrics[name])}" for name, words in known)


def _lift(train: dict[str, Any]) -> list[str]:
    """In the first metric that the task compares. Reports of earlier releases have none."""
    lifts = {"matched rows": train.get("lift"), "all rows": train.get("all_rows", {}).get("lift")}
    lines = []
    for rows, lift in lifts.items():
        name, found = next(iter((lift or {"": {}}).items()))
        if found.get("low") is not None and (rows == "matched rows" or lift != lifts["matched rows"]):
            value, low, high = (figure_of(name, found[key], "+") for key in ("value", "low", "high"))
            lines.append(f"  lift on {rows}: {METRICS[name]} {value} (95% interval {low} to {high})")
    return lines


def figure_of(name: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.4g}" if name in ("rmse", "mae", "value") else f"{value:{sign}.3f}"


def _predict(report: dict[str, Any]) -> list[str]:
    predict, (lead, *partners) = report["predict"], report["parties"]
    if "joint" not in predict:
        return []
    received = exposure.received(report) if partners and "train" not in report else []
    if report["party"] != lead:
        return [f"took part in scoring {predict['joint']:,} rows for {lead}", *received]
    line = f"{predict['rows']:,} rows {'given an action' if 'policy' in report else 'scored'}"
    if partners:
        line += f": {predict['joint']:,} jointly, {predict['rows'] - predict['joint']:,} by {lead}'s own model"
    if "train" not in report and (model := report.get("model")):
        return [line, f'With "{model["name"]}", version {model["version"]}', *received]
    return [line, *received]
