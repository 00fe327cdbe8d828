"""`models`: this party's halves of trained models."""

from pathlib import Path
from typing import Annotated

import typer

from ninefold_cli.commands.jobs import connect
from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import notice, say, say_json

app = typer.Typer()
ForceOption = Annotated[bool, typer.Option("--force", help="At once, even if that loses a partner or the look-ups.")]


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
        from ninefold_cli.model_table import say_models

        say_models(versions)


@app.command()
def promote(
    context: typer.Context, name: str, version: int, force: ForceOption = False, home: HomeOption = None
) -> None:
    """Make this the version that predictions use, after preparing its look-ups if need be. Only the lead can."""
    _choose(home or context.obj, name, version, force=force)


@app.command()
def rollback(context: typer.Context, name: str, force: ForceOption = False, home: HomeOption = None) -> None:
    """Go back to the version that was in use before."""
    _choose(home or context.obj, name, None, force=force)


@app.command()
def erase(
    context: typer.Context,
    name: str,
    version: int,
    job: Annotated[str | None, typer.Option(help="The job that trained it, if several have that number.")] = None,
    home: HomeOption = None,
) -> None:
    """Destroy this party's half of a version, for good. Partners erase their own."""
    from ninefold_coordinator.models import Models

    with_party(find_home(home or context.obj), lambda party: Models(party).erase(name, version, job))
    say(f'Erased this party\'s half of version {version} of "{name}".')


def _choose(home: Path | None, name: str, version: int | None, *, force: bool) -> None:
    from ninefold_cli.promoting import put_in_use

    say(f'Version {put_in_use(connect(home), name, version, force=force, tell=notice)} of "{name}" is now in use.')
