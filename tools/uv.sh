#!/usr/bin/env bash
# Installs the locked uv into .tools/uv, for `make lock` and `make bounds`. It must work while lock/ is out of date.
set -euo pipefail
cd "$(dirname "$0")/.."
pin=$(sed -n '/^uv==/,/# via/p' lock/pypi.txt)
if [ "$(cat .tools/uv/pin.txt 2>/dev/null)" = "$pin" ] && .tools/uv/bin/uv --version >/dev/null 2>&1; then exit; fi

"$(tools/python.sh)" -m venv --clear .tools/uv
echo "$pin" >.tools/uv/pin.txt
.tools/uv/bin/python -m pip install --quiet --require-hashes --requirement .tools/uv/pin.txt
