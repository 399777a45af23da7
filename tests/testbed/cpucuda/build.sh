#!/bin/sh
# Usage: build.sh OUTPUT_DIR PYTHON
# PYTHON must have the wheels cupy-cuda13x and numpy. Needs x86-64 Linux, and g++ 12 or later.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
python=${2:?usage: build.sh OUTPUT_DIR PYTHON}
fakedriver=$here/../fakedriver
mkdir -p "$1/lib"
out=$(cd "$1" && pwd)
site_of() { "$python" -c "import importlib.util as u; print(u.find_spec('$1').origin.removesuffix('/$1/__init__.py'))"; }
site=$(site_of cupy)
executable=$("$python" -c 'import os, sys; print(os.path.realpath(sys.executable))')
rm -rf "$out/cache"
cp -r "$here/include" "$here/compile.py" "$out"
: >"$out/include/cuda_runtime.h" # CuPy finds the toolkit's headers by this name

library() {
    name=$1 compiler=$2
    shift 2
    $compiler -O2 -Wall -shared -fPIC -pthread -Wl,-soname,"$name",--default-symver,-Bsymbolic \
        -o "$out/lib/$name" "$@" -L"$out/lib"
}

# Python will not load a module with an unresolved import, so the rest answer "not supported".
refusals() {
    nm -D "$site"/cupy_backends/cuda/libs/*.so "$site"/cupy/cuda/cufft*.so "$site"/cupyx/_cusolver*.so |
        sed -n "s/^ *U \($1[A-Za-z0-9_]*\).*/__attribute__((weak)) int \1(void) { return $2; }/p" | sort -u |
        gcc -fPIC -c -xc - -o "$out/$1.o"
    echo "$out/$1.o"
}

sh "$fakedriver/build.sh" "$out/lib" # for NVML; its libcuda is replaced
gcc -std=gnu11 -O2 -Wall -shared -fPIC -pthread -Wl,-soname,libcuda.so.1,-Bsymbolic -I"$fakedriver" \
    -o "$out/lib/libcuda.so.1" "$here/driver.c"
library libcudart.so.13 "gcc -std=gnu2x" "$here/runtime.c"
library libcpucuda-redirect.so "gcc -std=gnu11" "$here/redirect.c"
library libnvrtc.so.13 g++ "$here/nvrtc.cpp" -DPYTHON="\"$executable\"" -DCOMPILE="\"$out/compile.py\""
g++ -O2 -Wall -fPIC -c "$here/builtin.cpp" -o "$out/builtin.o"
g++ -O2 -Wall -fPIC -c "$here/linalg.cpp" -o "$out/linalg.o" -DOPENBLAS="\"$(echo "$(site_of numpy)"/numpy.libs/libscipy_openblas64_*)\""
library libcpucuda-builtin.so g++ "$out/builtin.o" -l:libcudart.so.13
library libcurand.so.10 g++ "$out/builtin.o" "$(refusals curand 204)" -l:libcudart.so.13
library libcublas.so.13 g++ "$out/linalg.o" "$(refusals cublas 15)" -l:libcudart.so.13
library libcusolver.so.12 g++ "$out/linalg.o" "$(refusals cusolver 9)" -l:libcudart.so.13
library libcusparse.so.12 g++ "$out/linalg.o" "$(refusals cusparse 10)" -l:libcudart.so.13
library libcufft.so.12 gcc "$(refusals cufft 16)"
library libnccl.so.2 "g++ -std=gnu++17" "$here/nccl.cpp" "$(refusals nccl 5)" -l:libcudart.so.13
for name in libcublasLt.so.13 libnvJitLink.so.13; do library $name gcc -xc /dev/null; done
rm "$out"/*.o
# shellcheck disable=SC2046
g++ $("$python" "$here/compile.py" --flags) -xc++-header "$out/include/prelude.h"
