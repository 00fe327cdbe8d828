"""Where a job's files lie in storage. Each attempt writes under its own number, so none overwrites another's."""

from dataclasses import dataclass


@dataclass(frozen=True)
class JobFolders:
    job: str
    attempt: int = 0

    @property
    def roots(self) -> list[str]:
        """The folders that hold all of the job's files."""
        return [f"jobs/{self.job}", f"models/{self.job}"]

    def work(self, name: str) -> str:
        """The path of a file for later stages, which is removed when the job is over."""
        return f"jobs/{self.job}/work/{self.attempt}/{name}"

    def result(self, name: str) -> str:
        return f"jobs/{self.job}/results/{self.attempt}/{name}"

    def model(self, name: str) -> str:
        return f"models/{self.job}/{self.attempt}/{name}"

    def checkpoints(self, stage: str) -> str:
        return f"jobs/{self.job}/checkpoints/{stage}"
