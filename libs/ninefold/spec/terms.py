"""What a job says whatever its kinds: its name, its parties and their data sets. `jobs.job` adds the sections."""

import hashlib
from abc import abstractmethod
from typing import Annotated, TypeVar

import orjson
from pydantic import Field

from ninefold.errors import NinefoldError
from ninefold.spec.section import PartyName, Section, Title
from ninefold.spec.training import Training

S = TypeVar("S", bound=Section)


class Steps(Section):
    """What a job file and its terms have in common."""

    name: Title
    priority: Annotated[int, Field(ge=-100, le=100)] = 0

    def section(self, wanted: type[S]) -> S | None:
        """The job's section of that class, if it has one."""
        return next((value for value in vars(self).values() if type(value) is wanted), None)

    def require(self, wanted: type[S]) -> S:
        if (section := self.section(wanted)) is None:
            raise NinefoldError(f"A stage needs [{wanted.__name__.lower()}], which the job does not have.")
        return section


class Member(Section):
    party: PartyName
    data: Title
    also_reads: Annotated[list[Title], Field(min_length=1, max_length=64)] | None = None
    """At the party that submits: its further data sets, such as those that it joins."""


class BaseTerms(Steps):
    """The terms as job code sees them. They hold no column name and no path."""

    members: list[Member]

    @property
    def parties(self) -> list[str]:
        return [member.party for member in self.members]

    @property
    def lead(self) -> str:
        return self.parties[0]

    @property
    def partners(self) -> list[str]:
        return self.parties[1:]

    @property
    @abstractmethod
    def training(self) -> Training | None:
        """How the job trains the model that it stores, if it stores one."""

    @property
    @abstractmethod
    def endless(self) -> bool:
        """The lead reads a stream, so the job runs until it is cancelled."""

    @abstractmethod
    def data(self, party: str, *, to_score: bool = False) -> str:
        """The name of a party's data set: the job's own, or the one whose rows are scored."""

    def canonical(self) -> bytes:
        """A key that is None is left out. So a later release may add keys, and jobs without them suit this one."""
        return orjson.dumps(self.model_dump(exclude_none=True), option=orjson.OPT_SORT_KEYS)

    def digest(self) -> str:
        return hashlib.sha256(self.canonical()).hexdigest()
