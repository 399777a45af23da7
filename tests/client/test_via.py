"""`via`, with a stand-in for ssh that runs its command here. tests/laptop has the real one."""

import os
import sys

import pytest

import pool

SSH = """#!/bin/sh
for command; do :; done
POOL_STATE_DIR={state} exec sh -c "$command"
"""
VIA = {"via": "login", "python": sys.executable}


@pytest.fixture
def ssh(tmp_path, monkeypatch):
    """Ask for it before `kernel`, which must find it too."""
    (program := tmp_path / "ssh").write_text(SSH.format(state=tmp_path / "far"))
    program.chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


def test_a_second_kernel_is_told_how_to_get_a_kept_pool(no_pool, ssh, kernel):
    line = f"%pool open local 1 --via login --python {sys.executable} --keep --name shared"
    first = pool.open("local", 1, keep=True, name="shared", **VIA)
    pids = first.spmd(os.getpid).gather()
    for attempt in (line, "%pool attach shared --via login"):
        assert "run pool.current().detach() there" in kernel.attempt(attempt).traceback
    assert first.spmd(os.getpid).gather() == pids
    first.detach()
    kernel.run(line)
    assert kernel.value("pool.current().spmd(__import__('os').getpid).gather()") == pids
    kernel.run("%pool close")


def test_a_pool_here_keeps_its_name_from_a_far_one(no_pool, ssh, kernel, tmp_path):
    pool.open("local", 1, keep=True, name="twice", **VIA).detach()
    pool.open("local", 1, name="twice")
    attach = f"%pool attach twice --via login --python {sys.executable}"
    assert "Set POOL_STATE_DIR" in kernel.attempt(attach).traceback
    kernel.run(f"%env POOL_STATE_DIR={tmp_path / 'other'}\n{attach}")
    assert kernel.value("pool.current().spmd(int).gather()") == [0]
    kernel.run("%pool close")
