#!/usr/bin/env bash
# Install what the environment doctor's cluster tests need: two other Pythons, an older NumPy and
# cloudpickle, and a linker for Windows. Needs root, micromamba and the network.
set -euo pipefail

project=$(cd "$(dirname "$0")/../.." && pwd)
dir=${TESTBED_DIR:-/var/tmp/pool-testbed}/environment
pip=("$project/.venv/bin/python" -m pip --disable-pip-version-check --quiet)

if ! command -v x86_64-w64-mingw32-ld >/dev/null; then
    apt-get -o DPkg::Lock::Timeout=300 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy \
        --no-install-recommends binutils-mingw-w64-x86-64 >/dev/null
fi

# The editable install points at one checkout.
if [ "$(cat "$dir/.complete" 2>/dev/null)" != "$project" ]; then
    rm -rf "$dir"
    other=$("$project/.venv/bin/python" -c 'import sys; print("3.13" if sys.version_info[1] == 12 else "3.12")')
    micromamba create -q -y -r "$dir/mamba" -p "$dir/too-old" -c conda-forge python=3.9
    micromamba create -q -y -r "$dir/mamba" -p "$dir/other" -c conda-forge "python=$other"
    "${pip[@]}" --python "$dir/other/bin/python" install --no-compile --editable "$project"
    "${pip[@]}" install --no-compile --no-deps --target "$dir/older" 'numpy<2.2' cloudpickle==3.0.0
    echo "$project" >"$dir/.complete"
fi
