"""What `ninefold models` prints: a row for each version, and then what can be said of each model."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from ninefold.report.wording import main_figures
from ninefold_cli.output import clock, say, say_table
from ninefold_coordinator.model_versions import ListedModel, ModelVersion, age, by_model

_HEADER = "name", "version", "in use", "parties", "on its holdout", "age of rows", "look-ups", "trained", "job"


def say_models(versions: list[dict[str, Any]]) -> None:
    models = by_model([ModelVersion.model_validate(one) for one in versions])
    rows = [_row(model, version) for model in models for version in model.versions]
    say_table(_HEADER, rows, empty="No models. A job with [train] makes one.")
    for model in models:
        if lines := list(_lines(model)):
            say(f"\n{model.name}:")
            for line in lines:
                say(_indented(line))


def _indented(line: str) -> str:
    """Only a terminal gets a sentence in several lines."""
    if not sys.stdout.isatty():
        return f"  {line}"
    width = shutil.get_terminal_size().columns
    return textwrap.fill(line, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _row(model: ListedModel, version: ModelVersion) -> tuple[object, ...]:
    remark = model.remark_on_holdout(version)
    return (
        version.name,
        version.version,
        "yes" if version.promoted else "pending" if version.awaited and version.awaited.pending else "",
        ", ".join(version.parties),
        main_figures(version.metrics) + (f" ({remark})" if remark else ""),
        "" if version.as_of is None else age(version.as_of),
        "live" if version.live else "",
        clock(version.created),
        version.job,
    )


def _lines(model: ListedModel) -> Iterator[str]:
    for version in model.versions:
        if (awaited := version.awaited) and awaited.pending:
            job = f"job {awaited.job}, which is {awaited.state.replace('_', ' ')},"
            yield f"Version {version.version} is put in use once {job} has prepared its look-ups."
        elif awaited:
            yield f"Version {version.version} was not put in use, since job {awaited.job} ended as {awaited.state}."
    if answers := model.answers:
        spans = {"hour": answers.hour, "day": answers.day}
        shares = (
            f"{one.share} of {one.rows} in the last {span}" for span, one in spans.items() if one.joint + one.alone
        )
        yield f"Live answers that were joint: {', and '.join(shares)}."
    for comparison in model.comparisons:
        yield f"On the same {comparison.rows:,} rows of {comparison.data}, whose people are new to these versions:"
        for version, measured in comparison.versions:
            yield f"  version {version.version}: {main_figures(measured.metrics)}{' (in use)' * version.promoted}"
        if comparison.caveat:
            yield f"  {comparison.caveat}"
    yield from model.notes
