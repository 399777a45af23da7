#!/usr/bin/env bash
# A real Grid Engine cell with two hosts. Needs root, and gpuhost.sh around all but `install`.
#
#   gridengine.sh install | up | down | env        (clients: eval "$(gridengine.sh env)")
#
# Queue all.q has 8 slots on each of sge1 and sge2, which also count 2 of "gpu" each. The parallel
# environments are "smp" (one host), "pairs" (2 slots a host) and "spread" (any hosts).
# Submit as $TESTBED_USER for an ordinary user's permissions.
set -euo pipefail

base=${TESTBED_DIR:-/var/tmp/pool-testbed}
dir=$base/sge
port=${TESTBED_SGE_PORT:-16444}   # and the next one
user=${TESTBED_USER:-pooltest}
share=$dir/root/usr/share/gridengine
tools=$dir/root/usr/lib/gridengine
# gpuhost.sh mounts this afresh for each run, so runs at the same time do not meet.
private=$base/gpuhost/private
cell=$private/sge/default
export SGE_ROOT=$private/sge SGE_CELL=default SGE_QMASTER_PORT=$port SGE_EXECD_PORT=$((port + 1))
export PATH=$dir/bin:$PATH:/usr/sbin
declare -A pidfile=([qmaster]=$cell/qmaster/qmaster.pid [sge1]=$cell/execd/sge1/execd.pid [sge2]=$cell/execd/sge2/execd.pid)
declare -A address=([sge1]=127.0.0.11 [sge2]=127.0.0.12)

die() { echo "gridengine.sh: $*" >&2; exit 1; }

# Match the command line too, so that a stale pid file never hits a stranger.
alive() { grep -qsaF "$dir" "/proc/$(cat "${pidfile[$1]}" 2>/dev/null || echo none)/cmdline"; }
stopped() { ! alive "$1"; }
retry() { for _ in $(seq 300); do "$@" && return; sleep 0.2; done; return 1; }
master_up() { qconf -sh >/dev/null 2>&1; }
queue_up() { qstat -f | awk '/^all.q/ && NF == 5 { up++ } END { exit up != 2 }'; }
queue_empty() { [ -z "$(qstat -u '*')" ]; }

