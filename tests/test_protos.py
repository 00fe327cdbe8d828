import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_generated_messages_are_those_of_the_protos(tmp_path):
    subprocess.run(
        [ROOT / "tools/protos.sh"], env=os.environ | {"OUT": str(tmp_path), "PYTHON": sys.executable}, check=True
    )
    fresh, committed = (
        {path.name: path.read_text() for path in (root / "ninefold/v1").glob("*_pb2.py*")}
        for root in (tmp_path, ROOT / "libs")
    )
    assert fresh == committed, "Run `make protos`."
