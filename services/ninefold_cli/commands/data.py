"""`data`: this party's data sets, and who may ask to use them."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ninefold.errors import InputError
from ninefold.spec.stream import deciding_model, is_stream
from ninefold_cli import frame_copies
from ninefold_cli.options import HomeOption, JsonOption, find_home, storage_of, with_party
from ninefold_cli.output import notice, say, say_json, say_table

app = typer.Typer(help="Register data sets, and say who may ask to use them.", no_args_is_help=True)

IdOption = Annotated[
    list[str] | None, typer.Option("--id", metavar="[KIND=]COLUMN", help="A column to match on. Repeat it for more.")
]
SetOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="A key of a party's section in a job file.")
]


@app.command()
def add(
    name: Annotated[str, typer.Argument(help="What jobs call it. Partners see this, and nothing else.")],
    path: Annotated[
        str,
        typer.Argument(
            help="A file, a folder or a quoted glob, here or at s3://; or kafka://TOPIC, api:// or decisions://MODEL."
        ),
    ],
    ids: IdOption = None,
    settings: SetOption = None,
    share_with: Annotated[
        list[str] | None, typer.Option(metavar="PARTY", help="A partner that may ask for it.")
    ] = None,
    auto_approve: Annotated[bool, typer.Option("--auto-approve", help="Approve their jobs without asking.")] = False,
    rules: Annotated[
        list[str] | None,
        typer.Option(
            "--rule",
            metavar="[PARTY.]KEY=VALUE",
            help="A bound on them: steps, protection, cut_width, epsilon, predictions_per_day, cache_seconds, expires.",
        ),
    ] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Register a data set, or replace its registration."""
    from ninefold.party.records import Share
    from ninefold_cli import registering
    from ninefold_cli.assignments import parse_options, parse_rules

    found = find_home(home)
    options, path = parse_options(ids or [], settings or [], "data add"), registering.location(path)
    if auto_approve and not share_with:
        raise InputError("--auto-approve needs --share-with, to say whose jobs are approved.")
    bounds = parse_rules(rules or [], share_with or [])
    if share_with and options.id is None:
        raise InputError("A shared data set needs --id, the column to match on.")
    partners = with_party(found, lambda party: party.partners.all())
    columns = registering.columns(found, name, path, options)
    shares = {partner: Share(auto_approve=auto_approve, rules=own) for partner, own in bounds.items()}
    with_party(found, lambda party: registering.register(party, name, path, options, shares))
    for unknown in shares.keys() - partners.keys():
        notice(f"{unknown} is not a partner yet. It can ask for nothing until you run `ninefold partner add`.")
    if json:
        say_json({"name": name, "columns": columns, "shared_with": sorted(shares)})
    else:
        sharing = f"shared with {_sharing(shares)}" if shares else "shared with nobody"
        what = "a stream" if is_stream(path) else "a log" if deciding_model(path) else f"{len(columns)} columns"
        say(f'Registered "{name}": {what}, {sharing}.')


@app.command("list")
def list_data_sets(home: HomeOption = None, json: JsonOption = False) -> None:
    """List the data sets."""
    data_sets = sorted(with_party(find_home(home), lambda party: party.data_sets.all()).items())
    tried: dict[str, dict[str, int]] = {name: {} for name, _ in data_sets}
    for key, ledger in sorted(with_party(find_home(home), lambda party: party.tried.all()).items()):
        partner, _, name = key.partition("/")
        tried.setdefault(name, {})[partner] = ledger.total
    if json:
        say_json(
            [{"name": name, **row.model_dump(exclude_none=True), "ids_tried": tried[name]} for name, row in data_sets]
        )
        return
    rows = [
        (name, row.path, ", ".join(row.options.id_columns), _sharing(row.shared_with), _tried(tried[name], row.options))
        for name, row in data_sets
    ]
    headings = ("name", "path", "id", "shared with", "IDs tried")
    say_table(headings, rows, empty="No data sets. Add one with `ninefold data add`.")


@app.command()
def check(
    name: Annotated[
        str | None, typer.Argument(help="A data set, or the path of a table. Default: all data sets.")
    ] = None,
    ids: IdOption = None,
    settings: SetOption = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Profile a data set: its types, gaps and IDs, and columns that look like an ID or a leak of the label."""
    from ninefold.profile import profiling
    from ninefold.profile.findings import Profile
    from ninefold.spec.table import Source
    from ninefold.tables.decision_log import source as decision_log
    from ninefold_cli import registering, streams
    from ninefold_cli.assignments import parse_options
    from ninefold_cli.profiles import say_profile

    found, options = find_home(home), parse_options(ids or [], settings or [], "data check")
    has_party = name is None or found.settings_file.exists()
    known = with_party(found, lambda party: party.data_sets.all()) if has_party else {}
    if name is None or name in known:
        chosen = sorted(known) if name is None else [name]
        sources = [Source(name=one, path=known[one].path, options=options.over(known[one].options)) for one in chosen]
    elif Path(name).exists() or set(name) & set("./*"):
        sources = [Source(name=name, path=registering.location(name), options=options)]
    else:
        raise InputError(f'There is no data set or file "{name}". `ninefold data list` shows the data sets.')

    def profile(source: Source) -> Profile:
        if deciding_model(source.path) is not None:
            with decision_log.as_file(storage_of(found), source) as file:
                return profiling.profile(file)
        return streams.profile(found, source) if is_stream(source.path) else profiling.profile(source)

    if json:
        profiles = [profile(source).model_dump() for source in sources]
        say_json(profiles if name is None else profiles[0])
        return
    for number, source in enumerate(sources):
        if number:
            say()
        say_profile(profile(source))
    if not sources:
        notice("No data sets. Add one with `ninefold data add`.")


@app.command()
def remove(name: str, home: HomeOption = None) -> None:
    """Forget a data set. Its file is not touched, unless it is the home's copy of a data frame."""
    if (known := with_party(find_home(home), lambda party: party.data_sets.get(name))) is None:
        raise InputError(f'There is no data set "{name}". `ninefold data list` shows those that there are.')
    with_party(
        find_home(home), lambda party: party.audit.add("data set removed", party.data_sets.write(name, None), name=name)
    )
    if frame_copies.is_one(find_home(home), Path(known.path)):
        Path(known.path).unlink(missing_ok=True)
    say(f'Removed "{name}".')


def _tried(by_party: dict[str, int], options: Any) -> str:
    cap = "" if options.max_ids_total is None else f" of {options.max_ids_total:,}"
    return ", ".join(f"{party} {ids:,}{cap}" for party, ids in by_party.items())


def _sharing(shares: dict[str, Any]) -> str:
    def terms(share: Any) -> str:
        rules = share.rules.model_dump(exclude_none=True).items()
        words = [f"{key} {' '.join(value) if key == 'steps' else value}" for key, value in rules]
        if share.auto_approve:
            words.insert(0, "approved automatically")
        return f" ({'; '.join(words)})" if words else ""

    return ", ".join(name + terms(share) for name, share in shares.items())
