"""The paths of data sets that are no files: streams of events, and logs of live decisions."""

import re

from ninefold.errors import InputError

KAFKA, POSTED, DECISIONS = "kafka://", "api://", "decisions://"


def is_stream(path: str) -> bool:
    return path.startswith((KAFKA, POSTED))


def deciding_model(path: str) -> str | None:
    return path.removeprefix(DECISIONS) if path.startswith(DECISIONS) else None


def kafka_topic(path: str) -> str | None:
    """Returns None for events that are posted. Raises InputError if the path names neither those nor a topic."""
    if path == POSTED:
        return None
    if path.startswith(POSTED):
        raise InputError(f"Write {POSTED} with nothing after it. Events are posted to the data set's name.")
    name = path.removeprefix(KAFKA).removesuffix("/")
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise InputError(f"Write {KAFKA}TOPIC, with no server. The topic is read from the Kafka in party.toml.")
    if name.startswith("ninefold."):
        raise InputError("Topics that start with `ninefold.` are Ninefold's own. Choose another.")
    return name
