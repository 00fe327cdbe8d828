#!/usr/bin/env bash
# Checks that the lower bounds in pyproject.toml are true. It installs every requirement at exactly its bound, in
# .tools/lowest, then imports every module and runs the demo and the quick tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/uv.sh
uv=.tools/uv/bin/uv
lowest=$PWD/.tools/lowest
lock() { .tools/uv/bin/python tools/lock.py "$@"; }

echo "Installing the lowest versions into .tools/lowest"
$uv venv --quiet --clear --no-project --no-python-downloads --python 3.11 "$lowest" # old versions lack newer wheels
lock lowest >"$lowest/requirements.txt"
for tool in gymnasium hypothesis matplotlib openpyxl playwright psutil pytest pytest-asyncio pytest-timeout pytest-xdist; do
    echo "$tool==$(lock version $tool)"
done >>"$lowest/requirements.txt"
$uv pip install --quiet --python "$lowest" --compile-bytecode --requirement "$lowest/requirements.txt" --editable .

echo "Importing every module"
"$lowest/bin/python" - <<'PYTHON'
import importlib
from pathlib import Path

for folder in ("libs", "services"):
    for path in sorted(Path(folder).rglob("*.py")):
        if path.stem != "__main__":
            importlib.import_module(".".join(path.relative_to(folder).with_suffix("").parts).removesuffix(".__init__"))
PYTHON

(cd "$lowest" && bin/ninefold demo)
# The generator of libs/ninefold/v1 needs a newer grpcio than Ninefold does.
"$lowest/bin/python" -m pytest -m "not slow" --ignore tests/test_protos.py "$@"
