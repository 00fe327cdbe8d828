"""Bounds that no real table meets. They turn a wrong or hostile file into a quick error, before memory runs out."""

from ninefold.errors import InputError

MOST_COLUMNS = 20_000
LONGEST_CELL = 16 << 20
LONGEST_LINE = 64 << 20
FREE_EXPANSION = 128 << 20
MOST_EXPANSION = 500
"""Beyond FREE_EXPANSION, a file may unpack to this many times its size."""
MOST_WORKBOOK_BYTES = 4 << 30
MOST_SHEET_CELLS = 100_000_000


def check_columns(name: str, count: int) -> None:
    if count > MOST_COLUMNS:
        raise InputError(f"{name} has over {MOST_COLUMNS:,} columns, which is the limit. Export those that you need.")


def check_expansion(name: str, packed: int, unpacked: int) -> None:
    if unpacked > FREE_EXPANSION + MOST_EXPANSION * packed:
        raise InputError(
            f"{name} decompresses to over {MOST_EXPANSION} times its size, which is the limit. "
            "If it really is a table, give it as uncompressed CSV."
        )


def cell_too_long(where: str) -> InputError:
    return InputError(f"{where} has a cell of over {LONGEST_CELL >> 20} MiB, which is the limit. Leave that cell out.")
