"""`via`, with a stand-in for ssh that runs its command here. tests/laptop has the real one."""

import json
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


@pytest.mark.parametrize(
    ("origin", "copy", "package"),
    [
        (None, None, f"jupyter-pool=={pool.__version__}"),
        (
            {"url": "file:///my%20pool", "dir_info": {}},
            "tar -C '/my pool' --exclude",
            "./jupyter-pool",
        ),
        ({"url": "file:///tmp/p.whl", "archive_info": {}}, "scp /tmp/p.whl login:p.whl", "./p.whl"),
        (
            {"url": "https://example.org/pool", "vcs_info": {"vcs": "git", "commit_id": "ab12"}},
            None,
            "git+https://example.org/pool@ab12",
        ),
    ],
)
def test_the_advice_installs_from_where_this_copy_came(
    no_pool, ssh, tmp_path, monkeypatch, origin, copy, package
):
    (about := tmp_path / "site" / "jupyter_pool-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: jupyter-pool\nVersion: 1\n")
    if origin:
        (about / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(about.parent)
    with pytest.raises(pool.StartError) as caught:
        pool.open("local", 1, via="login", python="/bin/false")
    assert f" {package}\nThat last" in str(caught.value)
    assert f"terminal:\n    {copy or 'ssh login'}" in str(caught.value)
