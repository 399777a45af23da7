#!/usr/bin/env bash
# Run a command against real Slurm on a host with two stand-in GPUs, then take Slurm down.
# Needs root and the packages that `make testbed` installs.
#
#   with-slurm.sh COMMAND [ARG...]            Slurm 24.11, which prepare-schedulers.sh unpacks
#   with-slurm.sh --old COMMAND [ARG...]      the system's Slurm: 22.05 on Debian 12
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)

if [ "${1:-}" != --inside ]; then
    if [ "${1:-}" = --old ]; then
        shift
    else
        newer=${TESTBED_DIR:-/var/tmp/pool-testbed}/slurm-trixie/bin
        [ -e "$newer/extra.conf" ] || { echo "with-slurm.sh: run \`make testbed\` first" >&2; exit 1; }
        PATH=$newer:$PATH
    fi
    [ $# -gt 0 ] || { echo "usage: with-slurm.sh [--old] COMMAND [ARG...]" >&2; exit 2; }
    [ "$(id -u)" = 0 ] || { echo "with-slurm.sh: run as root" >&2; exit 1; }
    # Slurm's cgroup names are host-wide, so runs take turns. No daemon inherits the lock.
    exec flock --close /tmp/slurm-testbed.lock bash "$here/gpuhost.sh" bash "$0" --inside "$@"
fi
shift

trap 'bash "$here/slurm.sh" down' EXIT
bash "$here/slurm.sh" up
eval "$(bash "$here/slurm.sh" env)"
"$@"
