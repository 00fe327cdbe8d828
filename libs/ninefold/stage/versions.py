"""How a job that goes on learning adds versions of its model, at each party: `begin`, write the files, `publish`."""

from typing import NamedTuple, Protocol

from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ModelHalf


class Published(NamedTuple):
    """What the lead has decided, and tells its partners."""

    in_use: int
    kept: list[int]
    """The numbers of this job's versions that still exist."""


class Versions(Protocol):
    async def begin(self, number: int | None = None) -> tuple[int, JobFolders]:
        """The lead gets a new number, and a partner gives the lead's. The version's files go in `model` of these."""

    async def publish(self, number: int, half: ModelHalf, *, passed: bool) -> Published:
        """The lead calls it after every partner has. There it promotes a first version and one that `passed`, unless
        a person has chosen another, and it erases the job's oldest."""

    async def follow(self, decided: Published) -> None:
        """At a partner."""
