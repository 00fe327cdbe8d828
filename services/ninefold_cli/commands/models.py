"""`models`: this party's halves of trained models."""

from pathlib import Path
from typing import Any

import typer

from ninefold.report.wording import figure_of
from ninefold_cli.commands.jobs import connect
from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import clock, say, say_json, say_table

app = typer.Typer()


@app.callback(invoke_without_command=True)
def models(context: typer.Context, home: HomeOption = None, json: JsonOption = False) -> None:
    """List the models and their versions, choose the one in use, or erase one."""
    context.obj = home
    if context.invoked_subcommand is not None:
        return
    versions = connect(home).get("models")
    if json:
        say_json(versions)
    else:
        header = (
            "name",
            "version",
            "in use",
            "parties",
            "auc or value" if any("value" in one["metrics"] for one in versions) else "auc",
            "trained",
            "job",
        )
        say_table(header, [_row(version) for version in versions], empty="No models. A job with [train] makes one.")


@app.command()
def promote(context: typer.Context, name: str, version: int, home: HomeOption = None) -> None:
    """Make this the version that predictions use. Only the model's lead can."""
    _choose(home or context.obj, name, "promote", {"version": version})


@app.command()
def rollback(context: typer.Context, name: str, home: HomeOption = None) -> None:
    """Go back to the version that was in use before."""
    _choose(home or context.obj, name, "rollback", None)


@app.command()
def erase(context: typer.Context, name: str, version: int, home: HomeOption = None) -> None:
    """Destroy this party's half of a version, for good. Partners erase their own."""
    from ninefold_coordinator.models import Models

    with_party(find_home(home or context.obj), lambda party: Models(party).erase(name, version))
    say(f'Erased this party\'s half of version {version} of "{name}".')


def _choose(home: Path | None, name: str, how: str, body: object) -> None:
    chosen = connect(home).call("POST", "models", name, how, body=body)
    say(f'Version {chosen["version"]} of "{name}" is now in use.')


def _row(version: dict[str, Any]) -> tuple[object, ...]:
    known = [
        figure_of(name, figure) for name in ("auc", "value") if (figure := version["metrics"].get(name)) is not None
    ]
    return (
        version["name"],
        version["version"],
        "yes" if version["promoted"] else "",
        ", ".join(version["parties"]),
        "".join(known),
        clock(version["created"]),
        version["job"],
    )
