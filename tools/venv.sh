#!/usr/bin/env bash
# Makes .venv if there is none, and installs Ninefold in it: `tools/venv.sh run`, or `tools/venv.sh dev` to add the
# developer's tools. It does nothing more until pyproject.toml changes.
#
# PyPI's torch for Linux brings 3 GB of CUDA. TORCH says where torch comes from:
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

venv_from_conda() {
    if ! .tools/python/bin/python -c 'import torch' 2>/dev/null; then
        echo "Getting Python and torch into .tools/python"
        rm -rf .tools/python
        micromamba create --yes --quiet --prefix "$PWD/.tools/python" --channel conda-forge python=3.11 pytorch-cpu ||
            return
    fi
    .tools/python/bin/python -m venv --clear --system-site-packages .venv
}

venv_from_path() {
    for candidate in python3 python3.13 python3.12 python3.11; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            "$candidate" -m venv --clear .venv
            return
        fi
    done
    echo "Ninefold needs Python 3.11 or later. Install it, or micromamba, and try again." >&2
    return 1
}

torch_from_uv() {
    "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' && return
    "$python" -m pip install --quiet uv && .venv/bin/uv pip install --python "$python" --torch-backend cpu torch
}

wanted="$PWD $(cksum <pyproject.toml)"
if [ -x "$python" ] && [ "$(cat ".venv/installed-$level" 2>/dev/null)" = "$wanted" ]; then exit; fi

torch=${TORCH:-$(default_torch)}
case $torch in conda | uv | pypi) ;; *) echo "TORCH must be conda, uv or pypi." >&2 && exit 2 ;; esac
if ! "$python" -m pip --version >/dev/null 2>&1; then
    if [ "$torch" != conda ] || ! venv_from_conda; then venv_from_path; fi
fi
echo "Installing Ninefold into .venv"
"$python" -m pip install --quiet 'pip>=25.1' # for --group
if [ "$torch" = uv ]; then torch_from_uv || echo "Could not get torch's CPU build; using PyPI's." >&2; fi

if [ "$level" = dev ]; then
    "$python" -m pip install --quiet --editable '.[all]' --group dev
    echo "$wanted" >.venv/installed-dev
else
    "$python" -m pip install --quiet --editable .
fi
echo "$wanted" >.venv/installed-run
