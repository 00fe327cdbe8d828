"""`data`: this party's data sets, and who may ask to use them."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ninefold.errors import InputError
from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import notice, say, say_json, say_table

if TYPE_CHECKING:
    from ninefold.party.records import DataSet

app = typer.Typer(help="Register data sets, and say who may ask to use them.", no_args_is_help=True)


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="What jobs call it. Partners see this, and nothing else.")],
    path: Annotated[Path, typer.Argument(help="The table.")],
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="COLUMN", help="The column to match on.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A key of a party's section in a job file.")
    ] = None,
    share_with: Annotated[
        list[str] | None, typer.Option(metavar="PARTY", help="A partner that may ask for it.")
    ] = None,
    auto_approve: Annotated[bool, typer.Option("--auto-approve", help="Approve their jobs without asking.")] = False,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Register a data set, or replace its registration."""
    from ninefold.party.records import Share
    from ninefold.spec.table import TableOptions
    from ninefold_cli import registering

    found = find_home(home)
    values = _parse_settings(settings or []) | ({"id": ids[0] if len(ids) == 1 else ids} if ids else {})
    options = TableOptions.parse(values, "data add")
    if auto_approve and not share_with:
        raise InputError("--auto-approve needs --share-with, to say whose jobs are approved.")
    if share_with and options.id is None:
        raise InputError("A shared data set needs --id, the column to match on.")
    partners = with_party(found, lambda party: party.partners.all())
    columns = registering.columns(name, path, options)
    shares = {partner: Share(auto_approve=auto_approve) for partner in share_with or []}
    with_party(found, lambda party: registering.register(party, name, path, options, shares))
    for stranger in shares.keys() - partners.keys():
        notice(f"{stranger} is not a partner yet. It can ask for nothing until you run `ninefold partner add`.")
    if json:
        say_json({"name": name, "columns": columns, "shared_with": sorted(shares)})
    else:
        sharing = f"shared with {_sharing(shares)}" if shares else "shared with nobody"
        say(f'Registered "{name}": {len(columns)} columns, {sharing}.')


@app.command("list")
def list_data_sets(home: HomeOption = None, json: JsonOption = False) -> None:
    """List the data sets."""
    data_sets = sorted(with_party(find_home(home), lambda party: party.data_sets.all()).items())
    if json:
        say_json([{"name": name} | data_set.model_dump(exclude_none=True) for name, data_set in data_sets])
    else:
        rows = [(name, row.path, row.options.id or "", _sharing(row.shared_with)) for name, row in data_sets]
        say_table(("name", "path", "id", "shared with"), rows, empty="No data sets. Add one with `ninefold data add`.")


@app.command()
def remove(name: str, home: HomeOption = None) -> None:
    """Forget a data set. Its file is not touched."""
    registered(name, home)
    with_party(find_home(home), lambda party: party.data_sets.put(name, None))
    say(f'Removed "{name}".')


def registered(name: str, home: Path | None) -> "DataSet":
    data_set = with_party(find_home(home), lambda party: party.data_sets.get(name))
    if data_set is None:
        raise InputError(f'There is no data set "{name}". `ninefold data list` shows those that there are.')
    return data_set


def _sharing(shares: dict[str, Any]) -> str:
    return ", ".join(name + " (approved automatically)" * share.auto_approve for name, share in shares.items())


def _parse_settings(settings: list[str]) -> dict[str, Any]:
    """A value is text as typed, unless it opens as a TOML list, table or string. Commas also make a list of columns."""
    values: dict[str, Any] = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set {setting} should be KEY=VALUE, such as --set label=bought.")
        value: Any = text
        if text.startswith(("[", "{", '"', "'")):
            try:
                value = tomllib.loads(f"value = {text}")["value"]
            except tomllib.TOMLDecodeError:
                raise InputError(f'The value of --set {key} is not valid TOML. A list looks like ["a", "b"].') from None
        elif key in ("features", "ignore"):
            value = [column.strip() for column in text.split(",") if column.strip()]
        table, dot, column = key.partition(".")
        values[table] = {**values.get(table, {}), column: value} if dot else value
    return values
