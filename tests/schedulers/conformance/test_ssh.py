"""A real sshd, which plays two hosts."""

import os
import signal
import sys
from pathlib import Path
from shlex import quote

import psutil
import pytest

import pool
from pool._config import resolve
from pool._schedulers import check as check_scheduler
from tests.schedulers.conformance.suite import CHECKS, PATIENCE, Site
from tests.schedulers.conformance.user import run_testbed
from tests.support import Cells, is_running, until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("no_pool")]


@pytest.fixture(scope="module", autouse=True)
def sshd():
    yield from run_testbed("sshd.sh")


def holders():
    """The process that holds a pool's connections is its job."""
    module = "pool._schedulers.ssh.connections"
    found = psutil.process_iter(["cmdline"])
    return [str(process.pid) for process in found if module in (process.info["cmdline"] or ())]


@pytest.fixture
def site():
    return Site(
        "ssh",
        "SSH",
        jobs=holders,
        cancel=lambda job: os.kill(int(job), signal.SIGKILL),
        options={
            "hosts": "host1,host2",
            "scheduler_args": ["-F", os.environ["TESTBED_SSH_CONFIG"]],
        },
        spread={"nodes": 2},
        gpus="refused",
        cancelled="SIGKILL",
    )


@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check, site):
    check(site)


def test_hosts_that_share_no_files_get_modules_and_gpus(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shipped.py").write_text("answer = 42\n")
    hidden = " && ".join(
        f"mount -t tmpfs none {quote(str(folder))}"
        for folder in (tmp_path, os.environ["POOL_STATE_DIR"])
    )
    python = tmp_path / "python"
    inner = f'cd / && {hidden} && exec {quote(sys.executable)} "$@"'
    python.write_text(f'#!/bin/sh\nexec unshare --mount sh -c {quote(inner)} - "$@"\n')
    python.chmod(0o700)
    env = {name: os.environ[name] for name in ("FAKEGPU_MACHINE", "LD_LIBRARY_PATH")}
    options = {"hosts": "host1:2,host2:1", "gpus_per_worker": 1, "files": "shipped.py"}
    with site.open(None, python=python, env=env, **options) as p:
        cells = Cells(p)
        assert cells.values(f"__import__('os').path.exists({str(python)!r})") == [False] * 3
        assert cells.values("spmd.host, spmd.gpu_count(), __import__('shipped').answer") == [
            (host, 1, 42) for host in ("host1", "host1", "host2")
        ]


def test_closing_ends_a_setup_that_hangs(site, tmp_path):
    pid = tmp_path / "pid"
    setup = f"trap '' TERM; sleep 300 & echo $! > {quote(str(pid))}; wait"
    with site.open(1, setup=setup, wait=False):
        until(lambda: pid.exists() and pid.read_text().endswith("\n"), "the setup", PATIENCE)
        sleeper = psutil.Process(int(pid.read_text()))
    until(lambda: not is_running(sleeper), "the setup to be ended", PATIENCE)


def test_a_host_that_cannot_work_says_what_to_do(site):
    check_scheduler(resolve("ssh", None, site.options))
    with pytest.raises(pool.SchedulerError, match=r"(?s)ssh-copy-id nobody@host2.*denied"):
        site.open(None, hosts="host1,nobody@host2")
    with pytest.raises(pool.StartError, match=r"(?s)ssh-copy-id nobody@host2.*denied"):
        site.open(1, hosts="nobody@host2")
    with pytest.raises(pool.StartError, match=r"host1: .*has no /no/python.*--python"):
        site.open(1, python="/no/python")
