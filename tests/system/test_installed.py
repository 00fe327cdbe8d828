"""The wheel, built from the source archive and run away from the checkout."""

import re
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

import pytest

import ninefold

ROOT = Path(__file__).parents[2]


def test_the_wheel_alone_runs_the_demo_with_its_report_and_its_consoles(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    venv.create(tmp_path / "venv", symlinks=True)  # a copy of conda's Python would not find its libraries
    python = tmp_path / "venv/bin/python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel], check=True)
    # It borrows this environment's dependencies. Their folders are only added to the path, so the file in them that
    # points at the checkout is not read.
    packages = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (packages / "borrowed.pth").write_text("\n".join(path for path in sys.path if path.endswith("site-packages")))
    where = subprocess.check_output(
        [python, "-c", "import ninefold; print(ninefold.__file__)"], cwd=tmp_path, text=True
    )
    assert where.startswith(str(packages))

    command = [tmp_path / "venv/bin/ninefold", "demo", "--console"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            shown = ""
            while shown.count("token=") < 2:
                shown += (line := demo.stdout.readline())
                assert line, shown
            assert "Lift over training alone" in (tmp_path / re.search(r"\S+report.html", shown)[0]).read_text()
            clients = [
                ninefold.Client(url=url, token=token) for url, token in re.findall(r"(http\S+)/#.*token=(\S+)", shown)
            ]
            assert [client.jobs()[0]["state"] for client in clients] == ["succeeded"] * 2
            assert "20,000 rows scored" in shown
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                re.search("http[^#]+", shown)[0]
            ) as page:
                assert b"console.js" in page.read()
        finally:
            demo.terminate()
    assert demo.returncode == 0
    with pytest.raises(ninefold.NinefoldError):
        clients[0].jobs()
