"""Lengths of time as users write them, such as "10m"."""

import re
from typing import Annotated

from pydantic import AfterValidator

_DURATION = re.compile(r"([0-9]{1,6}(?:\.[0-9]{1,6})?) ?(s|m|min|h|d|w)")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def seconds_in(duration: str | None) -> float:
    found = _DURATION.fullmatch(duration or "")
    return float(found[1]) * _SECONDS[found[2][0]] if found else 0


def is_duration(text: str) -> bool:
    return _DURATION.fullmatch(text) is not None


def _a_duration(text: str) -> str:
    if not is_duration(text):
        raise ValueError('this should be a number and s, m, h, d or w, such as "10m"')
    return text


Duration = Annotated[str, AfterValidator(_a_duration)]
