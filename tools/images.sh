#!/usr/bin/env bash
# Builds ninefold:VERSION-slim and ninefold:VERSION with buildah. Further arguments go to `buildah build`.
#
# With --no-registry first, nothing is pulled: the base is made by mmdebstrap, and micromamba is the one on the PATH.
# TORCH says where torch comes from. SSL_CERT_FILE, if set, names the authorities that the build trusts.
set -euo pipefail
cd "$(dirname "$0")/.."
version=$(sed -n 's/^__version__ = "\(.*\)"/\1/p' libs/ninefold/release.py)
options=(--file deploy/Containerfile)

image_of() { # NAME SOURCE DESTINATION
    local container
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$2" "$3"
    buildah commit --quiet --rm "$container" "$1" >/dev/null
}

if [ "${1:-}" = --no-registry ]; then
    shift
    micromamba=$(command -v micromamba) || { echo "--no-registry needs micromamba on the PATH." >&2 && exit 2; }
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    echo "Making a Debian base"
    mmdebstrap --quiet --variant=minbase --dpkgopt='path-exclude=/usr/share/'{man,info,locale,doc}'/*' \
        --dpkgopt='path-include=/usr/share/doc/*/copyright' \
        --customize-hook='rm -f "$1/etc/resolv.conf" "$1/etc/hostname"' bookworm "$folder/base.tar"
    image_of localhost/ninefold-base "$folder/base.tar" /
    image_of localhost/ninefold-micromamba "$(realpath "$micromamba")" /bin/micromamba
    options+=(--pull-never --build-arg BASE=localhost/ninefold-base)
    options+=(--build-arg MICROMAMBA=localhost/ninefold-micromamba)
fi
if [ -n "${SSL_CERT_FILE:-}" ]; then options+=(--secret "id=ca,src=$SSL_CERT_FILE"); fi

buildah build "${options[@]}" --target slim --tag "ninefold:$version-slim" "$@" .
buildah build "${options[@]}" ${TORCH:+--build-arg "TORCH=$TORCH"} --target full --tag "ninefold:$version" "$@" .
