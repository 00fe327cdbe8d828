"""Results go to standard output, and all else to standard error. Users' text is printed as text, never as markup."""

import datetime
import json
import sys
from collections.abc import Sequence


def notice(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def say(message: str = "") -> None:
    print(printable(message), flush=True)


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2), flush=True)


def say_table(header: Sequence[str], rows: Sequence[Sequence[object]], *, empty: str) -> None:
    """Never wraps or cuts a cell, so that an ID or a fingerprint can be copied."""
    from rich.cells import cell_len

    if not rows:
        notice(empty)
        return
    lines = [[title.upper() for title in header], *([str(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        say("  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip())


def printable(text: str) -> str:
    """Without the control characters by which a name could drive the terminal."""
    return "".join(letter if letter.isprintable() or letter == "\n" else repr(letter)[1:-1] for letter in text)


def clock(seconds: float) -> str:
    return datetime.datetime.fromtimestamp(seconds).strftime("%Y-%m-%d %H:%M:%S")
