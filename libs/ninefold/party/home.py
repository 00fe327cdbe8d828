"""A party's home: its settings and keys, and in embedded mode its state."""

import contextlib
import fcntl
import hmac
import os
import secrets
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import tomli_w

from ninefold.errors import InputError
from ninefold.spec.section import read_toml
from ninefold.spec.settings import Settings

if TYPE_CHECKING:
    from ninefold.crypto.identity import Card


class Home:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.settings_file = self.path / "party.toml"
        self.certificate_file = self.path / "keys" / "gateway.crt"
        self.gateway_key_file = self.path / "keys" / "gateway.key"
        self.sealing_key_file = self.path / "keys" / "sealing.key"
        self.token_file = self.path / "keys" / "api.token"
        self.secret_file = self.path / "keys" / "secret"
        self.store_file = self.path / "store.sqlite"
        self.bus_folder = self.path / "bus"

    @cached_property
    def settings(self) -> Settings:
        self._require_party()
        return Settings.parse(read_toml(self.settings_file), str(self.settings_file))

    @property
    def storage_folder(self) -> Path:
        return self.path / (self.settings.storage or "storage").removeprefix("file://")

    def create(self, settings: Settings) -> None:
        from ninefold.crypto.identity import generate_keys

        if self.settings_file.exists():
            raise InputError(f"{self.path} holds a party. Choose another --home, or edit its party.toml.")
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.token_file.parent.mkdir(mode=0o700, exist_ok=True)
        keys = generate_keys(settings.name)
        _write_privately(self.certificate_file, keys.certificate)
        _write_privately(self.gateway_key_file, keys.gateway_key)
        _write_privately(self.sealing_key_file, keys.sealing_key)
        _write_privately(self.token_file, secrets.token_hex(32).encode())
        _write_privately(self.secret_file, secrets.token_hex(32).encode())
        self.save(settings)  # last, since this file is what makes the folder a party

    def save(self, settings: Settings) -> None:
        """Writes only what was chosen, so that the rest follows the defaults."""
        chosen = {"format": settings.format} | settings.model_dump(exclude_defaults=True)
        _write_privately(self.settings_file, tomli_w.dumps(chosen).encode())
        self.settings = settings

    def token(self) -> str:
        self._require_party()
        token = self.token_file.read_text().strip()
        if not token:
            raise InputError(f"{self.token_file} is empty. Put a long random token in it.")
        return token

    def secret(self, purpose: str) -> bytes:
        """A key for one purpose, which no partner can foresee, and which outlasts a change of the token."""
        return hmac.digest(self.secret_file.read_bytes().strip(), purpose.encode(), "sha256")

    def card(self) -> "Card":
        from ninefold.crypto.identity import Card, public_sealing_key

        return Card(
            name=self.settings.name,
            address=self.settings.address or self.settings.listen,
            certificate=self.certificate_file.read_text(),
            sealing_key=public_sealing_key(self.sealing_key_file.read_bytes()),
        )

    @contextlib.contextmanager
    def exclusively(self) -> Iterator[None]:
        """Holds the home for this process. The kernel lets go when it dies, however it dies."""
        with (self.path / "up.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another `ninefold up` is running from {self.path}.") from None
            yield

    def _require_party(self) -> None:
        if not self.settings_file.exists():
            raise InputError(f"There is no party in {self.path}. Make one with `ninefold init`, or give --home.")


def _write_privately(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
