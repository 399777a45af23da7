"""The parts behind the panel that need no server."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from pool._gpu import Assignment, Gpu
from pool._lab import panel_advice, pools, watching
from pool._node.queries import QueriedWorker, Queries
from pool._protocol.control import GetUsage
from pool._state.pools import pools_folder, read_record
from tests.support import until

UUID = "GPU-aaaa0000-0000-4000-8000-000000000000"


def test_a_record_of_the_first_release_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("POOL_STATE_DIR", str(tmp_path))
    (folder := pools_folder() / "old").mkdir(parents=True)
    (folder / "record.json").write_text(
        """{"name": "old", "line": "%pool open local", "given": {}, "options": {}, "keep": true,
        "cwd": "/", "python": "python", "keys": [], "listen": "127.0.0.1", "addresses": [],
        "host": "login1", "opened": 1.0, "pid": 1, "port": 1, "job_id": "1", "closed": false,
        "format": 1}"""
    )
    assert (read_record("old").jobs, read_record("old").owner()) == (["1"], None)
    (folder / "owner.json").write_text(json.dumps({"pid": "damaged"}))
    assert read_record("old").owner() is None


def test_a_watch_hangs_up_when_nobody_looks(p, monkeypatch):
    watch = watching.watch(record := read_record(p.name))
    assert watching.watch(record) is watch
    with monkeypatch.context() as patch:
        patch.setattr(watching, "LINGER_SECONDS", 0)
        until(lambda: watch.head.is_closed, "it to hang up")
    assert until(watching.watch(record).activity, "a new watch").idle >= 0
    assert p.state == "open"


def test_a_worker_that_dies_while_its_pool_is_described_is_not_called_stuck(p, monkeypatch):
    watch = watching.watch(read_record(p.name))
    until(watch.activity, "the head's answer")

    def described():
        (found,) = (own for own in pools.overview([p.name]) if own["name"] == p.name)
        states = [worker["state"] for host in found["hosts"] for worker in host["workers"]]
        return found["ready"], found["hurt"], states[1]

    def lose_a_worker(*_):
        os.kill(watch.head.status.workers[1].pid, signal.SIGKILL)
        until(lambda: watch.head.status.workers[1].is_down, "the loss")
        return []

    with monkeypatch.context() as patch:
        patch.setattr(watching.PoolObserver, "stuck", lose_a_worker)
        assert described() == (4, 0, "ready")
    assert described() == (3, 1, "lost")
    until(lambda: p.state == "degraded", "the owner to see it")


def test_advice_is_given_only_without_the_bundle(tmp_path, monkeypatch):
    monkeypatch.setattr("jupyter_core.paths.jupyter_path", lambda *p: [tmp_path.joinpath(*p)])
    assert "Node.js" in panel_advice()
    (bundle := tmp_path / "labextensions" / "jupyter-pool").mkdir(parents=True)
    (bundle / "package.json").touch()
    assert panel_advice() is None


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    script = Path(__file__).parents[1] / "testbed" / "fakedriver" / "build.sh"
    subprocess.run(["sh", script, folder], check=True)
    return folder


@pytest.mark.cluster  # for the compiler that builds the stand-in driver
@pytest.mark.parametrize(
    ("fault", "gpus", "trouble"),
    [
        ("", [{"uuid": UUID, "use": 35, "used": 100 << 20}], ""),
        ("error=3", [{"uuid": UUID, "use": None, "used": 100 << 20}], ""),
        ("segv", [], "crashed with SIGSEGV in nvmlDeviceGetUtilizationRates"),
        ("hang", [], "hung for 4 s in nvmlDeviceGetUtilizationRates"),
    ],
)
def test_gpu_figures_come_from_a_child(driver, tmp_path, monkeypatch, fault, gpus, trouble):
    (machine := tmp_path / "machine").write_text(
        f"gpu uuid={UUID} used=100 util=35\n"
        + (fault and f"fault call=nvmlDeviceGetUtilizationRates {fault}\n")
    )
    monkeypatch.setenv("FAKEGPU_MACHINE", str(machine))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(driver))
    workers = {0: QueriedWorker(os.getpid(), Assignment((Gpu(UUID, "", "", 1),), {}))}
    (queries := Queries()).ask(GetUsage(ranks=[0]), workers)
    [usage] = queries.replies()
    assert (usage.gpus, usage.gpu_trouble) == (gpus, trouble)
    _, memory = usage.workers[0]
    assert memory > 0
