#!/usr/bin/env bash
# Install PyTorch for the tests that train with it. It stays out of the project's environment, and
# those tests add .venv-torch/lib to their path. Needs the network, so it runs before gpuhost.sh.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
dir=$root/.venv-torch

if [ ! -e "$dir/.complete" ]; then
    rm -rf "$dir"
    "$root/.venv/bin/python" -m pip install -q --disable-pip-version-check --no-compile \
        --target "$dir/lib" torch==2.13.0
    # Compile only the modules that training loads, and once for all workers.
    PYTHONDONTWRITEBYTECODE= PYTHONPATH=$dir/lib "$root/.venv/bin/python" -c 'import torch._dynamo'
    touch "$dir/.complete"
fi
