#!/usr/bin/env bash
# Python and torch from conda-forge, as lock/conda.txt pins them.
#   tools/conda.sh has FOLDER                  succeeds if FOLDER holds them
#   tools/conda.sh create FOLDER [OPTION...]   makes FOLDER; the options go to micromamba
set -euo pipefail
lock=$(dirname "$0")/../lock/conda.txt
folder=${2:?say has or create, and a folder}

if [ "$(uname -sm)" = "Linux x86_64" ]; then
    specs=$(grep -v '^#' "$lock")
else # the builds, and libraries such as MKL, exist only there
    specs=$(grep -E '^(python|pytorch-cpu|numpy)=' "$lock" | cut -d= -f1,2)
fi

case $1 in
has) for spec in $specs; do compgen -G "$folder/conda-meta/${spec//=/-}[-.]*" >/dev/null || exit 1; done ;;
create) micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "${@:3}" $specs ;;
*) echo "Say has or create." >&2 && exit 2 ;;
esac
