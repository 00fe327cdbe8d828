"""What workers ask for and machines have, in the same words for processes and for pods."""

import math
import operator
import re
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field

from ninefold.spec.section import Section, Title

_PREFIXES = {"": 1} | {letter: 1000**power for power, letter in enumerate("KMGTP", 1)}
_PREFIXES |= {f"{letter}I": 1024**power for power, letter in enumerate("KMGTP", 1)}
_NUMBER = r"([0-9]{1,18}(?:\.[0-9]{1,6})?) ?"


def byte_count(text: str) -> int:
    if not (found := re.fullmatch(_NUMBER + r"(?:([KMGTP]I?)B?|B)", text.upper())):
        raise ValueError(f'{text!r} should be a number and a unit, such as "512MiB" or "4GB"')
    return math.ceil(float(found[1]) * _PREFIXES[found[2] or ""])


def bit_rate(text: str) -> int:
    if not (found := re.fullmatch(_NUMBER + r"([kKMGT]?)(?:bit/s|bit|bps)", text)):
        raise ValueError(f'{text!r} should be a number and a unit, such as "100Mbit/s"')
    return math.ceil(float(found[1]) * _PREFIXES[found[2].upper()])


def _size(text: str) -> str:
    byte_count(text)
    return text


def _rate(text: str) -> str:
    bit_rate(text)
    return text


class Amounts(NamedTuple):
    """Whole numbers, so that sums are exact, or infinity where there is no limit."""

    millicpus: float = 0
    memory: float = 0
    gpus: float = 0
    disk: float = 0
    bandwidth: float = 0
    slots: float = 0

    def plus(self, other: "Amounts", times: int = 1) -> "Amounts":
        return Amounts(*[own + theirs * times for own, theirs in zip(self, other, strict=True)])

    def times(self, factor: float) -> "Amounts":
        return Amounts(*(own * factor if factor else 0 for own in self))

    def least(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(min, self, other))

    def most(self, other: "Amounts") -> "Amounts":
        return Amounts(*map(max, self, other))

    def holds(self, need: "Amounts") -> bool:
        """What is not asked for may be overdrawn."""
        return all(asked <= own for own, asked in zip(self, need, strict=True) if asked)

    def beyond(self, available: "Amounts") -> "Amounts":
        """These amounts, but only of the kinds that are not available in full."""
        return Amounts(*map(operator.mul, self, map(operator.gt, self, available)))

    def words(self) -> str:
        parts = [
            "1 CPU" if self.millicpus == 1000 else f"{self.millicpus / 1000:g} CPUs",
            f"{_bytes(self.memory)} of memory",
            "1 GPU" if self.gpus == 1 else f"{self.gpus:g} GPUs",
            f"{_bytes(self.disk)} of disk",
            f"{self.bandwidth / 1e6:,g} Mbit/s",
            "a slot",
        ]
        *first, last = [part for part, amount in zip(parts, self, strict=True) if amount] or ["nothing"]
        return f"{', '.join(first)} and {last}" if first else last


NOTHING = Amounts()
UNLIMITED = Amounts(*[math.inf] * len(NOTHING))


def _bytes(count: float) -> str:
    unit, name = (2**30, "GiB") if count >= 2**30 else (2**20, "MiB")
    return f"{round(count / unit, 1):,g} {name}"


class Resources(Section):
    cpus: Annotated[float, Field(ge=0.001, le=1e7)] | None = None
    memory: Annotated[str, AfterValidator(_size)] | None = None
    gpus: Annotated[int, Field(ge=0, le=10**6)] | None = None
    disk: Annotated[str, AfterValidator(_size)] | None = None
    bandwidth: Annotated[str, AfterValidator(_rate)] | None = None

    def over(self, defaults: Self) -> Self:
        given = self.model_dump(include=set(type(defaults).model_fields), exclude_none=True)
        return defaults.model_copy(update=given)

    def amounts(self, otherwise: Amounts = NOTHING) -> Amounts:
        return Amounts(
            otherwise.millicpus if self.cpus is None else round(self.cpus * 1000),
            otherwise.memory if self.memory is None else byte_count(self.memory),
            otherwise.gpus if self.gpus is None else self.gpus,
            otherwise.disk if self.disk is None else byte_count(self.disk),
            otherwise.bandwidth if self.bandwidth is None else bit_rate(self.bandwidth),
            otherwise.slots,
        )

    def threads(self, otherwise: int) -> int:
        return otherwise if self.cpus is None else max(1, int(self.cpus))


class Request(Resources):
    """[resources] in a job file. It is for the submitter's own workers, and is no part of the terms."""

    team: Title | None = None
