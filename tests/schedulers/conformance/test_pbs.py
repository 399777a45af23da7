"""Against stand-ins for OpenPBS's commands, which start real processes."""

import pytest

import pool
from tests.cluster.commands import ask
from tests.schedulers.conformance.renewal import a_notebook_goes_on_after_its_time_limit
from tests.schedulers.conformance.suite import CHECKS, Site
from tests.stand_ins import commands, pbs
from tests.stand_ins.jobs import QUEUE_CHECKS, Job, hide_slurm


@pytest.fixture(autouse=True)
def machine(tmp_path_factory, monkeypatch):
    hide_slurm(monkeypatch)
    machine = commands.install(pbs, tmp_path_factory.mktemp("pbs"), monkeypatch)
    yield machine
    machine.clear()


@pytest.mark.cluster
@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check, machine, no_pool):
    site = Site(
        "pbs",
        "PBS",
        jobs=lambda: [f"{job}.head" for job in machine.living()],
        cancel=lambda job: ask("qdel", job),
        spread={"nodes": 2},
        full=machine.full,
        priority=lambda job: machine.job(job)["priority"],
        lowered=(-512, -1024),
    )
    check(site)


@pytest.mark.cluster
@pytest.mark.parametrize("check", QUEUE_CHECKS)
def test_queue(check, tmp_path, monkeypatch, no_pool):
    check("cluster", tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("workers", "options", "expected"),
    [
        (3, {"cores_per_worker": 2, "memory_per_worker": "1G"}, "3:ncpus=2:mpiprocs=2:mem=1024mb"),
        (4, {"gpus_per_worker": 1}, "select=4:ncpus=1:mpiprocs=1:ngpus=1"),
        (4, {"gpus_per_node": 1}, "select=1:ncpus=4:mpiprocs=4:ngpus=1"),
        (4, {"gpus_per_node": 2, "gpus_per_worker": 1}, "select=2:ncpus=2:mpiprocs=2:ngpus=2"),
        (5, {"nodes": 2}, "select=2:ncpus=3:"),
        (1, {"time": "30h", "account": "a b"}, "walltime=30:00:00 -A 'a b'"),
        (2, {"scheduler_args": "-l select=cpu_type=x:mem=2gb"}, "mpiprocs=1:cpu_type=x:mem=2gb -j"),
        (2, {"scheduler_args": "-lwalltime=5,select=cpu_type=x"}, ":cpu_type=x -j"),
        (2, {"scheduler_args": "-lwalltime=5,select=cpu_type=x"}, " -l walltime=5 "),
        (2, {"gpus_per_node": 0, "gpu_model": "h100"}, "mpiprocs=1 -j"),
        (
            3,
            {"scheduler_args": "-l select=none", "gpus_per_worker": 1, "memory_per_worker": "1G"},
            "-r n -l ncpus=3 -l mem=3072mb -l ngpus=3 -j",
        ),
    ],
)
def test_options_become_a_request(tmp_path, workers, options, expected):
    assert expected in Job(tmp_path, "pbs", workers, **options).script()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheduler_args": "-l select=2"}, "competes with --workers"),
        ({"scheduler_args": "-lwalltime=5", "time": "1h"}, "competes with --time"),
        ({"scheduler_args": "-o elsewhere"}, "Remove it"),
        ({"scheduler_args": "-l select=1:cpu_type=x"}, "only what the pool does not set"),
        ({"scheduler_args": "-l select=ngpus=1", "gpus_per_node": 1}, "with --gpus-per-node"),
        ({"scheduler_args": "-l select=none", "nodes": 2}, "Leave out --nodes"),
        ({"gpus_per_node": 1, "gpu_model": "h100"}, "-l select=NAME=h100"),
        ({"scheduler_args": "-l select=none,mem=1gb", "memory_per_worker": "1G"}, "with --memory"),
        ({"nodes": 3}, "cannot fill 3 nodes"),
        ({"nodes": 1, "gpus_per_node": 1, "gpus_per_worker": 1}, "needs 2 GPUs on a node"),
    ],
)
def test_contradictions_are_refused(tmp_path, options, message):
    with pytest.raises(pool.ConfigError, match=message):
        Job(tmp_path, "pbs", 2, **options).script()


def test_a_gpu_model_goes_into_the_chunk_under_the_sites_name(tmp_path, machine):
    machine.set(listed={"gpu_type": "h100"})
    options = {"gpus_per_worker": 1, "gpu_model": "h100", "scheduler_args": "-l select=cpu_type=x"}
    with machine.full(), Job(tmp_path, "pbs", 2, **options) as job:
        chunk = "ncpus=1:mpiprocs=1:ngpus=1:gpu_type=h100:cpu_type=x"
        assert f"select=2:{chunk}" in machine.job(job.id)["words"]


def test_a_chunks_resource_outside_select_is_told_where_to_go(tmp_path):
    with pytest.raises(pool.SchedulerError, match="-l select=NAME=VALUE"):
        Job(tmp_path, "pbs", scheduler_args="-l cpu_type=x").__enter__()


def test_a_site_that_forbids_select_gets_totals(machine, no_pool):
    machine.set(forbids_select=True)
    with pytest.raises(pool.SchedulerError, match="-l select=none"):
        pool.open("pbs", 2)
    with pool.open("pbs", 2, scheduler_args="-l select=none") as p:
        assert p.spmd(lambda: pool.spmd.plus(1)) == [2, 2]


@pytest.mark.parametrize(("down", "cores"), [(False, 3), (True, 1)])
def test_inside_a_job_hosts_have_the_node_files_names(tmp_path, machine, monkeypatch, down, cores):
    with Job(tmp_path, "pbs", 6, nodes=2) as job:
        # As for a job that did not ask for mpiprocs.
        (tmp_path / "nodes").write_text("node1.cluster.test\nnode2.cluster.test\n")
        monkeypatch.setenv("PBS_NODEFILE", str(tmp_path / "nodes"))
        machine.set(down=down)
        grant = job.scheduler.granted_cores(job.id)
        machine.set(down=False)
    assert grant == {"node1.cluster.test": cores, "node2.cluster.test": cores}


def test_a_job_is_read_although_its_variables_are_not_json(tmp_path, machine):
    with machine.full(), Job(tmp_path, "pbs", priority=-5) as job:
        assert '"A":00,' in ask("qstat", "-f", "-F", "json", job.id)
        assert job.call("priorities").number == -5


def test_a_job_too_large_for_any_node_is_hopeless(tmp_path):
    with Job(tmp_path, "pbs", gpus_per_node=3) as job:
        status = job.call("status")
        assert status.hopeless
        assert "ngpus" in status.reason


def test_an_ending_is_explained_on_a_server_without_history(tmp_path, machine):
    machine.set(history=False)
    with Job(tmp_path, "pbs", code="raise SystemExit(7)", once=True) as job:
        assert job.reaches("ended").reason == "exit code 7"


def test_an_outage_is_not_an_ending(tmp_path, machine):
    with machine.full(), Job(tmp_path, "pbs") as job:
        machine.set(down=True)
        for method in ("status", "cancel"):
            with pytest.raises(pool.SchedulerError, match="cannot connect"):
                job.call(method)
        machine.set(down=False)
        assert job.call("status").state == "queued"


def test_a_range_takes_the_free_cores(tmp_path, machine):
    with machine.full((8, 2)):
        assert str(Job(tmp_path, "pbs", "1:9", cores_per_worker=2).plan.options.workers) == "3"


@pytest.mark.cluster
def test_a_notebook_is_renewed(tmp_path):
    a_notebook_goes_on_after_its_time_limit("pbs", tmp_path)
