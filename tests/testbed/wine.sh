#!/usr/bin/env bash
# Windows CPython under Wine, for running Windows code paths on Debian/Ubuntu x86-64.
#   wine.sh install  fetch Windows Python and the project's dependencies (needs micromamba)
#   wine.sh up       start the Wine server (safe to repeat, needs no network)
#   wine.sh down     stop that server and its programs; installed files are kept
#   wine.sh env      print exports:  eval "$(wine.sh env)"; winpy -c 'import sys; print(sys.platform)'
# prepare-doctor.sh installs Wine itself, and then runs `wine.sh install`.
# Direct3D needs a display:  xvfb-run -a sh -c 'wine.sh up && winpy test.py; wine.sh down'
set -euo pipefail

project=$(cd "$(dirname "$0")/../.." && pwd)/pyproject.toml
dir=${TESTBED_DIR:-/var/tmp/pool-testbed}/wine
py=$dir/python
winpy_dir="Z:${py//\//\\}"
pidfile=$dir/server.pid
export WINEPREFIX=$dir/prefix WINEDEBUG=-all WINEPATH="$winpy_dir;$winpy_dir\\Library\\bin"
# Without winedbg a crashing process exits instead of waiting for a debugger.
# NumPy needs complex functions that Wine's own C runtime lacks, so Python's copy comes first.
export WINEDLLOVERRIDES='mscoree,mshtml,winedbg.exe,winemenubuilder.exe=;ucrtbase=n,b'

running() {
    [ -s "$pidfile" ] && grep -qzxF "WINEPREFIX=$WINEPREFIX" "/proc/$(cat "$pidfile")/environ" 2>/dev/null
}

install() {
    if [ ! -e "$py/.complete" ]; then
        command -v micromamba >/dev/null ||
            { echo "wine.sh: install micromamba, which fetches the Windows Python" >&2; exit 1; }
        rm -rf "$py"
        micromamba create -q -y -r "$dir/mamba" -p "$py" --platform win-64 -c conda-forge python=3.11 msmpi
        # Pure-Python conda packages land in a Unix-style lib/, which would shadow Lib/ under Wine.
        rm -rf "${py:?}/lib"
        touch "$py/.complete"
    fi
    if ! cmp -s "$project" "$py/.installed.toml"; then
        # pip would choose dependencies for Linux; uv can choose them for Windows.
        [ -x "$dir/uv/bin/uv" ] || { python3 -m venv "$dir/uv"; "$dir/uv/bin/pip" install -q uv; }
        "$dir/uv/bin/uv" pip install -q --python "$dir/uv/bin/python" --target "$py/Lib/site-packages" \
            --python-platform windows --python-version 3.11 --only-binary :all: \
            -r "$project" mpi4py pytest hypothesis distlib
        cp "$project" "$py/.installed.toml"
    fi
    mkdir -p "$dir/bin" "$WINEPREFIX"
    # Windows Python cannot start on a redirected Unix file, so its output always goes through pipes.
    cat >"$dir/bin/winpy" <<EOF
#!/usr/bin/env bash
set -o pipefail
{ wine $(printf %q "$py/python.exe") "\$@" </dev/null 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat
EOF
    chmod +x "$dir/bin/winpy"
}

configure() {
    wine winecfg -v win10 </dev/null >/dev/null 2>&1
    # ipyparallel stops processes with `taskkill /pid N /t /F`; Wine 8's taskkill has no /t.
    # A taskkill.exe beside python.exe is found first.
    cat >"$py/Lib/site-packages/wine_taskkill.py" <<'EOF'
import contextlib
import sys

import psutil


def main():
    root = psutil.Process(int(sys.argv[sys.argv.index("/pid") + 1]))
    for process in [root, *root.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
EOF
    "$dir/bin/winpy" -c "import sys; from distlib.scripts import ScriptMaker
maker = ScriptMaker(None, sys.prefix); maker.variants = {''}; maker.clobber = True
maker.make('taskkill = wine_taskkill:main')"
    touch "$WINEPREFIX/.complete"
}

case ${1:-} in
install)
    install
    ;;
up)
    [ -x "$dir/bin/winpy" ] || { echo "wine.sh: run prepare-doctor.sh first" >&2; exit 1; }
    if ! running; then
        setsid wineserver -f -p </dev/null >"$dir/server.log" 2>&1 &
        echo $! >"$pidfile"
        sleep 1
        running || { echo "the Wine server did not start: see $dir/server.log" >&2; exit 1; }
        wine wineboot </dev/null >"$dir/boot.log" 2>&1
    fi
    [ -e "$WINEPREFIX/.complete" ] && [ -e "$py/taskkill.exe" ] || configure
    "$dir/bin/winpy" -c "import platform, psutil, zmq; print('ready:', platform.platform())"
    ;;
down)
    if running; then
        kill -INT "$(cat "$pidfile")"
        for _ in $(seq 100); do running || break; sleep 0.2; done
        ! running || { echo "the Wine server did not stop" >&2; exit 1; }
    fi
    rm -f "$pidfile"
    ;;
env)
    for name in WINEPREFIX WINEDEBUG WINEPATH WINEDLLOVERRIDES; do
        printf 'export %s=%q\n' "$name" "${!name}"
    done
    printf 'export WIN_PYTHON_DIR=%q PATH=%q:"$PATH"\n' "$py" "$dir/bin"
    ;;
*)
    echo "usage: $0 install|up|down|env" >&2
    exit 2
    ;;
esac