# Unpacked rather than installed: the packages would pull in a mail server.
install_packages() {
    id "$user" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "$user"
    [ -e "$dir/installed" ] && return
    apt-get -o DPkg::Lock::Timeout=300 update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends -o DPkg::Lock::Timeout=300 \
        gcc libc6-dev hostname libdb5.3 libhwloc15 libjemalloc2 libmunge2 libtirpc3 >/dev/null
    mkdir -p "$dir/bin"
    install -d -o _apt "$dir/debs"
    (cd "$dir/debs" && apt-get download -qq gridengine-{common,client,exec,master})
    for deb in "$dir"/debs/*.deb; do dpkg-deb -x "$deb" "$dir/root"; done
    rm -r "$dir/debs"
    # Grid Engine knows a host by its address, and has no setting for that. So a process takes its
    # host name's address for listening and for calling.
    gcc -shared -fPIC -o "$dir/address.so" -x c - <<'C'
#include <arpa/inet.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>
static in_addr_t own;
__attribute__((constructor)) static void begin(void) {
    const char *text = getenv("TESTBED_SGE_ADDRESS");
    own = inet_addr(text ? text : "127.0.0.1");
}
int bind(int fd, const struct sockaddr *addr, socklen_t len) {
    if (addr->sa_family != AF_INET) return syscall(SYS_bind, fd, addr, len);
    struct sockaddr_in local = *(const struct sockaddr_in *)addr;
    local.sin_addr.s_addr = own;
    return syscall(SYS_bind, fd, &local, sizeof local);
}
int connect(int fd, const struct sockaddr *addr, socklen_t len) {
    struct sockaddr_in local = {.sin_family = AF_INET, .sin_addr.s_addr = own};
    if (addr->sa_family == AF_INET) syscall(SYS_bind, fd, &local, sizeof local);
    return syscall(SYS_connect, fd, addr, len);
}
C
    # Jobs call these too, and do not inherit the daemons' environment.
    for name in q{acct,alter,conf,del,hold,host,mod,rls,rsh,stat,sub}; do
        rm -f "$dir/bin/$name"
        cat >"$dir/bin/$name" <<SH
#!/bin/sh
[ -z "\$SGE_JOB_SPOOL_DIR" ] || export TESTBED_SGE_ADDRESS=\$(hostname -i) LD_PRELOAD="$dir/address.so"
exec "$tools/$name" "\$@"
SH
        chmod +x "$dir/bin/$name"
    done
    # Debian's build loads this library from a fixed path.
    mkdir -p /usr/lib/gridengine
    [ -e /usr/lib/gridengine/libspoolc.so ] || ln -sf "$tools/libspoolc.so" /usr/lib/gridengine
    touch "$dir/installed"
}

# with KEY=VALUE... : copy "key value" lines from stdin, replacing those values.
with() {
    local pair edits=()
    for pair; do edits+=(-e "s|^${pair%%=*}[[:space:]].*|${pair%%=*} ${pair#*=}|"); done
    sed "${edits[@]}"
}

create_cell() {
    rm -rf "$cell"
    mkdir -p "$cell"/{common,execd,qmaster/job_scripts}
    echo localhost >"$cell/common/act_qmaster"
    echo "localhost $(hostname)" >"$cell/common/host_aliases"
    ln -sfn "$share/util" "$SGE_ROOT/util"
    mkdir -p "$SGE_ROOT/utilbin"
    ln -sfn "$tools" "$SGE_ROOT/utilbin/$("$share/util/arch")"
    if ! grep -q sge1 /etc/hosts; then
        { cat /etc/hosts; for host in "${!address[@]}"; do echo "${address[$host]} $host"; done; } >"$private/hosts"
        mount --bind "$private/hosts" /etc/hosts
    fi
    with admin_user=none ignore_fqdn=true spooling_method=classic spooling_lib=libspoolc \
        "spooling_params=$cell/common;$cell/qmaster" "binary_path=$tools" "qmaster_spool_dir=$cell/qmaster" \
        <"$share/default-bootstrap" >"$cell/common/bootstrap"
    with "execd_spool_dir=$cell/execd" mailer=/bin/true administrator_mail=none min_uid=0 min_gid=0 \
        login_shells=none load_report_time=00:00:05 {rsh,rlogin,qlogin}_{command,daemon}=builtin \
        execd_params=ENABLE_ADDGRP_KILL=FALSE <"$share/default-configuration" >"$cell/global"
    local -x LD_LIBRARY_PATH=$tools
    "$tools/spoolinit" classic libspoolc "$cell/common;$cell/qmaster" init
    "$tools/spooldefaults.bin" configuration "$cell/global"
    "$tools/spooldefaults.bin" complexes "$share/util/resources/centry"
    "$tools/spooldefaults.bin" usersets "$share/util/resources/usersets"
    "$tools/spooldefaults.bin" managers root
}

create_queue() {
    local f=$cell/edit
    qconf -as localhost,sge1,sge2
    qconf -ah sge1,sge2
    qconf -ssconf | with schedule_interval=0:0:1 flush_submit_sec=1 flush_finish_sec=1 schedd_job_info=true \
        weight_priority=1 >"$f"
    qconf -Msconf "$f"
    { qconf -sc; echo "gpu gpu INT <= YES YES 0 0"; } >"$f"
    qconf -Mc "$f"
    add_environment smp '$pe_slots' FALSE
    add_environment pairs 2 TRUE
    add_environment spread '$round_robin' TRUE
    qconf -sq | with qname=all.q "hostlist=sge1 sge2" slots=8 load_thresholds=NONE "pe_list=smp pairs spread" \
        shell=/bin/sh >"$f"
    qconf -Aq "$f"
    for host in "${!address[@]}"; do qconf -mattr exechost complex_values gpu=2 "$host"; done
}

# add_environment NAME RULE CONTROLS_OTHER_HOSTS
add_environment() {
    printf '%s\n' "pe_name $1" "slots 16" {user_lists,xuser_lists,start_proc_args,stop_proc_args}" NONE" \
        "allocation_rule $2" "urgency_slots min" "job_is_first_task TRUE" "control_slaves $3" \
        "accounting_summary FALSE" "qsort_args NONE" >"$cell/edit"
    qconf -Ap "$cell/edit"
}

up() {
    mountpoint -q "$private" || die "run inside gpuhost.sh"
    [ -e "$dir/installed" ] || die "run prepare-gridengine.sh first"
    down
    create_cell
    LD_LIBRARY_PATH=$tools "$tools/sge_qmaster"
    retry master_up || die "sge_qmaster did not come up: $(tail "$cell/qmaster/messages")"
    create_queue >"$cell/setup.log" 2>&1 || die "$(tail "$cell/setup.log")"
    for host in "${!address[@]}"; do
        unshare --uts sh -c 'hostname "$0" && exec env -i "$@"' "$host" PATH="$PATH" $(env | grep ^SGE_) \
            TESTBED_SGE_ADDRESS="${address[$host]}" LD_PRELOAD="$dir/address.so" "$tools/sge_execd"
    done
    retry queue_up || die "the queue did not come up: $(tail "$cell"/execd/*/messages)"
}

down() {
    if alive qmaster && alive sge1 && alive sge2; then
        qdel -u '*' >/dev/null || true
        retry queue_empty || echo "gridengine.sh: some jobs did not end" >&2
    fi
    # An orderly stop takes ten seconds, and saves only what is about to be thrown away.
    for name in "${!pidfile[@]}"; do
        alive "$name" || continue
        kill -KILL "$(cat "${pidfile[$name]}")"
        retry stopped "$name" || die "$name did not stop"
    done
}

case ${1:-} in
    install) umask 022; install_packages ;;
    up | down) umask 022; "$1" ;;
    env)
        for name in SGE_{ROOT,CELL,QMASTER_PORT,EXECD_PORT}; do printf 'export %s=%q\n' "$name" "${!name}"; done
        printf 'export TESTBED_USER=%q PATH=%q:"$PATH"\n' "$user" "$dir/bin" ;;
    *) die "usage: gridengine.sh install|up|down|env" ;;
esac
