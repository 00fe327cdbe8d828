"""A message is one JSON object, whose keys are compared as the names of a file's columns are."""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

import orjson

from ninefold.spec.column_names import fold
from ninefold.tables.names import tidy

Values = dict[str, Any]
_LONG = re.compile(rb"[\s:,\[]-?[0-9]{19}")
_DEEP = 200
_MOST_SPELLINGS = 10_000


def parse(message: bytes) -> Values | None:
    """NaN is a missing value, and a whole number too long to keep its digits becomes text."""
    try:
        values = None if _LONG.search(message) else orjson.loads(message)
    except orjson.JSONDecodeError:
        values = None
    try:
        if values is None:  # this one also knows NaN, byte-order marks and UTF-16
            values = json.loads(message, parse_int=_whole, parse_float=_finite, parse_constant=lambda _: None)
            orjson.dumps(values)
        elif len(message) > 2 * _DEEP and message.count(b"[") + message.count(b"{") > _DEEP:
            orjson.dumps(values)
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        return None
    return values if isinstance(values, dict) else None


def _whole(digits: str) -> int | str:
    return int(digits) if len(digits) < 19 else digits


def _finite(digits: str) -> float | None:
    return number if math.isfinite(number := float(digits)) else None


class MessageKeys:
    """Gives each key the spelling of the column that it means, or else that in which it was first seen."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._columns = {name: name for name in columns}
        self._folded = {fold(name): name for name in reversed(self._columns)}
        self._meant: dict[str, str] = {}

    def spelled(self, values: Values) -> Values:
        if values.keys() <= self._columns.keys():
            return values
        return {self._meant.get(key) or self._find(key): value for key, value in values.items()}

    def _find(self, key: str) -> str:
        name = tidy(key)
        meant = self._columns.get(name) or self._folded.get(fold(name), name)
        if len(self._meant) < _MOST_SPELLINGS:
            self._meant[key] = meant
            self._folded.setdefault(fold(meant), meant)
        return meant
