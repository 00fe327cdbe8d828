#!/usr/bin/env bash
# Prints a Python that can run Ninefold: if possible one that the lock is checked for, 3.11 to 3.13.
set -euo pipefail
for newest in 13 99; do
    for candidate in python3 python3.13 python3.12 python3.11 "$(dirname "$0")/../.tools/python/bin/python"; do
        if "$candidate" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, $newest))" 2>/dev/null; then
            echo "$candidate"
            exit
        fi
    done
done
echo "Ninefold needs Python 3.11 or later. Install it, or install micromamba and run \`make setup\`." >&2
exit 1
