"""Where a party's root key comes from: a file, or `env:NAME`."""

import hashlib
import os
from pathlib import Path

from ninefold.errors import InputError

IN_THE_HOME = "keys/root.key"
FROM_VARIABLE = "env:"
_FEWEST_BYTES, _MOST_BYTES = 32, 4096


def read(source: str, home: Path) -> bytes:
    public = "it could not read its root key"
    if source.startswith(FROM_VARIABLE):
        name = source.removeprefix(FROM_VARIABLE)
        if (content := os.environb.get(os.fsencode(name))) is None:
            raise InputError(f"The root key should be in the variable {name}, which is not set.", public=public)
    else:
        try:
            with (home / source).open("rb") as file:
                content = file.read(_MOST_BYTES)
        except OSError as error:
            raise InputError(f"The root key {home / source} cannot be read: {error.strerror}.", public=public) from None
    content = content.strip() if content.isascii() else content
    if len(content) < _FEWEST_BYTES:
        raise InputError(
            f"The root key in {source} has fewer than {_FEWEST_BYTES} bytes. `openssl rand -hex 32` makes one.",
            public=public,
        )
    return stretched(content)


def stretched(content: bytes) -> bytes:
    return hashlib.sha256(b"ninefold root key\n" + content).digest()
