"""The base of the typed sections of report.json."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class ReportSection(BaseModel):
    """A field that was never given or assigned is absent from the JSON, which is not the same as null.

    Unknown keys are kept, since another release may have written the report.
    """

    model_config = ConfigDict(extra="allow", defer_build=True)

    def stored(self) -> dict[str, Any]:
        """The section as it stands in an outcome and in report.json."""
        return self.model_dump(exclude_unset=True)

    def states(self, field: str) -> bool:
        """Whether the JSON has this key, even if its value is null."""
        return field in self.model_fields_set
