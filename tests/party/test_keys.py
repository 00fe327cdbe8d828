"""The root key's sources and its rotation, and renewed cards."""

import itertools
import os
from pathlib import Path

import pytest

from ninefold.errors import Damaged, InputError
from ninefold.party import rotation
from ninefold.party.home import Home
from ninefold.party.party import Party
from ninefold.spec.settings import Settings
from ninefold.storage.folder import FolderStorage
from ninefold.storage.sealed import SealedStorage
from tests.storage.test_contract import read, write

PATHS = "models/a/1/model", "jobs/b/results/1/scores"


class Crash(Exception):
    pass


def made(folder, **settings):
    Home(folder).create(Settings(name="shop", listen="127.0.0.1:1", **settings))
    return opened(folder)


def opened(folder):
    return Party(Home(folder), None, None)


def crashing(monkeypatch, at):
    """Before a file is put in its place, for the time of this number."""
    count, replace = itertools.count(), Path.replace

    def or_crash(draft, target):
        if next(count) == at:
            raise Crash
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", or_crash)


@pytest.mark.parametrize("start", ["home", "outside", "before encryption"])
def test_a_rotation_that_crashes_anywhere_loses_nothing_and_ends_the_old_key(tmp_path, monkeypatch, start):
    (tmp_path / "new").write_bytes(os.urandom(32))
    source = str(tmp_path / "new") if start == "outside" else None
    for at in itertools.count():
        party = made(folder := tmp_path / str(at))
        if start == "before encryption":
            party.home.save(party.settings.model_copy(update={"root_key": None}))
            party = opened(folder)
        write(FolderStorage(folder / "storage") if start == "before encryption" else party.storage, PATHS[0])
        write(party.storage, PATHS[1])
        old, crashed = party.home.root_key(), False
        with monkeypatch.context() as patch:
            crashing(patch, at)
            try:
                rotation.rotate(party, source)
            except Crash:
                crashed = True
        assert [read(opened(folder).storage, path) for path in PATHS] == [b"content"] * 2
        if not crashed:
            break
    assert at >= 5
    assert (folder / "keys/root.key").exists() == (source is None)
    with monkeypatch.context() as patch, pytest.raises(InputError, match="root key does not open"):
        patch.setattr(Home, "root_key", lambda home: old)
        read(opened(folder).storage, PATHS[0])
    write(FolderStorage(folder / "storage"), PATHS[0])
    with pytest.raises(Damaged):
        read(opened(folder).storage, PATHS[0])


def test_a_key_under_another_root_is_reported_and_only_alone_stops_a_rotation(tmp_path):
    party = made(tmp_path)
    write(SealedStorage(FolderStorage(tmp_path / "storage"), "shop", lambda: bytes(32)), PATHS[0])
    with pytest.raises(InputError, match="opens none"):
        rotation.rotate(party, None)
    write(party.storage, PATHS[1])
    assert rotation.rotate(party, None) == (1, party.storage.files("keys/models"))
    assert read(opened(tmp_path).storage, PATHS[1]) == b"content"


def test_a_root_key_in_a_variable_is_nowhere_in_the_home(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="SHOP_KEY, which is not set"):
        made(tmp_path, root_key="env:SHOP_KEY")
    monkeypatch.setenv("SHOP_KEY", "short")
    with pytest.raises(InputError, match="fewer than 32"):
        made(tmp_path, root_key="env:SHOP_KEY")
    monkeypatch.setenv("SHOP_KEY", "long enough " * 3)
    write((party := made(tmp_path, root_key="env:SHOP_KEY")).storage, PATHS[0])
    assert not any(b"long enough" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert not (tmp_path / "keys/root.key").exists()
    with pytest.raises(InputError, match="--root-key"):
        rotation.rotate(party, None)


def test_a_card_follows_only_the_keys_that_endorsed_it(tmp_path):
    home, impostor = made(tmp_path / "shop").home, made(tmp_path / "impostor").home
    cards = [home.card()]
    for _ in range(2):
        home.renew()
        cards.append(home.card())
    for (earlier, one), (later, other) in itertools.product(enumerate(cards), repeat=2):
        assert other.follows(one) == (later >= earlier)
    impostor.renew()
    assert not impostor.card().follows(cards[0])
    assert not impostor.card().model_copy(update={"endorsements": cards[1].endorsements}).follows(cards[0])
    assert not cards[1].model_copy(update={"sealing_key": impostor.card().sealing_key}).follows(cards[0])


@pytest.mark.parametrize("at", range(8))
def test_a_renewal_that_crashes_is_finished_by_the_next(tmp_path, monkeypatch, at):
    home = made(tmp_path).home
    first = home.card()
    with monkeypatch.context() as patch, pytest.raises(Crash):
        crashing(patch, at)
        home.renew()
    home.renew()
    second = home.card()
    home.renew()
    assert len({card.fingerprint for card in (first, second, home.card())}) == 3
    assert second.follows(first)
    assert home.card().follows(first)
