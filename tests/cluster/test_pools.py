"""Whole pools on real Slurm."""

import os
import re
import shutil
import signal
import time

import numpy as np
import pytest
from hypothesis import given, settings

import pool
from tests.api.test_grace import marks_after
from tests.cluster.commands import ask, state_of
from tests.notebooks import (
    QUICKSTART,
    check_quickstart,
    run_notebook,
    shown_by,
    terminate_papermill,
    write_notebook,
)
from tests.spmd import conformance
from tests.spmd.examples import EXAMPLES
from tests.stand_ins.programs import Programs
from tests.support import Cells, is_running, processes_naming, until

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("slurm", "no_pool")]


def test_the_quickstart_finds_the_hidden_gpu_and_its_fix_works(tmp_path):
    cells = run_notebook(QUICKSTART, tmp_path)
    check_quickstart(cells, local_gpus=2, cluster_gpus=1)
    assert shown_by(cells, "%pool open cluster").count("%pool doctor") == 1
    report = " ".join(shown_by(cells, "%pool doctor").split())
    assert re.search(r"RTX A6000.*Slurm job \d+ was granted 1 GPU", report)
    fix = re.search(r"%pool close (%pool open cluster 8 --gpus-per-node \d)", report)[1]
    again = write_notebook(
        tmp_path / "fix.ipynb", "%load_ext pool", fix, "%%spmd\nspmd.gpu_count()"
    )
    assert shown_by(run_notebook(again, tmp_path), "%%spmd") == "[0-7] 2\n"


def test_matlabs_examples_across_two_nodes():
    with pool.open("slurm", 4, nodes=2) as p:
        assert Cells(p).values("spmd.host") == ["node1", "node1", "node2", "node2"]
        for example in EXAMPLES:
            example(cells := Cells(p))
            cells.clear()


def test_collectives_and_variables_across_two_nodes():
    with pool.open("slurm", 7, nodes=2) as p:

        @settings(max_examples=80)
        @given(case=conformance.cases)
        def check(case):
            conformance.check(p, case)

        check()
        cells = Cells(p)
        cells["big"] = np.arange(2_000_000)
        cells("""
            shared = any('memfd:pool' in line for line in open('/proc/self/maps'))
            big += spmd.rank
        """)
        # One worker on each node got it over the network, and shared it with the others.
        assert cells["shared"] == [False, True, True, True, False, True, True]
        assert [entry[-1] for entry in cells["big"]] == [1_999_999 + rank for rank in range(7)]


def test_workers_default_to_different_gpus_and_repair_keeps_the_job():
    with pool.open("slurm", 4, nodes=2, gpus_per_node=2) as p:
        cells, job = Cells(p), p.job.id
        seen = cells.values("spmd.gpu_count(), spmd.gpu.pci")
        assert seen == [(2, "0000:3b:00.0"), (2, "0000:af:00.0")] * 2
        with pytest.raises(pool.WorkerLostError, match=r"worker 3 on node2.*SIGKILL"):
            cells("import os\nif spmd.rank == 3: os.kill(os.getpid(), 9)\nspmd.barrier()")
        assert p.repair() == [3]
        assert cells.values("spmd.gpu_count(), spmd.gpu.pci") == seen
        assert p.spmd(lambda: os.environ["SLURM_JOB_ID"]) == [job] * 4


def test_a_queued_pool_shows_why_and_an_interrupt_cancels_it(occupy, kernel):
    blocker = occupy("--nodes=2", "--exclusive")
    kernel.start("%pool open cluster 2")
    reply = kernel.read(lambda reply: re.search(r"Slurm job \d+ is queued: \w", reply.text))
    job = re.search(r"job (\d+)", reply.text)[1]
    kernel.manager.interrupt_kernel()
    assert kernel.read().error == "KeyboardInterrupt"
    assert state_of(job) == "CANCELLED"

    assert "not open yet" in kernel.run("%pool open cluster 2 --no-wait").text
    until(lambda: kernel.value("pool.current().state") == "queued", "the job to queue")
    ask("scancel", blocker)
    assert kernel.run("%%spmd\nspmd.plus(1)").text.endswith("[0-1] 2\n")
    kernel.run("%pool close")


def test_inside_an_allocation_the_pool_uses_it_and_leaves_it(enter):
    job = enter("--nodes=2", "--ntasks-per-node=2")
    with pool.open("cluster") as p:
        assert p.spmd(lambda: os.environ["SLURM_JOB_ID"]) == [job] * 4
    assert state_of(job) == "RUNNING"


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"queue": "nonesuch"}, pool.PoolError, "nonesuch"),
        ({"gpus_per_node": 3}, pool.PoolError, "GPU|gres"),
        ({"time": "48h"}, pool.PoolError, "24h"),
        ({"python": "/usr/bin/python3"}, pool.StartError, "No module named 'pool'"),
        (
            {"setup": "module load nonesuch"},
            pool.StartError,
            "setup line failed.*module load nonesuch",
        ),
        ({"interface": "ib9"}, pool.ConfigError, "no interface 'ib9'.*lo"),
    ],
)
def test_a_job_that_cannot_work_says_why(options, kind, message):
    with pytest.raises(kind, match=message):
        pool.open("slurm", 2, **options)


