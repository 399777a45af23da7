#!/usr/bin/env bash
# A real Slurm cluster on this host, listening on loopback only. Needs root.
#
#   slurm.sh up | down | env        (clients: eval "$(slurm.sh env)")
#
# Two nodes, each advertising 8 CPUs and 2 stand-in GPUs: of the type a100
# on node1, and h100 on node2. Opening a stand-in fails with ENXIO when the job
# owns it and with EPERM when it does not.
# Inside gpuhost.sh, that script's device files are used instead.
# Submit as $TESTBED_USER to get the permissions of an ordinary user.
set -euo pipefail

dir=${TESTBED_DIR:-/var/tmp/pool-testbed}/slurm
port=${TESTBED_SLURM_PORT:-16817}   # and the next two
user=${TESTBED_USER:-pooltest}
export SLURM_CONF=$dir/slurm.conf PATH=$PATH:/usr/sbin

die() { echo "slurm.sh: $*" >&2; exit 1; }

# Match the command line too, so that a stale pid file never hits a stranger.
alive() { grep -qsaF "$dir" "/proc/$(cat "$dir/run/$1.pid" 2>/dev/null || echo none)/cmdline"; }
stopped() { ! alive "$1"; }
retry() { for _ in $(seq 150); do "$@" && return; sleep 0.2; done; return 1; }
nodes_up() { [ "$(sinfo -hN -o %t 2>/dev/null | grep -cxE 'idle|mix|alloc')" = 2 ]; }
queue_empty() { [ -z "$(squeue -h 2>/dev/null)" ]; }

install_packages() {
    if ! type slurmctld slurmd sbatch munged >/dev/null 2>&1; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends \
            -o DPkg::Lock::Timeout=300 slurmctld slurmd slurm-client munge >/dev/null
    fi
    id "$user" >/dev/null 2>&1 || useradd --create-home --shell /bin/bash "$user"
}

configure() {
    rm -rf "$dir"
    mkdir -p "$dir"/{dev,log,run,spool,state}
    (umask 077; head -c 128 /dev/urandom >"$dir/munge.key")
    # Major 60 is reserved for local use, so no driver answers.
    for i in 0 1; do mknod -m 666 "$dir/dev/nvidia$i" c 60 "$i"; done
    local files=${TESTBED_GPU_FILES:-$dir/dev/nvidia[0-1]}
    printf 'NodeName=%s Name=gpu Type=%s File=%s\n' node1 a100 "$files" node2 h100 "$files" >"$dir/gres.conf"

    local tracking=proctrack/linuxproc tasks=task/none
    if [ -w /sys/fs/cgroup/devices/tasks ] && [ -w /sys/fs/cgroup/freezer/tasks ]; then
        tracking=proctrack/cgroup tasks=task/cgroup
    else
        echo "slurm.sh: no writable cgroup v1 devices controller; GPUs are not fenced" >&2
    fi
    printf 'CgroupPlugin=cgroup/v1\nConstrainDevices=yes\n' >"$dir/cgroup.conf"

    cat >"$SLURM_CONF" <<CONF
ClusterName=testbed
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$dir/run/munge.socket
MailProg=/bin/true
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/run/slurmctld.pid
SlurmdPidFile=$dir/run/%n.pid
SlurmctldLogFile=$dir/log/slurmctld.log
SlurmdLogFile=$dir/log/%n.log
ProctrackType=$tracking
TaskPlugin=$tasks
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
GresTypes=gpu
PriorityType=priority/multifactor
PriorityWeightPartition=10000
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1,bf_interval=2${TESTBED_SLURM_SCHED:+,$TESTBED_SLURM_SCHED}
KillWait=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
# With 2, a node that a test takes down can come back by itself.
ReturnToService=1
NodeName=DEFAULT CPUs=8 RealMemory=16000
NodeName=node1 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=$((port + 1)) Gres=gpu:a100:2
NodeName=node2 NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 Port=$((port + 2)) Gres=gpu:h100:2
PartitionName=main Nodes=node[1-2] Default=YES MaxTime=1-0
CONF
    # newer-slurm.sh leaves its settings beside its programs.
    local extra
    extra=$(dirname "$(command -v slurmctld)")/extra.conf
    [ ! -e "$extra" ] || cat "$extra" >>"$SLURM_CONF"
}

up() {
    if alive munged && alive slurmctld && alive node1 && alive node2; then return; fi
    down
    # NoInAddrAny makes Slurm bind to whatever the host's own name resolves to.
    getent ahostsv4 "$(hostname)" | awk '!/^127\./ { bad = 1 } END { exit bad || !NR }' ||
        die "$(hostname) must resolve to loopback only"
    umask 022
    install_packages
    configure
    munged --key-file="$dir/munge.key" --socket="$dir/run/munge.socket" \
        --pid-file="$dir/run/munged.pid" --log-file="$dir/log/munged.log" \
        --seed-file="$dir/state/munge.seed" --origin=127.0.0.1
    slurmctld -c -f "$SLURM_CONF"
    for node in node1 node2; do slurmd -c -f "$SLURM_CONF" -N "$node"; done
    retry nodes_up || die "the nodes did not come up; see $dir/log"
}

down() {
    if alive slurmctld; then
        scancel --partition=main || true
        retry queue_empty || echo "slurm.sh: some jobs did not end" >&2
    fi
    for name in node1 node2 slurmctld munged; do
        alive "$name" || continue
        kill "$(cat "$dir/run/$name.pid")"
        retry stopped "$name" || die "$name did not stop"
    done
    find /sys/fs/cgroup/{devices,freezer}/slurm_node[12] -depth -type d -delete 2>/dev/null || true
}

case ${1:-} in
    up | down) [ "$(id -u)" = 0 ] || die "run as root"; "$1" ;;
    env) printf 'export %s=%q\n' SLURM_CONF "$SLURM_CONF" TESTBED_USER "$user" TESTBED_DEV_DIR "$dir/dev" ;;
    *) die "usage: slurm.sh up|down|env" ;;
esac
