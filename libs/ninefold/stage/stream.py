"""All that job code knows of a stream: its messages, in pieces that are the same for every attempt and every job."""

from typing import NamedTuple, Protocol

from pydantic import BaseModel


class StreamCursor(BaseModel):
    """A new one is at the oldest message that is kept."""

    cut: int = 0
    era: int = 0
    offsets: list[int] = []
    clock: float | None = None
    """When the last cut was made."""
    lost: int = 0
    """Offsets that were gone before they were read."""
    restarts: int = 0
    """How often the topic was found to have been made anew."""


class StreamPiece(NamedTuple):
    messages: list[bytes]
    places: list[str]
    """Of each message in the log."""
    waited: float | None
    """If it ends where the log then did: the seconds that have struck since the cut before. They are whole, so that
    a cut that only brings a label lets no event go, which a partner would notice."""
    after: StreamCursor
    behind: int
    """About how many messages come after it, as of now. This alone differs between attempts."""


class EventStream(Protocol):
    async def read(self, cursor: StreamCursor, *, timing: bool) -> StreamPiece | None:
        """None if nothing is new. With `timing`, a quiet stream gives an empty piece each second."""

    async def learned(self, cursor: StreamCursor) -> None:
        """Says that a checkpoint has everything before it."""
