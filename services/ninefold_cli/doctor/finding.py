"""What one check found."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    state: Literal["ok", "warning", "failed"]
    detail: str
    figures: dict[str, float | str] = field(default_factory=dict)
