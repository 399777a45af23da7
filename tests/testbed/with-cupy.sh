#!/usr/bin/env bash
# Run a command with the real CuPy on stand-in CUDA libraries, after prepare-cupy.sh.
#
#   with-cupy.sh COMMAND [ARG...]
#
# The GPUs are those of gpuhost.sh when run inside it, and else those of cpucuda/machine.txt.
set -euo pipefail

[ $# -gt 0 ] || { echo "usage: with-cupy.sh COMMAND [ARG...]" >&2; exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
dir=$(cd "$here/../.." && pwd)/.venv-cupy
[ -e "$dir/.built" ] || { echo "with-cupy.sh: run prepare-cupy.sh first" >&2; exit 1; }

export FAKEGPU_MACHINE=${FAKEGPU_MACHINE:-$here/cpucuda/machine.txt}
export PYTHONPATH=$dir/lib${PYTHONPATH:+:$PYTHONPATH}
export LD_LIBRARY_PATH=$dir/cuda/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export LD_PRELOAD=$dir/cuda/lib/libcpucuda-redirect.so${LD_PRELOAD:+:$LD_PRELOAD}
export CUDA_PATH=$dir/cuda CUPY_CACHE_DIR=$dir/cuda/cache CUPY_ACCELERATORS=
exec "$@"
