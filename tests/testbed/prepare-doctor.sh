#!/usr/bin/env bash
# Install what the doctor's cluster tests need: real OpenCL, CUDA's stub library, CuPy, Wine and a
# Windows Python. Needs root, micromamba and the network, so it runs before gpuhost.sh.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
dir=${TESTBED_DIR:-/var/tmp/pool-testbed}/doctor
packages=(gcc pocl-opencl-icd wine wine64 xvfb xauth libgl1 libgl1-mesa-dri)

installed=$(dpkg-query -W -f '${db:Status-Status}\n' "${packages[@]}" 2>/dev/null | grep -cx installed || true)
if [ "$installed" != "${#packages[@]}" ]; then
    apt-get -o DPkg::Lock::Timeout=300 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qqy \
        --no-install-recommends "${packages[@]}" >/dev/null
fi
bash "$here/wine.sh" install

if [ ! -e "$dir/.complete" ]; then
    rm -rf "$dir"
    micromamba create -q -y -r "$dir/mamba" -p "$dir/toolkit" -c conda-forge cuda-driver-dev_linux-64
    touch "$dir/.complete"
fi
