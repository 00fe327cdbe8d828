"""How a job that goes on learning adds versions of its model, at each party: `begin`, write the files, `publish`."""

from typing import NamedTuple, Protocol

from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ModelHalf


class Published(NamedTuple):
    """What the lead has decided, and tells its partners."""

    in_use: int
    kept: list[int]
    """The numbers of this job's versions that still exist."""
    obstacle: str | None = None
    """Why only a person can put the new version in use, whatever its gate says."""


class Versions(Protocol):
    async def begin(self, number: int | None = None) -> tuple[int, JobFolders]:
        """The lead gets a new number, and a partner passes the lead's. The version's files go in the folders
        returned."""

    async def publish(self, number: int, half: ModelHalf, *, passed: bool) -> Published:
        """The lead calls this after every partner has. There the kind's gate decides on promotion, and the job's oldest
        versions are erased."""

    async def follow(self, decided: Published) -> None:
        """At a partner, adopts what the lead has decided."""
