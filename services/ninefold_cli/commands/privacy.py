"""`audit` and `forget`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from ninefold.errors import InputError, NinefoldError
from ninefold_cli.options import HomeOption, JsonOption, find_home, with_party
from ninefold_cli.output import clock, notice, say, say_json, say_table


def audit(
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="Show only this job's entries.")] = None,
    expect: Annotated[str | None, typer.Option(metavar="SEAL", help="One noted earlier, which it must hold.")] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Check and show the log of consents and of what crossed. Exits with 1 if it has been changed."""
    entries = with_party(find_home(home), lambda party: party.audit.read())
    if expect is not None and expect.strip().lower() not in {entry.seal for entry in entries}:
        raise NinefoldError("The audit log has no entry with that seal: it has been cut short or written again.")
    shown, seal = [entry for entry in entries if job in (None, entry.job)], entries[-1].seal if entries else None
    if json:
        say_json({"entries": [entry.model_dump() for entry in shown], "seal": seal})
        return
    rows = [(one.number, clock(one.time), one.job or "", one.what, _in_words(one.what, one.details)) for one in shown]
    say_table(("entry", "time", "job", "event", "details"), rows, empty="No entries.")
    if seal:
        notice(f"The log is whole. Keep its last seal elsewhere, to check it later with --expect:\n{seal}")


def forget(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="Of any kind that a table has.")] = None,
    file: Annotated[Path | None, typer.Option("--from", metavar="FILE", help="A file with one ID a line.")] = None,
    data: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only in this data set.")] = None,
    home: HomeOption = None,
    json: JsonOption = False,
) -> None:
    """Remove people from stored matches, scores and working files, and list the models trained on them."""
    from ninefold.plurals import counted
    from ninefold_cli import forgetting

    typed = [one for one in [*(ids or ()), *(_lines(file) if file else ())] if one.strip()]
    if not typed:
        raise InputError("Give the IDs to forget, or a file of them with --from.")
    done = with_party(find_home(home), lambda party: forgetting.forget(party, typed, data or []))
    if json:
        say_json(vars(done))
    else:
        say(f"Later jobs will leave out {counted(len(typed), 'ID')}.")
        for result in done.results:
            say(f"Emptied {counted(result['rows'], 'row')} of {result['name']} in job {result['job']}.")
        for job in done.cancelled:
            say(f"Cancelled the failed job {job}, and removed its working files.")
        say("Model versions trained on them:" if done.models else "No model version was trained on them.")
        for model in done.models:
            doubt = "" if model["certain"] else " (perhaps: it has no record of its people)"
            say(f'  "{model["name"]}", version {model["version"]}{doubt}')
        notice("Your own tables, copied results and partners' copies are as they were.")
    if done.unfinished:
        raise NinefoldError(
            f"These jobs may still hold them: {', '.join(done.unfinished)}. Cancel those, or run this again afterwards."
        )


def _lines(file: Path) -> list[str]:
    content = file.read_bytes()
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8, with one ID a line.") from None
    lines = [line.strip() for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if set(line) & set(",;\t\0"):
            raise InputError(
                f"Line {number} of {file} has several cells. Give one ID a line, or such an ID as an argument."
            )
    return [line[1:-1] if len(line) > 1 and line[0] == line[-1] == '"' else line for line in lines]


def _in_words(what: str, details: dict[str, Any]) -> str:
    if what == "submitted":
        tables = f", reading {_shown(details['tables'])}" if details.get("tables") else ""
        return f'"{details["terms"]["name"]}" by {details["by"]}, terms {details["sha256"][:16]}{tables}'
    if what == "crossed":
        sizes = [sum(one["bytes"] for one in details[way].values()) for way in ("sent", "received")]
        return f"{details['stage']}: {sizes[0]:,} bytes to {details['partner']}, {sizes[1]:,} from it"
    return ", ".join(
        f"{key} {value[:16] if key == 'sha256' else _shown(value)}" for key, value in details.items() if value
    )


def _shown(value: Any) -> str:
    """Names are listed, and records are counted."""
    if isinstance(value, dict):
        return f"({', '.join(f'{key} {_shown(one)}' for key, one in value.items() if one not in ({}, None))})"
    if isinstance(value, list):
        return " and ".join(value) if all(isinstance(one, str) for one in value) else str(len(value))
    return str(value)
