#!/usr/bin/env bash
# Run a command on a "laptop": a network namespace with no route anywhere, but for `ssh login`.
# Needs root and `sshd.sh install`. Start it in a private network, such as with-slurm.sh's.
#
#   with-laptop.sh COMMAND [ARG...]
#
# The login node is where this script starts. It forwards no ports, prints a banner, and has a
# chatty shell. Neither side sees the other's home folder. `ssh guarded` is the same host, with a
# key whose passphrase is "open sesame". wire.py says how to cut or slow the link.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

if [ "$1" = --inside ]; then
    shift
    ip link set lo up
    for hidden in far laptop; do mount -t tmpfs none "$TESTBED_LAPTOP/$hidden"; done
    export HOME=$TESTBED_LAPTOP/laptop TMPDIR=$TESTBED_LAPTOP/laptop PATH=$TESTBED_LAPTOP/bin:$PATH
    unset SLURM_CONF
    exec "$@"
fi

dir=$(mktemp -d /var/tmp/laptop.XXXX)
export TESTBED_LAPTOP=$dir TESTBED_LOGIN_PID=$$
mkdir -p "$dir"/{far,laptop,bin} /run/sshd
id sshd >/dev/null 2>&1 || /usr/sbin/useradd --system --home-dir /run/sshd --shell /usr/sbin/nologin sshd
ssh-keygen -q -t ed25519 -N '' -f "$dir/host_key"
ssh-keygen -q -t ed25519 -N '' -f "$dir/login"
ssh-keygen -q -t ed25519 -N 'open sesame' -a 1 -f "$dir/guarded"
cat "$dir"/{login,guarded}.pub >"$dir/authorized"
echo "testbed $(cat "$dir/host_key.pub")" >"$dir/known_hosts"
echo "Authorised users only." >"$dir/banner"
cat >"$dir/shell" <<SHELL
$(export -p)
export HOME=$dir/far
cd
printf 'Welcome!\nYour quota is 93%% full: '
eval "\$SSH_ORIGINAL_COMMAND"
SHELL
cat >"$dir/sshd_config" <<CONF
ListenAddress 127.0.0.1:12223
HostKey $dir/host_key
PidFile none
AuthorizedKeysFile $dir/authorized
AuthenticationMethods publickey
StrictModes no
DisableForwarding yes
Banner $dir/banner
ForceCommand bash $dir/shell
CONF
cat >"$dir/ssh_config" <<CONF
Host login guarded
    ProxyCommand nsenter --target $$ --net $(command -v python3) -IS $here/wire.py $dir 12223
    IdentityFile $dir/%n
    IdentitiesOnly yes
    HostKeyAlias testbed
    UserKnownHostsFile $dir/known_hosts
CONF
printf '#!/bin/sh\nexec %s -F %s "$@"\n' "$(command -v ssh)" "$dir/ssh_config" >"$dir/bin/ssh"
chmod +x "$dir/bin/ssh"

"${TESTBED_DIR:-/var/tmp/pool-testbed}/sshd/root/usr/sbin/sshd" -D -f "$dir/sshd_config" -E "$dir/log" &
trap 'kill $!; rm -rf "$dir"' EXIT
until grep -qs listening "$dir/log"; do kill -0 $!; sleep 0.05; done
unshare --net --mount bash "$0" --inside "$@"
