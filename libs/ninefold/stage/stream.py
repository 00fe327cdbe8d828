"""All that job code knows of a stream: its messages, in pieces that are the same for every attempt and every job."""

from typing import NamedTuple, Protocol

from pydantic import BaseModel


class StreamCursor(BaseModel):
    """A reader's position in a stream. A new cursor is at the oldest message that is kept."""

    cut: int = 0
    """The number of the next offset boundary."""
    era: int = 0
    offsets: list[int] = []
    clock: float | None = None
    """The time at which the last offset boundary was set."""
    lost: int = 0
    """The number of offsets that were gone before they were read."""
    restarts: int = 0
    """How often the topic was found to have been made anew."""


class StreamPiece(NamedTuple):
    messages: list[bytes]
    places: list[str]
    """The position of each message in the log."""
    waited: float | None
    """If the piece ends where the log then did, this is the time since the boundary before. It is in whole seconds, so
    that a boundary that only brings a label releases no event, which a partner would notice."""
    after: StreamCursor
    behind: int
    """About how many messages come after it, as of now. This alone differs between attempts."""


class EventStream(Protocol):
    async def read(self, cursor: StreamCursor, *, timing: bool) -> StreamPiece | None:
        """Returns None if nothing is new. With `timing`, a quiet stream gives an empty piece each second."""

    async def learned(self, cursor: StreamCursor) -> None:
        """Records that a checkpoint holds every message before the cursor."""
