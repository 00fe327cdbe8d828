"""The section [tally] of a job."""

from typing import Annotated

from pydantic import Field

from ninefold.spec.section import Section


class Tally(Section):
    round_to: Annotated[int, Field(ge=1)] = 10
