"""`demo` and `local`: all parties on one machine."""

from pathlib import Path
from typing import Annotated

import typer

from ninefold_cli.options import Format, FormatOption, JobFileArgument, JsonOption, OutOption
from ninefold_cli.output import notice, say, say_json

HomesOption = Annotated[
    Path | None, typer.Option("--home", metavar="DIR", help="Keep the parties and their models here, for the next run.")
]


def demo(out: OutOption = Path("ninefold-demo"), home: HomesOption = None, json: JsonOption = False) -> None:
    """Generate two companies' ad data, then match, train and predict."""
    from ninefold_cli.demo import write_demo

    job_file = write_demo(out)
    notice(f"Generated a retailer's and a media company's data in {out}. Starting both parties.")
    local(job_file, out, Format.parquet, home, json)
    if not json:
        say(f"To use your own files, copy {job_file}, edit it, and run `ninefold local JOB.toml --out DIR`.")


def local(
    job_file: JobFileArgument,
    out: OutOption,
    table_format: FormatOption = Format.parquet,
    home: HomesOption = None,
    json: JsonOption = False,
) -> None:
    """Run all of a job's parties here. In its file, `data` is a path."""
    from ninefold.errors import InputError, NinefoldError
    from ninefold_cli.local import run_local
    from ninefold_cli.summary import summarise

    reports = list(run_local(job_file, out, home, table_format).values())
    if json:
        say_json(reports[0])
    warnings = list(dict.fromkeys(warning for report in reports for warning in report["warnings"]))
    failed = [report for report in reports if report["state"] != "succeeded"]
    for warning in warnings if failed else ():
        notice(f"Warning: {warning}")
    for report in failed:
        if report["bad_input"]:
            raise InputError(f"at {report['party']}: {report['error']}")
    if failed:
        raise NinefoldError("\n".join(f"at {report['party']}: {report['error']}" for report in failed))
    if not json:
        say(summarise(reports[0] | {"warnings": warnings}))
        say(f"Results are in {' and '.join(str(out / report['party']) for report in reports)}.")
