#!/usr/bin/env bash
# Make .venv-mpi/{mpich,openmpi,intel}: each holds mpi4py and one MPI library, and finds
# everything else in .venv. A pool uses one through python=.venv-mpi/NAME/bin/python.
# Needs the network, so it runs before gpuhost.sh.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
python=$root/.venv/bin/python
site='import sysconfig; print(sysconfig.get_path("purelib"))'

prepare() {
    local dir=$root/.venv-mpi/$1 package=$2
    [ ! -e "$dir/.complete" ] || return 0
    rm -rf "$dir"
    "$python" -m venv --without-pip "$dir"
    "$python" -m pip --python "$dir/bin/python" install -q --disable-pip-version-check \
        --no-compile --only-binary :all: mpi4py "$package"
    # Written last, or pip would take .venv's packages as installed here.
    printf '%s\n' "$("$python" -c "$site")" "$root" >"$("$dir/bin/python" -c "$site")/project.pth"
    touch "$dir/.complete"
}

prepare mpich mpich & mpich=$!
prepare openmpi openmpi & openmpi=$!
prepare intel impi_rt & intel=$!
failed=0
for job in $mpich $openmpi $intel; do wait "$job" || failed=1; done
exit $failed
