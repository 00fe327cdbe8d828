"""The paths of data sets that are streams of events."""

import re

from ninefold.errors import InputError

KAFKA, POSTED = "kafka://", "api://"


def is_stream(path: str) -> bool:
    return path.startswith((KAFKA, POSTED))


def kafka_topic(path: str) -> str | None:
    """None for events that are posted. Raises InputError if the path is neither."""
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
