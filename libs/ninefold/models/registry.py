"""The register of models. Each party lists its own halves; the lead numbers the versions and chooses one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic import BaseModel

from ninefold.stage.outcome import ModelHalf, ServedRows

FROM_PARTNER = "a partner submitted the job, so only a person promotes its versions"


def model_key(lead: str, name: str) -> str:
    return f"{lead}/{name}"


class Version(BaseModel):
    version: int
    job: str
    """The job that trained it."""
    created: float
    parties: list[str]
    half: ModelHalf
    online: bool = False
    """The version was published while its job ran, so that job may have others."""
    from_partner: bool = False
    """A partner submitted that job, and so chose how the version was trained."""
    scored: ServedRows | None = None
    """The rows of the latest job that predicted with this version."""
    inherited: list[ServedRows] = []
    """For a policy that learned from its live decisions: earlier versions' rows that hold people's limits."""

    @property
    def key(self) -> str:
        """Halves are paired by this, so those of different versions never combine. It also names their folder."""
        return online_key(self.job, self.version) if self.online else self.job

    @property
    def partners_key(self) -> str:
        """A partner's halves of an online job in one pass are all the same, so it need not know which is meant."""
        return self.job if self.half.fixed_at_partners else self.key

    @property
    def served(self) -> list[ServedRows]:
        """The rows from which the version is served, in the order in which a person is looked for."""
        return [rows for rows in (self.scored, self.half.rows) if rows]

    @property
    def kept(self) -> list[ServedRows]:
        return self.served + self.inherited


def job_of(key: str) -> str:
    """The job that trained the version with that key."""
    return key.partition(".")[0]


def online_key(job: str, version: int) -> str:
    return f"{job}.{version}"


class RegisteredModel(BaseModel):
    name: str
    lead: str
    versions: list[Version] = []
    promotions: list[int] = []
    """The last is the version in use, and the one before it is what a rollback returns to."""
    revision: int = 0
    erased: list[int] = []
    numbered: int = 0
    """No number up to this one, and none that was erased, is given again."""
    unlisted: list[str] = []
    """The keys of online versions that are being written or removed."""
    pinned: dict[str, str] = {}
    """The key of the version that each unfinished job uses."""
    held: bool = False
    """A person has chosen a version other than the latest, so none is promoted by itself."""

    @property
    def in_use(self) -> Version | None:
        return next((version for version in self.versions if [version.version] == self.promotions[-1:]), None)

    @property
    def vetted(self) -> list[Version]:
        """The versions of the lead's own jobs, and those of a partner's that a person has promoted."""
        return [one for one in self.versions if not one.from_partner or one.version in self.promotions]

    def partners_half(self, key: str) -> Version | None:
        """At a partner, finds the half that goes with a version of the lead's, by its `key` or its `partners_key`."""
        job = job_of(key)
        found = (
            one for one in reversed(self.versions) if one.key == key or (one.half.fixed_at_partners and one.job == job)
        )
        return next(found, None)

    def number_of_half(self, number: int) -> int:
        """At a partner, gives the number under which it lists its half of a version of the lead's."""
        later = next((one for one in self.versions if one.version >= number), None)
        return later.version if later and later.online and later.half.fixed_at_partners else number

    def next_number(self) -> int:
        self.numbered = max([self.numbered, *self.erased, *(version.version for version in self.versions)]) + 1
        return self.numbered

    def add(
        self, version: Version, gate: "Gate | None", *, passed: bool, report: dict[str, dict[str, Any]] | None = None
    ) -> None:
        """Every version is registered here. The lead gives its kind's gate. A partner gives none, and hears later."""
        candidate = Candidate(self, version, self.in_use, passed, {} if report is None else report)
        self.versions.append(version)
        if gate is None:
            if version.version == 1 and not self.promotions and not version.from_partner:
                self.promotions = [1]
        elif gate(candidate) and not version.from_partner:
            self.promotions.append(version.version)
            self.revision += 1

    def remove(self, version: Version) -> None:
        self.versions.remove(version)
        self.promotions = [one for one in self.promotions if one != version.version]


class Candidate(NamedTuple):
    """A new version, as a promotion gate sees it."""

    model: RegisteredModel
    version: Version
    in_use: Version | None
    passed: bool
    """It passed the test that its own stage made of it."""

    report: dict[str, dict[str, Any]]
    """The sections of that stage's report, to which the gate may add its verdict."""


Gate = Callable[[Candidate], bool]
