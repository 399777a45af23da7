"""Hosts that are network namespaces on one switch, for an `ssh` pool. Needs root.

The network between them is the kernel's own. Only the login is a stand-in: it enters the namespace.
"""

import contextlib
import os
import subprocess
import uuid
from pathlib import Path

import pytest

from tests.cluster.commands import ask
from tests.mpi.libraries import program
from tests.support import until

NAMES = ("alpha", "beta", "gamma")
SWITCH = "pool-switch"
_SPACES = ("--net", "--uts", "--mount", "--ipc")


class Hosts:
    def __init__(self, pids):
        self._pids = pids

    def run(self, name, script):
        return ask("nsenter", "--target", str(self._pids[name]), *_SPACES, "sh", "-ec", script)

    def options(self, layout):
        return {"profile": "ssh", "hosts": layout, "interface": SWITCH}


@contextlib.contextmanager
def separate_hosts(folder: Path):
    program("mpich", "python")  # fails outside a private network
    with contextlib.ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        ask("ip", "link", "add", SWITCH, "type", "bridge")
        stack.callback(ask, "ip", "link", "delete", SWITCH)
        ask("ip", "address", "add", "10.78.0.254/24", "dev", SWITCH)
        ask("ip", "link", "set", SWITCH, "up")
        pids = {name: _hold_namespaces(stack) for name in NAMES}
        hosts = Hosts(pids)
        addresses = {name: f"10.78.0.{number}" for number, name in enumerate(NAMES, 1)}
        lines = ["127.0.0.1 localhost", *(f"{at} {name}" for name, at in addresses.items())]
        (folder / "hosts").write_text("\n".join([*lines, ""]))
        for name, pid in pids.items():
            ask(*f"ip link add to-{name} type veth peer name wire0 netns {pid}".split())
            stack.callback(ask, "ip", "link", "delete", f"to-{name}")
            ask(*f"ip link set to-{name} master {SWITCH} up".split())
            (folder / name).write_text(f"{uuid.uuid4()}\n")
            # UCX tells hosts apart by the boot id, and finds interfaces in /sys.
            hosts.run(
                name,
                f"""
                hostname {name}
                ip address add {addresses[name]}/24 dev wire0
                ip link set wire0 up
                ip link set lo up
                mount -t sysfs sysfs /sys
                mount -t tmpfs tmpfs /dev/shm
                mount --bind {folder / name} /proc/sys/kernel/random/boot_id
                mount --bind {folder / "hosts"} /etc/hosts
                """,
            )
        for name in NAMES:
            state = "cat /sys/class/net/wire0/operstate"
            until(lambda name=name, state=state: hosts.run(name, state) == "up", "the link")
        cases = "".join(f"{name}) pid={pid};; " for name, pid in pids.items())
        (folder / "ssh").write_text(
            '#!/bin/sh\nwhile [ "$1" != -- ]; do shift; done\n'
            f'case $2 in {cases}esac\nexec nsenter --target "$pid" {" ".join(_SPACES)} '
            'setsid --wait sh -c "$3"\n'
        )
        (folder / "ssh").chmod(0o755)
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        yield hosts


def _hold_namespaces(stack):
    command = ["unshare", *_SPACES, "sh", "-c", "echo; exec cat"]
    holder = stack.enter_context(
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    )
    holder.stdout.readline()
    return holder.pid
