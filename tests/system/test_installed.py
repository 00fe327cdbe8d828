"""The wheel, built from the source archive and run away from the checkout."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_alone_runs_the_demo(tmp_path):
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

    report = json.loads(subprocess.check_output([tmp_path / "venv/bin/ninefold", "demo", "--json"], cwd=tmp_path))
    assert (report["state"], report["predict"]["rows"]) == ("succeeded", 20_000)
