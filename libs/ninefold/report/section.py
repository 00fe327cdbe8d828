"""The base of the typed sections of report.json."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class ReportSection(BaseModel):
    """A field that was never given or assigned is absent from the JSON, which is not the same as null.

    Unknown keys are kept, since another release may have written the report.
    """

    model_config = ConfigDict(extra="allow", defer_build=True)

    key: ClassVar[str]
    """Its key in report.json. A part that is nested in a section has none."""

    def stored(self) -> dict[str, Any]:
        """The section as it stands in an outcome and in report.json."""
        return self.model_dump(exclude_unset=True)

    def states(self, field: str) -> bool:
        """Whether the JSON has this key, even if its value is null."""
        return field in self.model_fields_set


class ModelSection(ReportSection):
    """The version that the job stored, or with which it predicted."""

    key = "model"

    name: str
    version: int
