"""What the log holds. An entry is one request: some decisions, or some rewards."""

import gzip
import hmac
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple, NotRequired, TypedDict

import orjson

from ninefold.spec.table import Kind

KEY_BYTES, _SEAL_BYTES = 12, 4


class Decision(NamedTuple):
    decision: str
    id: str | None
    action: str
    propensity: float
    joint: bool
    allowed: list[str] | None
    episode: str | None
    features: list[Any]
    """The features as the model read them, in the order of `kinds`. An image is in base64."""


class About(TypedDict):
    """How the deciding version reads a request. The next version, which learns from the log, must read it alike."""

    kinds: dict[str, Kind]
    columns: dict[str, str]
    """The column that each key of the options names, such as "id" and "action"."""
    id_kinds: list[str]
    keys: NotRequired[dict[str, list[str]]]
    """The columns of each kind of ID. It is empty if the version's table had no ID."""
    ignored: list[str]
    options: dict[str, Any]
    """The options that say how cells are read, such as `region` and `date_order`."""


class LogEntry(TypedDict):
    time: float
    rewards: NotRequired[list[tuple[str, float]]]
    version: NotRequired[int]
    about: NotRequired[About]
    decisions: NotRequired[list[tuple[Any, ...]]]
    """Each has the fields of `Decision`."""


def packed(entry: LogEntry) -> bytes:
    """Returns the entry as a line of JSON in gzip. Several in a row are still valid gzip."""
    return gzip.compress(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE), 1)


class Tickets:
    """Names one model's decisions. Each name carries a seal, so a reward for an unknown decision is refused at once."""

    def __init__(self, secret: Callable[[str], bytes], model: str) -> None:
        self._key = secret(f"decisions of {model}")

    def new(self) -> str:
        return self._sealed(secrets.token_hex(KEY_BYTES))

    def knows(self, decision: str) -> bool:
        return decision.isascii() and hmac.compare_digest(decision, self._sealed(decision[: 2 * KEY_BYTES]))

    def _sealed(self, key: str) -> str:
        return key + hmac.digest(self._key, key.encode(), "sha256")[:_SEAL_BYTES].hex()
