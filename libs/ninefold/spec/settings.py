"""A party's settings: party.toml in its home. docs/reference/settings.md describes each key."""

import contextlib
import ipaddress
import re
import ssl
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from ninefold.errors import InputError
from ninefold.spec.cluster import KubernetesSettings, Team, Text
from ninefold.spec.resources import Resources
from ninefold.spec.section import PartyName, Section, Title


def checked_address(text: str) -> str:
    found = re.fullmatch(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9][A-Za-z0-9._-]*):([0-9]{1,5})", text)
    if not found or not 0 < int(found[2]) < 65536:
        raise ValueError(f"{text!r} is not HOST:PORT, such as 127.0.0.1:7400")
    return text


def _class_name(text: str) -> str:
    if not re.fullmatch(r"[\w.]+:[\w.]+", text):
        raise ValueError('this should name a class, as in "package.module:Class"')
    return text


Address = Annotated[str, AfterValidator(checked_address)]
Seconds = Annotated[float, Field(gt=0)]
Timeout = Annotated[float, Field(ge=3)]
"""Heartbeats and keepalives come once a second, so a shorter timeout would take one late beat for a failure."""
MOST_DEADLINE_MS = 4000


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """Of names, only localhost counts, since any other can come to mean another address."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.lower().removesuffix(".") == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


class ServerSettings(Section):
    """How a party trusts Kafka or Redis, and proves itself to it. Paths are relative to `home`."""

    table: ClassVar[str]

    tls: bool | None = None
    ca_file: Text | None = None
    certificate_file: Text | None = None
    key_file: Text | None = None
    username: Text | None = None
    password: Text | None = Field(default=None, repr=False)
    password_file: Text | None = None

    @property
    def encrypted(self) -> bool:
        return bool(self.tls)

    def tls_context(self, home: Path) -> ssl.SSLContext | None:
        """Checks the host's name, and trusts `ca_file` alone if there is one."""
        if not self.encrypted:
            return None
        authority = self._file("ca_file", home) if self.ca_file else None
        try:
            context = ssl.create_default_context(cafile=authority)
        except ssl.SSLError:
            raise InputError(f"{authority} holds no PEM certificate. Check `ca_file` under [{self.table}].") from None
        if self.certificate_file:
            certificate, key = self._file("certificate_file", home), self._file("key_file", home)
            try:
                context.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
            except ssl.SSLError:
                raise InputError(
                    f"{certificate} and {key} are not a PEM certificate and its unencrypted key. "
                    f"Check `certificate_file` and `key_file` under [{self.table}]."
                ) from None
        return context

    def tls_advice(self, error: BaseException | None) -> str | None:
        """Which key to look at, if `error` or a cause of it is a failure of TLS."""
        while error is not None and not isinstance(error, ssl.SSLError):
            error = error.__cause__ or error.__context__
        if isinstance(error, ssl.SSLCertVerificationError):
            if "mismatch" in error.verify_message:
                return f"Its certificate is for another name. Use that name under [{self.table}], or reissue it."
            return f"Its certificate is not trusted. Check `ca_file` under [{self.table}]."
        if error is not None and re.search("ALERT_.*(CERTIFICATE|UNKNOWN_CA|HANDSHAKE_FAILURE)", str(error)):
            return f"It wants a client certificate that it trusts. Check `certificate_file` under [{self.table}]."
        return None

    def read_password(self, home: Path, key: Literal["password", "sentinel_password"] = "password") -> str | None:
        if getattr(self, f"{key}_file") is None:
            given: str | None = getattr(self, key)
            return given
        path = self._file(f"{key}_file", home)
        with contextlib.suppress(UnicodeDecodeError):
            if len(lines := path.read_text(encoding="utf-8-sig").rstrip("\n").split("\n")) == 1 and lines[0]:
                return lines[0]
        raise InputError(f"{path} should hold a password on one line. Check `{key}_file` under [{self.table}].")

    def _file(self, key: str, home: Path) -> Path:
        path = home / str(getattr(self, key))
        try:
            path.open("rb").close()
        except OSError as error:  # The path is not shown, in case a password was put in the place of its file.
            what = "Its file" if "password" in key else path
            raise InputError(f"Check `{key}` under [{self.table}]. {what} cannot be read: {error.strerror}.") from None
        return path

    def _needs(self, key: str, *alternatives: str) -> None:
        if getattr(self, key) is not None and all(getattr(self, other) is None for other in alternatives):
            raise ValueError(f"`{key}` needs " + " or ".join(f"`{other}`" for other in alternatives))

    def _excludes(self, key: str, other: str) -> None:
        if getattr(self, key) is not None and getattr(self, other) is not None:
            raise ValueError(f"give `{key}` or `{other}`, not both")

    @model_validator(mode="after")
    def _credentials_are_whole(self) -> Self:
        self._needs("certificate_file", "key_file")
        self._needs("key_file", "certificate_file")
        self._needs("username", "password", "password_file")
        self._excludes("password", "password_file")
        for key in ("ca_file", "certificate_file"):
            if getattr(self, key) and not self.encrypted:
                how = "a rediss:// `url`" if getattr(self, "url", None) else "`tls = true`"
                raise ValueError(f"`{key}` needs {how}")
        return self


class KafkaSettings(ServerSettings):
    table = "kafka"

    servers: Annotated[list[Address], Field(min_length=1)]
    sasl: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None

    @model_validator(mode="after")
    def _login_is_whole(self) -> Self:
        self._needs("sasl", "username")
        for key in ("username", "password", "password_file"):
            self._needs(key, "sasl")
        return self