def test_a_site_that_gives_notices_wants_a_cluster_named_and_limits_polling(
    tmp_path, monkeypatch, capsys
):
    # Slurm's own -M needs an accounting database, so wrappers ask for the flag and remove it.
    real = {name: shutil.which(name) for name in ("sbatch", "squeue", "scancel")}
    with monkeypatch.context() as patch:
        site = Programs(tmp_path / "bin", patch)
        for name, path in real.items():
            site.define(
                name,
                'case $* in *--clusters=lab*) ;; *) echo "Specify a cluster" >&2; exit 1;; esac\n'
                'for word; do shift; [ "$word" = --clusters=lab ] || set -- "$@" "$word"; done\n'
                'echo "Maintenance on Monday" >&2\n'
                'case $word in */job.sh) sed -i /--clusters=/d "$word";; esac\n'
                f'exec {path} "$@"',
            )
        patch.setenv("SLURM_CLUSTERS", "lab")
        with pool.open("slurm", 1, poll="5m") as p:
            assert capsys.readouterr().out.count("Slurm says: Maintenance on Monday\n") == 1
            until(lambda: p.job.state == "running", "the job's state")
            assert len(site.calls("squeue")) <= 2
            assert p.job.priority == "normal"
    assert state_of(p.job.id) in ("CANCELLED", "COMPLETING", "COMPLETED")
    assert len(site.calls("scancel")) == 1


def test_a_cancelled_job_is_reported():
    cells = Cells(p := pool.open("slurm", 2))
    with pytest.raises(pool.WorkerLostError, match=f"Slurm job {p.job.id} ended: .*cancel"):
        cells("import os, time\nspmd.rank or os.system('scancel $SLURM_JOB_ID')\ntime.sleep(100)")


def test_the_time_limit_is_announced_and_then_named(capsys):
    p = pool.open("slurm", 1, time="1m")
    until(lambda: "reaches its time limit" in capsys.readouterr().err, "the warning", 30)
    ask("scontrol", "update", f"JobId={p.job.id}", "EndTime=now+2")
    with pytest.raises(pool.WorkerLostError, match="time limit"):
        p.run_cell("import time; time.sleep(100)", {})


@pytest.mark.parametrize("how", ["close", "restart", "SIGKILL", "SIGKILL while queued"])
def test_no_job_or_process_outlives_its_notebook(occupy, kernel, how):
    if "queued" in how:
        occupy("--nodes=2", "--exclusive")
    kernel.run("%pool open cluster 4 --nodes 2 --name leaving" + " --no-wait" * ("queued" in how))
    job = kernel.value("pool.current().job.id")
    started = processes_naming("leaving")
    assert len(started) >= (1 if "queued" in how else 9)
    if how == "close":
        kernel.run("%pool close")
    elif how == "restart":
        kernel.restart()
    else:
        os.kill(kernel.pid, signal.SIGKILL)
    until(
        lambda: (
            job not in ask("squeue", "-h", "-o", "%i").split() and not any(map(is_running, started))
        ),
        "the job and its processes to end",
    )


def test_terminating_papermill_cancels_the_job(tmp_path):
    terminate_papermill(tmp_path, "%pool open cluster 2")


def test_loops_and_futures_across_two_nodes():
    with pool.open("slurm", 4, nodes=2) as p:
        names = {"data": np.arange(400_000).reshape(8, -1), "total": 0}
        p.parfor("for i in range(8):\n    total += data[i].sum()", names)
        assert names["total"] == names["data"].sum()
        assert p.submit(np.negative, names["data"]).result().sum() == -names["total"]
        hosts = p.map(lambda _: time.sleep(0.2) or pool.spmd.host, range(12))
        assert set(hosts) == {"node1", "node2"}


def test_a_cancelled_job_cleans_up_and_slurms_warning_harms_nobody(tmp_path):
    p = pool.open("slurm", 2, nodes=2, grace="4s")
    ask("scancel", "--signal=USR1", p.job.id)
    assert p.spmd(time.sleep, 0.5) == [None, None]
    assert marks_after(p, tmp_path, lambda: ask("scancel", p.job.id)) >= {"finally-0", "handler-1"}


def test_a_block_checkpoints_as_the_limit_nears_and_goes_on_in_the_next_job(tmp_path):
    def count(folder):
        steps = pool.spmd.restore(folder) or 0
        while not pool.spmd.checkpoint(folder, steps := steps + 1, every="1h"):
            time.sleep(0.2)
        return steps, pool.spmd.time_left

    with pool.open("slurm", 2, nodes=2, time="1m") as p:
        until(lambda: p.time_left, "the time limit")
        steps, left = p.spmd(count, tmp_path)[0]
        assert 0 < left < 30 and steps > 1
    with pool.open("slurm", 2) as p:
        assert p.spmd(pool.spmd.restore, tmp_path) == [steps] * 2
