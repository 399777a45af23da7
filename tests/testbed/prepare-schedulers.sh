#!/usr/bin/env bash
# Unpack Slurm 24.11, HTCondor and OpenSSH's server. Needs root and the network, so it runs before
# gpuhost.sh.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
umask 022
bash "$here/newer-slurm.sh" >/dev/null
bash "$here/htcondor.sh" install
bash "$here/sshd.sh" install
