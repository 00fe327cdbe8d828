"""The API is never served in the clear beyond loopback. Nothing here listens or connects."""

import pytest
from typer.testing import CliRunner

from ninefold.errors import InputError
from ninefold.party.home import Home
from ninefold_cli.main import app
from tests.support.certificates import Authority
from tests.support.companies import Company, ninefold

CURES = "`api_certificate_file` and `api_key_file`.*`api_behind_tls_proxy = true`"


def init(folder, host, *options):
    arguments = ["init", "shop", "--listen", "127.0.0.1:7400", "--api", f"{host}:7401", "--home", folder, *options]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    return Home(folder).settings


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "0", "[::]", "192.0.2.1", "[2001:db8::1]", "[::ffff:192.0.2.1]", "localhost.bank.example"]
)
def test_init_wants_a_certificate_or_a_proxy_beyond_loopback(tmp_path, host):
    with pytest.raises(InputError, match=CURES):
        init(tmp_path / "refused", host)
    assert not (tmp_path / "refused").exists()
    assert init(tmp_path / "proxied", host, "--api-behind-tls-proxy").api_tls(tmp_path) is None
    authority = Authority(tmp_path / "authority")
    files = "--api-certificate-file", authority.certificate_file, "--api-key-file"
    with pytest.raises(InputError, match="do not belong together"):
        init(tmp_path / "secured", host, *files, authority.ca_file)
    assert init(tmp_path / "secured", host, *files, authority.key_file).api_tls(tmp_path)


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.0.1", "[::1]", "[::ffff:127.0.0.1]", "localhost", "LocalHost."])
def test_loopback_needs_neither(tmp_path, host):
    assert init(tmp_path, host).api_tls(tmp_path) is None


def test_a_stored_home_that_would_serve_in_the_clear_opens_but_does_not_start(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    shop = Company(tmp_path, "shop")
    shop.home.save(shop.home.settings.model_copy(update={"api": "0.0.0.0:7401"}))
    for command in ["card"], ["token"], ["data", "list"], ["audit"], ["keys", "rotate"]:
        shop.prepare(*command)
    refusal = ninefold("up", "--home", shop.home.path, status=2, timeout=120).stderr
    assert "api_certificate_file" in refusal and "api_behind_tls_proxy" in refusal
    checks = shop.json("doctor", status=1)["checks"]
    (api,) = [check for check in checks if check["check"] == "api"]
    assert api["state"] == "failed" and api["detail"] in refusal
