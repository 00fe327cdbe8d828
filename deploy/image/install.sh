#!/usr/bin/env bash
# Fills /opt/ninefold while an image is built. `slim` or `full TORCH` installs Python and the dependencies, and
# `ninefold` then adds Ninefold, so that a change to the source does not fetch them again.
set -euo pipefail
prefix=/opt/ninefold

if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca MAMBA_SSL_VERIFY=/run/secrets/ca; fi
export PIP_ROOT_USER_ACTION=ignore

add() { /usr/bin/python3 -m pip --python $prefix/bin/python install --quiet --no-cache-dir --no-compile "$@"; }
needs() { /usr/bin/python3 deploy/image/requirements.py "$1"; }
from_debian() { /usr/bin/python3 -m venv --without-pip $prefix; }

from_conda() {
    micromamba create --yes --quiet --no-pyc --root-prefix /tmp/conda --prefix $prefix --channel conda-forge \
        python=3.11 pytorch-cpu
    rm -rf /tmp/conda $prefix/include $prefix/share/{doc,info,man}
}

# Nothing can write bytecode when the image runs. This kind is valid whatever becomes of the files' times.
compile() { # FOLDER...
    $prefix/bin/python -m compileall -q -f -j 0 --invalidation-mode unchecked-hash -x '/tests?/' "$@"
}

case ${1:-}/${2:-} in
slim/ | full/pypi) from_debian ;;
full/conda) from_conda ;;
full/http*://*)
    from_debian
    add --index-url "$2" "$(needs full | grep '^torch\b')"
    ;;
ninefold/)
    add --no-deps .
    compile $prefix/lib/python3.??/site-packages/ninefold*/
    exit
    ;;
*) echo "TORCH must be conda, pypi, or the URL of an index." >&2 && exit 2 ;;
esac
needs "$1" >/tmp/requirements.txt
add --requirement /tmp/requirements.txt
compile $prefix/lib/python3.??/ >/dev/null || true # some packages ship files for other versions of Python
