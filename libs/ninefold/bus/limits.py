"""Kafka's limits, which every bus enforces, so that what works embedded also works in a cluster."""

import functools
import re

from ninefold.bus.base import MAX_RECORD_BYTES, Topic

MAX_KEY_BYTES = 4096

_is_name = functools.lru_cache(1024)(re.compile(r"[A-Za-z0-9._-]{1,249}").fullmatch)


def check_topic(topic: Topic, partition: int = 0) -> None:
    if not _is_name(topic.name):
        raise ValueError(f"{topic.name!r} cannot name a topic: use up to 249 letters, digits, '.', '_' and '-'")
    if not 0 <= partition < topic.partitions:
        raise ValueError(f"topic {topic.name} has no partition {partition}")


def check_record(topic: Topic, value: bytes, key: bytes | None, partition: int) -> None:
    check_topic(topic, partition)
    if len(value) > MAX_RECORD_BYTES:
        raise ValueError(f"a record of {len(value)} bytes is over the limit of {MAX_RECORD_BYTES}")
    if key is not None and len(key) > MAX_KEY_BYTES:
        raise ValueError(f"a key of {len(key)} bytes is over the limit of {MAX_KEY_BYTES}")
