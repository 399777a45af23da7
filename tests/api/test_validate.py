import pytest

import pool
from pool._cli import main
from pool._client import launch
from pool._state.pools import all_records
from tests.doctor.gpu.conftest import (
    driver_folder,  # noqa: F401
    machine,  # noqa: F401
)
from tests.support import descendants, is_running, until


def statuses(result):
    return [stage.status for stage in result.stages]


def failure(result):
    (stage,) = [stage for stage in result.stages if stage.status == "failed"]
    assert not result
    assert stage.detail.splitlines()[-1] in repr(result)
    return stage


@pytest.fixture
def leaves_nothing():
    def state():
        running = set(filter(is_running, descendants()))
        return running, {record.name for record in all_records() if record.is_open}

    processes, pools = state()
    yield
    assert state()[1] <= pools
    until(lambda: state()[0] <= processes, "the trial's processes to end")


@pytest.fixture
def no_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_it_passes_beside_an_open_pool_and_leaves_that_alone(cells, leaves_nothing, no_gpus):
    cells("x = [spmd.rank]")
    result = pool.validate("local")
    assert result.ok, result
    assert statuses(result) == ["passed"] * 6 + ["skipped", "passed"]
    assert "2 workers on" in result._repr_html_()
    assert pool.current() is cells.pool
    assert cells.values("spmd.plus(x[0])") == [6] * 4


def test_a_failing_setup_line_is_blamed_on_the_jobs_start(leaves_nothing, capsys):
    assert main(["validate", "local", "--setup", "echo '<no' module; false"]) == 1
    shown = capsys.readouterr().out
    assert "Failed: the job starts." in shown
    assert "<no module" in shown


def test_a_worker_that_cannot_connect_says_what_it_tried(leaves_nothing, monkeypatch):
    # The head listens on one loopback address, and its workers are told another.
    monkeypatch.setattr(launch, "choose_addresses", lambda *_, **__: ("127.0.0.1", ["127.0.0.2"]))
    stage = failure(pool.validate("local"))
    assert stage.name == "a worker can reach the notebook"
    assert "127.0.0.2" in stage.detail
    assert "`interface`" in stage.detail


def test_a_missing_scheduler_skips_the_rest(leaves_nothing, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = pool.validate("slurm")
    assert statuses(result) == ["failed"] + ["skipped"] * 7
    assert "Start the notebook on the cluster" in failure(result).detail


def test_a_job_that_never_starts_is_given_up(leaves_nothing):
    stage = failure(pool.validate("local", setup="sleep 600", timeout="0.1s"))
    assert "--timeout" in stage.detail


def test_a_gpu_that_refuses_a_context_fails_with_the_doctors_cause(machine, leaves_nothing):  # noqa: F811
    machine("gpu mode=prohibited")
    stage = failure(pool.validate("local", 1))
    assert stage.name == "GPUs work"
    assert "compute mode" in stage.detail
