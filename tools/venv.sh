#!/usr/bin/env bash
# Makes .venv if there is none, and installs Ninefold and the packages of lock/ in it: `tools/venv.sh run`, or
# `tools/venv.sh dev` to add the extras and the developer's tools. It does nothing more until lock/ or pyproject.toml
# changes.
#
# PyPI's torch for Linux brings 3 GB of CUDA. When .venv is first made, TORCH says where torch comes from:
#   conda  conda-forge's CPU build, with its own Python, in .tools/python; the default where there is micromamba
#   uv     PyTorch's CPU build, through uv; the default elsewhere
#   pypi   plain pip; the default with an NVIDIA GPU, and the last resort
set -euo pipefail
cd "$(dirname "$0")/.."
level=${1:?say run or dev}
python=.venv/bin/python

has() { command -v "$1" >/dev/null; }

default_torch() {
    if nvidia-smi -L >/dev/null 2>&1; then echo pypi; elif has micromamba; then echo conda; else echo uv; fi
}

# Where the torch of an existing .venv came from. Nothing, if it has none yet.
present_torch() {
    if grep -q '^include-system-site-packages = true' .venv/pyvenv.cfg; then
        echo conda
    elif compgen -G '.venv/lib/*/site-packages/torch-*+cpu.dist-info' >/dev/null; then
        echo uv
    elif compgen -G '.venv/lib/*/site-packages/torch-*.dist-info' >/dev/null; then
        echo pypi
    fi
}

venv_from_conda() {
    if ! tools/conda.sh has .tools/python; then
        has micromamba || return
        echo "Getting Python and torch into .tools/python"
        rm -rf .tools/python
        tools/conda.sh create "$PWD/.tools/python" || return
    fi
    .tools/python/bin/python -m venv --clear --system-site-packages .venv
}

venv_from_path() {
    local found
    found=$(tools/python.sh)
    "$found" -m venv --clear .venv
}

install() { # the arguments of `tools/lock.py list`
    "$python" tools/lock.py list "$@" >.venv/requirements.txt &&
        "$python" -m pip install --quiet --require-hashes --no-deps --requirement .venv/requirements.txt
}

# This build is not on PyPI, so the lock has its version but not its hash.
torch_from_uv() {
    install uv && .venv/bin/uv pip install --quiet --python "$python" --torch-backend cpu --no-deps \
        "torch==$("$python" tools/lock.py version torch)"
}

wanted="$PWD $(cat pyproject.toml lock/pypi.txt lock/conda.txt | cksum)"
if [ -x "$python" ] && [ "$(cat ".venv/installed-$level" 2>/dev/null)" = "$wanted" ]; then exit; fi

torch=${TORCH:-$(default_torch)}
case $torch in conda | uv | pypi) ;; *) echo "TORCH must be conda, uv or pypi." >&2 && exit 2 ;; esac
usable=no present=
if "$python" -m pip --version >/dev/null 2>&1; then usable=yes present=$(present_torch); fi
torch=${present:-$torch}

if [ "$torch" = conda ]; then
    if [ "$present" != conda ] || ! tools/conda.sh has .tools/python; then
        if ! venv_from_conda; then
            echo "Could not get torch from conda-forge; using PyPI's." >&2
            torch=pypi
            venv_from_path
        fi
    fi
elif [ $usable = no ]; then
    venv_from_path
fi

echo "Installing Ninefold into .venv"
rm -f .venv/installed-* # so that an install that stops halfway is repeated, even after a return to the old lock
install build
if [ "$torch" = uv ] && ! torch_from_uv; then
    echo "Could not get torch's CPU build; using PyPI's." >&2
    torch=pypi
fi
if [ "$level" = dev ]; then packages=(full dev); else packages=(run); fi
install "${packages[@]}" --torch "${torch/uv/index}"
"$python" -m pip install --quiet --no-deps --no-build-isolation --editable .

echo "$wanted" >.venv/installed-run
if [ "$level" = dev ]; then echo "$wanted" >.venv/installed-dev; fi
