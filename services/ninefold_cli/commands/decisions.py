"""`decisions`: what a policy has chosen live, and what that earned."""

import datetime
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ninefold import owner_only
from ninefold.errors import InputError
from ninefold_cli.options import HomeOption, JsonOption, find_home, storage_of, with_party
from ninefold_cli.output import notice, say, say_json, say_table

if TYPE_CHECKING:
    from ninefold.party.home import Home
    from ninefold.tables.decision_log.table import DecisionTable


def decisions(
    name: Annotated[str, typer.Argument(help="The policy's model.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write them all, as .parquet or .csv.")] = None,
    erase_before: Annotated[
        str | None, typer.Option(metavar="TIME", help="Instead, erase those before a date or a time in UTC, for good.")
    ] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Show what each version of a policy has decided live and earned, or export or erase that log."""
    from ninefold.tables.decision_log.table import DecisionTable

    found = find_home(home)
    if erase_before is not None:
        if out is not None:
            raise InputError("Give --out or --erase-before, not both.")
        _erase(found, name, erase_before, json=json)
        return
    if out is not None and out.suffix.lower() not in (".parquet", ".csv"):
        raise InputError("The name after --out should end in .parquet or .csv.")
    log = DecisionTable(storage_of(found), name)
    if out is not None:
        _export(log, out)
        notice(f"Wrote {out}.")
    versions = log.by_version()
    if json:
        say_json(versions)
    else:
        rows = [
            (one["version"], f"{one['decisions']:,}", f"{one['rewarded']:,}", f"{one['mean_reward']:.4g}")
            for one in versions
        ]
        say_table(("version", "decisions", "rewarded", "mean reward"), rows, empty="")


def _export(log: "DecisionTable", out: Path) -> None:
    from ninefold.tables.export import parquet_to_csv

    with tempfile.TemporaryDirectory(prefix=".ninefold-", dir=out.parent) as folder:
        with owner_only.create(draft := Path(folder, "draft.parquet")) as file:
            log.write(file, whole=True)
        if out.suffix.lower() == ".csv":
            parquet_to_csv(draft, draft := draft.with_suffix(".csv"))
        draft.replace(out)


def _erase(home: "Home", name: str, before: str, *, json: bool) -> None:
    from ninefold.tables.decision_log import journal
    from ninefold.tables.decision_log.table import require_some

    try:
        moment = datetime.datetime.fromisoformat(before)
    except ValueError:
        raise InputError("--erase-before takes a date or a time, such as 2027-06-30 or 2027-06-30T12:00.") from None
    moment, storage = moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC), storage_of(home)
    require_some(storage, name)
    journal.rewrite(
        storage, journal.folder_of(name), lambda entry: entry if entry["time"] >= moment.timestamp() else None
    )
    with_party(home, lambda party: party.audit.add("decisions erased", name=name, before=moment.isoformat()))
    if json:
        say_json({"erased_before": moment.isoformat()})
    else:
        say(f'Erased the decisions of "{name}" before {moment.isoformat(" ", "minutes")}.')
