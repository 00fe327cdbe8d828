"""The commands that need no running service."""

import json
import stat
import subprocess
import sys

import pytest

from ninefold.errors import InputError
from tests.support.companies import Company, ninefold


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "people.csv").write_text("id,age,zip,y\n1,30,01234,yes\n")
    return Company(tmp_path, "shop")


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "ninefold_cli", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded and "submit" in done.stdout
    assert not loaded & {"torch", "pyarrow", "numpy", "grpc", "fastapi", "aiokafka", "redis", "pydantic"}


def test_a_command_without_a_party_says_how_to_make_one(tmp_path):
    assert "ninefold init" in ninefold("jobs", env={"NINEFOLD_HOME": str(tmp_path)}, status=2).stderr


def test_secrets_are_private_and_never_on_the_card(shop):
    for path in (shop.home.path, shop.home.settings_file, *shop.home.token_file.parent.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077
    card = shop.prepare("card")
    assert json.loads(card).keys() == {"format", "name", "address", "certificate", "sealing_key"}
    assert "PRIVATE" not in card


def test_init_never_replaces_a_partys_keys(shop):
    card = shop.prepare("card")
    with pytest.raises(InputError, match="holds a party"):
        shop.prepare("init", "shop", "--listen", "127.0.0.1:1")
    assert shop.prepare("card") == card


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["a b", "--listen", "127.0.0.1:1"], "a party's name"),
        (["a", "--listen", "7400"], "HOST:PORT"),
        (["a", "--listen", "127.0.0.1:1", "--kafka", "127.0.0.1:2"], "go together"),
    ],
)
def test_a_bad_init_makes_nothing(tmp_path, arguments, cause):
    assert cause in ninefold("init", *arguments, "--home", tmp_path / "home", status=2).stderr
    assert not (tmp_path / "home").exists()


def test_a_partner_is_not_replaced_by_another_of_its_name_and_its_shares_go_with_it(shop, tmp_path):
    paper, impostor = Company(tmp_path, "paper"), Company(tmp_path / "other", "paper")
    shop.trust(paper)
    shop.trust(paper)
    shop.prepare("data", "add", "people", tmp_path / "people.csv", "--id", "id", "--share-with", "paper")
    with pytest.raises(InputError, match="other keys"):
        shop.trust(impostor)
    (listed,) = json.loads(shop.prepare("partner", "list", "--json"))
    assert listed == {"name": "paper", "address": paper.listen, "fingerprint": paper.home.card().fingerprint}

    shop.prepare("partner", "remove", "paper")
    shop.trust(impostor)
    assert json.loads(shop.prepare("data", "list", "--json"))[0]["shared_with"] == {}


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda card: card[:50], "not a card"),
        (lambda card: card.replace('"paper"', '"bank"'), "not made for bank"),
        (lambda card: card.replace("MII", "AAA"), "damaged"),
        (lambda card: card.replace('"format": 1', '"format": 2'), "format"),
    ],
)
def test_a_damaged_card_is_refused(shop, tmp_path, edit, cause):
    (tmp_path / "card").write_text(edit(Company(tmp_path, "paper").prepare("card")))
    with pytest.raises(InputError, match=cause):
        shop.prepare("partner", "add", tmp_path / "card")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_card_saved_by_a_windows_shell_is_read(shop, tmp_path, encoding):
    (tmp_path / "card").write_text(Company(tmp_path, "paper").prepare("card"), encoding, newline="\r\n")
    assert "Added paper" in shop.prepare("partner", "add", tmp_path / "card")


def test_set_takes_the_keys_of_a_partys_section(shop, tmp_path):
    settings = ["label=y", "positive=yes", "features=age, zip", "types.zip=category"]
    shop.prepare(
        "data", "add", "people", tmp_path / "people.csv", "--id", "id", *(f"--set={text}" for text in settings)
    )
    assert json.loads(shop.prepare("data", "list", "--json"))[0]["options"] == {
        "id": "id",
        "label": "y",
        "positive": "yes",
        "features": ["age", "zip"],
        "types": {"zip": "category"},
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--id", "customer"], "Its columns are: id, age, zip, y"),
        (["--set", "lable=y"], "Did you mean `label`"),
        (["--set", "label"], "KEY=VALUE"),
        (["--id", "id", "--auto-approve"], "needs --share-with"),
        (["--share-with", "paper"], "needs --id"),
    ],
)
def test_a_bad_registration_is_refused_at_once(shop, tmp_path, arguments, cause):
    with pytest.raises(InputError, match=cause):
        shop.prepare("data", "add", "people", tmp_path / "people.csv", *arguments)
    assert json.loads(shop.prepare("data", "list", "--json")) == []
