"""`token` and `console`: who may use the API."""

import enum
from typing import Annotated

import typer

from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import clock, notice, say, say_json, say_table

app = typer.Typer()


class Role(enum.StrEnum):
    viewer = "viewer"
    operator = "operator"
    approver = "approver"


@app.callback(invoke_without_command=True)
def token(context: typer.Context, home: HomeOption = None, json: JsonOption = False) -> None:
    """Print the home's token for the API, which has every role; or make, list and revoke others."""
    context.obj = home
    if context.invoked_subcommand is None:
        _show(find_home(home).token(), json)


@app.command()
def create(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Who or what it is for. The audit log names it.")],
    roles: Annotated[list[Role], typer.Option("--role", help="Repeat it for more. Every role can view.")],
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Make a token, and print it this once."""
    from ninefold.party.tokens import Grant, Tokens

    grant = Grant.parse({"name": name, "roles": sorted({role.value for role in roles})}, "the token")
    _show(with_party(find_home(home or context.obj), lambda party: Tokens(party).create(grant)), json)


@app.command("list")
def list_tokens(context: typer.Context, home: HomeOption = None, json: JsonOption = False) -> None:
    """List the tokens' names and roles."""
    from ninefold.party.tokens import Tokens

    tokens = with_party(find_home(home or context.obj), lambda party: Tokens(party).all())
    if json:
        say_json([one.model_dump(exclude={"sha256"}) for one in tokens])
    else:
        rows = [(one.name, ", ".join(one.roles), clock(one.created) if one.created else "") for one in tokens]
        say_table(("name", "roles", "created"), rows, empty="")


@app.command()
def revoke(context: typer.Context, name: str, home: HomeOption = None) -> None:
    """End a token at once. That of the name "home" is replaced by a new one."""
    from ninefold.party.tokens import Tokens

    with_party(find_home(home or context.obj), lambda party: Tokens(party).revoke(name))
    say(f'Revoked the token "{name}".')
    if name == "home" and (found := find_home(home or context.obj)).settings.kafka:
        notice(f"Every machine of this party needs the new {found.token_file}.")


def console(home: HomeOption = None) -> None:
    """Print a link that opens the console with the home's token."""
    from ninefold_cli.commands.jobs import connect

    say(connect(home).console_link())
    notice("The link holds a token with every role. For other people, make one with `ninefold token create`.")


def _show(secret: str, json: bool) -> None:
    if json:
        say_json({"token": secret})
    else:
        say(secret)
