"""Gives a party a new root key. No file is encrypted again, and a crash at any point loses none."""

import secrets

from ninefold.errors import InputError
from ninefold.party import root_key
from ninefold.party.home import write_privately
from ninefold.party.party import Party


def rotate(party: Party, source: str | None) -> tuple[int, list[str]]:
    """To the key in `source`, or else to a new one in the home. Returns what `Keyring.rewrap` does."""
    home, storage, before = party.home, party.storage, party.settings.root_key
    if source is None and before not in (None, root_key.IN_THE_HOME):
        raise InputError(f"The root key comes from {before}. Put a new one beside it, and give that as --root-key.")
    old, made = home.root_key(), secrets.token_hex(32).encode()
    new = root_key.stretched(made) if source is None else root_key.read(source, home.path)
    if before is None:
        for folder in ("jobs", "models"):
            storage.seal_clear_files(folder)

    count, closed = storage.keys.rewrap([old], [new, old])
    if closed and not count:
        raise InputError("The present root key opens none of the stored keys. Put the right one back, and rotate then.")
    if source is None:
        write_privately(home.path / root_key.IN_THE_HOME, made)
    if before != (source := source or root_key.IN_THE_HOME):
        home.save(home.settings.model_copy(update={"root_key": source}))
    done = storage.keys.rewrap([new, old], [new])
    in_the_home = home.path / root_key.IN_THE_HOME
    if (home.path / source).resolve() != in_the_home.resolve():
        in_the_home.unlink(missing_ok=True)
    return done
