"""Counts what crosses between workers, for the audit log."""

from typing import Any, Self

from pydantic import BaseModel


class Traffic(BaseModel):
    counts: dict[str, tuple[int, int]] = {}
    """Messages and bytes, by stage, peer, direction and kind of message, with a space between each two."""

    def add(self, key: str, messages: int, size: int) -> None:
        before = self.counts.get(key, (0, 0))
        self.counts[key] = before[0] + messages, before[1] + size

    def plus(self, other: Self | None) -> "Traffic":
        both = Traffic(counts=self.counts)
        for key, counts in other.counts.items() if other else ():
            both.add(key, *counts)
        return both

    def listed(self) -> list[dict[str, Any]]:
        """Gives one entry for each stage and peer."""
        found: dict[tuple[str, str], dict[str, Any]] = {}
        for key, (messages, size) in self.counts.items():
            stage, peer, direction, kind = key.split()
            own = found.setdefault((stage, peer), {"stage": stage, "partner": peer, "sent": {}, "received": {}})
            own[direction][kind] = {"messages": messages, "bytes": size}
        return list(found.values())
