"""Numbers as the report writes them. Every command imports this module, so it imports nothing."""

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
"""The metrics' names in words, in the order in which they are shown."""
LOSSES = ("log_loss", "rmse", "mae")
"""The metrics of which lower is better."""
_MAIN = (("value",), ("recall_at_20",), ("rmse",), ("accuracy",), ("auc", "conversion_auc"), ("log_loss",))
"""A task's main metrics are the first of these that it has."""


def figure_of(metric: str, value: float, sign: str = "") -> str:
    """A metric in the label's own unit has four significant digits, and any other has three decimals."""
    return f"{value:{sign}.4g}" if metric in ("rmse", "mae", "value") else f"{value:{sign}.3f}"


def main_metrics(metrics: dict[str, float | None]) -> list[str]:
    known = ([name for name in names if metrics.get(name) is not None] for names in _MAIN)
    return next(filter(None, known), [])


def main_figures(metrics: dict[str, float | None], most: int | None = None) -> str:
    """Such as "AUC 0.862"."""
    return _figures(metrics, main_metrics(metrics)[:most])


def other_figures(metrics: dict[str, float | None], most: int | None = None) -> str:
    """Those that `main_figures` leaves out."""
    main = main_metrics(metrics)[:most]
    return _figures(metrics, [name for name in METRICS if metrics.get(name) is not None and name not in main])


def _figures(metrics: dict[str, float | None], names: list[str]) -> str:
    return ", ".join(f"{METRICS[name]} {figure_of(name, metrics[name] or 0)}" for name in names)


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{1000 * seconds:.1f} ms"
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