class RedisSettings(ServerSettings):
    table = "redis"

    url: str | None = Field(default=None, pattern=r"^(redis|rediss|unix)://", repr=False)
    sentinels: Annotated[list[Address], Field(min_length=1)] | None = None
    master: Text | None = None
    sentinel_username: Text | None = None
    sentinel_password: Text | None = Field(default=None, repr=False)
    sentinel_password_file: Text | None = None

    @property
    def encrypted(self) -> bool:
        return bool(self.tls) or (self.url or "").startswith("rediss://")

    @model_validator(mode="after")
    def _names_one_server(self) -> Self:
        if self.url is None and self.sentinels is None:
            raise ValueError("give `url`, or `sentinels` and `master`")
        self._excludes("url", "sentinels")
        self._needs("sentinels", "master")
        for key in ("master", "sentinel_username", "sentinel_password", "sentinel_password_file"):
            self._needs(key, "sentinels")
        self._needs("sentinel_username", "sentinel_password", "sentinel_password_file")
        self._excludes("sentinel_password", "sentinel_password_file")
        if self.sentinels and len(set(self.sentinels)) < len(self.sentinels):
            raise ValueError("`sentinels` names one twice")
        if self.url and self.tls not in (None, self.url.startswith("rediss://")):
            raise ValueError("`tls` contradicts `url`, which uses TLS if it starts with rediss://. Leave `tls` out")
        return self


class JobSettings(Section):
    concurrent: Annotated[int, Field(ge=1)] = 4
    retries: Annotated[int, Field(ge=0)] = 8
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 15
    preempt_seconds: Annotated[float, Field(ge=0)] = 90
    partner_deadline_seconds: Seconds = 3600
    keep_failed_seconds: Seconds = 7 * 24 * 3600
    threads: Annotated[int, Field(ge=1)] = 1
    gpu: bool = True
    match_workers: Annotated[int, Field(ge=1)] | None = None
    train_workers: Annotated[int, Field(ge=1)] = 16
    worker_host: Text | None = None


class TimeoutSettings(Section):
    """How long something may stay silent before this party takes it for dead."""

    service_seconds: Timeout = 8
    worker_seconds: Timeout = 11
    worker_start_seconds: Timeout = 11
    link_seconds: Timeout = 10

    def of_worker(self, *, started: bool) -> float:
        """A worker that is still starting has a timeout of its own, since loading torch holds up its heartbeat."""
        return self.worker_seconds if started else max(self.worker_start_seconds, self.worker_seconds)


class ServingSettings(Section):
    deadline_ms: Annotated[float, Field(ge=0, le=MOST_DEADLINE_MS)] = 250


class Settings(Section):
    format: Literal[1] = 1
    name: PartyName
    listen: Address
    address: Address | None = None
    api: Address | None = None
    api_certificate_file: Text | None = None
    api_key_file: Text | None = None
    api_behind_tls_proxy: bool = False
    storage: str | None = None
    root_key: Text | None = None
    """None in a home from before files were encrypted."""
    kafka: KafkaSettings | None = None
    redis: RedisSettings | None = None
    jobs: JobSettings = JobSettings()
    timeouts: TimeoutSettings = TimeoutSettings()
    serving: ServingSettings = ServingSettings()
    resources: Resources = Resources()
    capacity: Resources = Resources()
    teams: dict[Title, Team] = {}
    kubernetes: KubernetesSettings | None = None
    modules: dict[str, Annotated[str, AfterValidator(_class_name)]] = {}

    def api_tls(self, home: Path) -> ssl.SSLContext | None:
        """The context with which the API is served. Raises InputError if tokens and results would cross in the clear.

        Parsing does not check this, so that the commands that serve nothing still open such a home.
        """
        if self.api_certificate_file is None or self.api_key_file is None:
            if self.api and not is_loopback(host_and_port(self.api)[0]) and not self.api_behind_tls_proxy:
                raise InputError(
                    f"The API would serve plain HTTP on {self.api}, which is not a loopback address. Either set "
                    "`api_certificate_file` and `api_key_file`, or, if TLS ends in a proxy in front of the API, set "
                    "`api_behind_tls_proxy = true`. These are keys of party.toml, and `init` has an option for each."
                )
            return None
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        try:
            context.load_cert_chain(home / self.api_certificate_file, home / self.api_key_file, password="")
        except OSError:
            raise InputError(
                "The API's certificate and key cannot be read, or do not belong together. Check `api_certificate_file` "
                "and `api_key_file`: both are PEM, and the key has no password."
            ) from None
        return context

    @field_validator("storage")
    @classmethod
    def _a_folder_or_a_bucket(cls, storage: str | None) -> str | None:
        if storage is not None and "://" in storage and not re.match(r"file:///|s3://[A-Za-z0-9][\w.-]*(/|$)", storage):
            raise ValueError("this should be a folder's path, file:///PATH or s3://BUCKET/PREFIX")
        return storage

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.kafka is None) != (self.redis is None):
            raise ValueError("Kafka and Redis go together: give both, or neither to run embedded")
        if (self.api_certificate_file is None) != (self.api_key_file is None):
            raise ValueError("`api_certificate_file` and `api_key_file` go together: give both, or neither")
        if self.kubernetes and not self.kafka:
            raise ValueError("workers in pods cannot reach an embedded party: [kubernetes] needs [kafka] and [redis]")
        return self

    @field_validator("teams")
    @classmethod
    def _no_more_than_all(cls, teams: dict[str, Team]) -> dict[str, Team]:
        if (total := sum(team.share for team in teams.values())) > 1 + 1e-9:
            raise ValueError(f"the shares add up to {total:g}, and may to at most 1")
        owned = [name for team in teams.values() for name in set(team.data)]
        if twice := sorted({name for name in owned if owned.count(name) > 1}):
            raise ValueError(f'two teams have the data set "{twice[0]}"')
        return teams
