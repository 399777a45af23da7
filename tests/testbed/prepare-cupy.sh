#!/usr/bin/env bash
# Install the real CuPy wheel in .venv-cupy, and build the stand-in CUDA libraries on which it
# computes. It stays out of the project's environment, so that only with-cupy.sh finds it.
# Needs g++ and the network, so it runs before gpuhost.sh.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
python=$root/.venv/bin/python
dir=$root/.venv-cupy

if [ ! -e "$dir/.installed" ]; then
    rm -rf "$dir"
    # Pinned, because cpucuda replaces functions inside the wheel by name.
    "$python" -m pip install -q --disable-pip-version-check --no-deps --target "$dir/lib" \
        cupy-cuda13x==14.2.0 cuda-pathfinder
    touch "$dir/.installed"
fi

sources=$(find "$here/cpucuda" "$here/fakedriver" -name '*.c' -o -name '*.cpp' -o -name '*.h' \
    -o -name build.sh -o -name compile.py | sort | xargs cat | cksum)
if [ "$(cat "$dir/.built" 2>/dev/null)" != "$sources" ]; then
    PYTHONPATH=$dir/lib sh "$here/cpucuda/build.sh" "$dir/cuda" "$python"
    echo "$sources" >"$dir/.built"
fi
