#!/usr/bin/env bash
# Generates Python from protos: all of them, or those named (such as `link`). OUT overrides where it goes.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-libs}
files=()
for name in "$@"; do files+=("protos/ninefold/v1/$name.proto"); done
[ $# -gt 0 ] || files=(protos/ninefold/v1/*.proto)
"${PYTHON:-.venv/bin/python}" -m grpc_tools.protoc -I protos --python_out="$out" --pyi_out="$out" "${files[@]}"
