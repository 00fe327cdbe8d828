"""How job code tells of its course, for traces and charts. Nothing that it is told shapes a result."""

import contextlib
from collections.abc import Sequence
from typing import Any


class Observer:
    """The base class ignores all that it is told."""

    def span(self, name: str, **attributes: str | float) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def stepped(self, number: int, *, pipelined: bool) -> None:
        """Call this after each training step. Only a few steps are sampled."""

    def plot(self, curve: str, epochs: float, figure: float | None) -> None:
        pass

    def report(self, sections: dict[str, dict[str, Any]], warnings: Sequence[str] = ()) -> None:
        """Sets what the job's report says until the stage has an outcome, and for good if it never has one."""
