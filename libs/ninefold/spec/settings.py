"""A party's settings: party.toml in its home. docs/settings.md describes each key."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ninefold.spec.section import PartyName, Section


def _address(text: str) -> str:
    found = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][A-Za-z0-9._-]*):([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 65536:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:7400")
    return text


Address = Annotated[str, AfterValidator(_address)]
Seconds = Annotated[float, Field(gt=0)]


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


class KafkaSettings(Section):
    servers: Annotated[list[Address], Field(min_length=1)]


class RedisSettings(Section):
    url: Annotated[str, Field(pattern=r"^(redis|rediss|unix)://")]


class JobSettings(Section):
    concurrent: Annotated[int, Field(ge=1)] = 4
    retries: Annotated[int, Field(ge=0)] = 8
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 15
    partner_deadline_seconds: Seconds = 3600
    keep_failed_seconds: Seconds = 7 * 24 * 3600
    threads: Annotated[int, Field(ge=1)] = 1


class Settings(Section):
    format: Literal[1] = 1
    name: PartyName
    listen: Address
    address: Address | None = None
    api: Address | None = None
    storage: str | None = None
    kafka: KafkaSettings | None = None
    redis: RedisSettings | None = None
    jobs: JobSettings = JobSettings()

    @field_validator("storage")
    @classmethod
    def _a_folder(cls, storage: str | None) -> str | None:
        if storage is not None and "://" in storage and not storage.startswith("file:///"):
            raise ValueError("this release stores files in a folder: give its path, or file:///PATH")
        return storage

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.kafka is None) != (self.redis is None):
            raise ValueError("Kafka and Redis go together: give both, or neither to run embedded")
        return self
