"""The rows of a party's store that more than one service reads."""

from pydantic import BaseModel, field_validator

from ninefold.jobs.rules import Rules
from ninefold.party.machine import Machine
from ninefold.release import __version__
from ninefold.spec.table import TableOptions


class Share(BaseModel):
    """A partner may ask to use a data set."""

    auto_approve: bool = False
    rules: Rules = Rules()

    @field_validator("rules", mode="before")
    @classmethod
    def _upgraded(cls, rules: object) -> object:
        return Rules.upgraded(rules) if isinstance(rules, dict) else rules


class DataSet(BaseModel):
    path: str
    options: TableOptions
    shared_with: dict[str, Share] = {}


class Tried(BaseModel):
    """The IDs that one party has tried against one data set. Its key is PARTY/DATA SET, and it outlives both."""

    jobs: dict[str, int] = {}

    @property
    def total(self) -> int:
        return sum(self.jobs.values())


class Spent(BaseModel):
    """What a partner has used of a data set's budgets. Its key is PARTY/DATA SET, and it outlives both."""

    epsilons: dict[str, float] = {}
    """Each epsilon, by the draw of noise that it paid for. The same draw again reveals nothing, and others add up."""
    day: str = ""
    predictions: dict[str, int] = {}
    """The rows scored jointly on that day, by job, and under "live" those served."""


class Timestamp(BaseModel):
    time: float


class Heartbeat(BaseModel):
    """A running service's sign of life."""

    service: str
    beat: int
    time: float
    """The time is by the service's own clock, and only for people to read. Liveness goes by whether `beat` moves."""
    pid: int
    release: str = __version__
    api: str | None = None
    machine: Machine | None = None
    """Only a service that starts workers describes its machine."""


class Lease(BaseModel):
    holder: str


class LinkReport(BaseModel):
    """What the gateway knows of its link to a partner."""

    connected: bool
    problem: str | None = None
    version: int | None = None
    round_trip_seconds: float | None = None
    network_seconds: float = 0
    """The network's part of a round trip between two workers, with their wait for the line."""
    bytes_per_second: float = 0
    window_bytes: int = 0
    resends: int = 0


class LogLine(BaseModel):
    time: float
    service: str
    message: str


class JobLog(BaseModel):
    lines: list[LogLine] = []
