"""The section [predict] of a job."""

from typing import Annotated

from pydantic import Field

from ninefold.spec.section import PartyName, Section, Title


class Predict(Section):
    model: Title | None = None
    top: Annotated[int, Field(ge=1, le=1000)] | None = None
    data: dict[PartyName, str] = {}
