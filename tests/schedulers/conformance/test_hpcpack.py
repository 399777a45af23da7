"""Against a stand-in for HPC Pack's REST API, which starts real processes."""

import base64
import getpass
import json
import os
import ssl
import time
from pathlib import Path
from urllib.request import Request, urlopen

import keyring
import keyring.backend
import keyring.backends.null
import pytest

import pool
from pool._config import resolve
from pool._schedulers import check, get_scheduler, sizing
from pool._schedulers.hpcpack import passwords, staging
from tests.schedulers.conformance.suite import CHECKS, Site
from tests.stand_ins.hpcpack import PASSWORD, USER, HeadNode
from tests.stand_ins.jobs import Job
from tests.wine import windows_path

WINDOWS_PYTHON = r"C:\Program Files\Python\python.exe"


@pytest.fixture(autouse=True)
def head(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("POOL_HPCPACK_PASSWORD", PASSWORD)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(passwords, "_typed", {})
    monkeypatch.setattr(passwords, "_rejected", set())
    keyring.set_keyring(keyring.backends.null.Keyring())
    with HeadNode(tmp_path_factory.mktemp("hpcpack")) as head:
        yield head


@pytest.fixture
def job(head, tmp_path):
    return lambda *args, **options: Job(tmp_path, "hpcpack", *args, **head.options | options)


def cancel(head, job_id):
    token = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    headers = {"Authorization": f"Basic {token}", "Accept": "application/json"}
    request = Request(f"https://{head.options['server']}/hpc/jobs/{job_id}/cancel", b"", headers)
    urlopen(request, context=ssl.create_default_context(cafile=head.options["ca_file"])).close()


@pytest.mark.cluster
@pytest.mark.parametrize("check", CHECKS)
def test_conformance(check, head, tmp_path, no_pool):
    site = Site(
        "hpcpack",
        "HPC Pack",
        jobs=head.machine.living,
        cancel=lambda job: cancel(head, job),
        options={**head.options, "shared_folder": str(tmp_path)},
        spread={"nodes": 2},
        full=head.machine.full,
        priority=lambda job: head.machine.job(job)["priority"],
        lowered=(1000, 0),
    )
    check(site)
    assert not list(tmp_path.iterdir())


def test_the_output_of_a_task_on_the_second_page_comes_back(job):
    setup = ['[ "$POOL_TASK" != 11 ] || { echo "disk" "full"; exit 3; }', "exec sleep 300"]
    with job(12, setup=setup) as running:
        assert "failed" in running.reaches("ended").reason
        assert "[task 11]\ndisk full" in running.log()


def test_a_job_that_fails_validation_ends_with_the_reason(job):
    with job(17) as large:
        assert "requires more cores" in large.reaches("ended").reason


def test_a_priority_that_the_template_resets_or_refuses_is_an_error(job, head):
    with head.machine.full():
        with pytest.raises(pool.SchedulerError, match="changed ExpandedPriority from 0 to 2000"):
            job(priority="lowest", scheduler_args="JobTemplate=Fixed").__enter__()
        assert len(head.machine.living()) == 1
        with job() as queued, pytest.raises(pool.SchedulerError, match="template's range"):
            queued.call("set_priority", "highest")


def test_windows_nodes_get_a_session_and_the_api_gets_no_secret(job, head, tmp_path):
    share = tmp_path / "share"
    share.mkdir()
    options = {"python": WINDOWS_PYTHON, "shared_folder": rf"{share}=\\head\me"}
    with head.machine.full(), job(session="console", env={"A": "hunter2"}, **options) as queued:
        listed = head.machine.job(queued.id)
        (folder,) = share.iterdir()
        assert listed["env"] == {"HPC_CREATECONSOLE": "True"}
        assert listed["tasks"][0]["CommandLine"] == rf'"\\head\me\{folder.name}\job.cmd" 0'
        assert (folder / "ticket.json").read_text() == "the keys"
        assert not any(secret in json.dumps(listed) for secret in ("hunter2", "the keys"))
    assert not folder.exists()


@pytest.mark.cluster
def test_the_windows_script_keeps_text_as_text(job, wine, tmp_path):
    def run(**options):
        python = windows_path(Path(wine("printenv", "WIN_PYTHON_DIR").strip()) / "python.exe")
        code = "import os; print(os.environ['TEXT'], os.environ['CUDA_VISIBLE_DEVICES'], sep='#')"
        share = f"{tmp_path}={windows_path(tmp_path)}"
        request = job(1, code, python=python, shared_folder=share, **options).request
        staging.stage(request)
        script = windows_path(tmp_path / request.job_name / "job.cmd")
        line = 'CCP_GPUIDS="0 1" wine cmd /c "$0" 0 </dev/null 2>&1 | cat'
        return wine("bash", "-c", line, script).strip()

    text = 'a "b" & c | d > e ^ 100% %PATH% (f) !g!'
    assert run(env={"TEXT": text}, setup=["set OTHER=1"]) == f"{text}#0,1"
    assert run(setup=["cmd /c exit 3"]) == "pool: this setup line failed: cmd /c exit 3"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"python": WINDOWS_PYTHON}, "Add --shared-folder"),
        ({"session": "console"}, "for Windows nodes"),
        ({"server": "http://localhost"}, "must be HOST"),
        ({"ca_file": __file__}, "PEM format"),
        ({"nodes": 2, "gpus_per_node": 1}, "either nodes or GPUs"),
        ({"gpus_per_node": 1, "gpu_model": "h100"}, "cannot honour --gpu-model"),
        ({"scheduler_args": "MinCores=9"}, "sets MinCores itself"),
        ({"scheduler_args": "Project=a", "account": "b"}, "competes with --account"),
    ],
)
def test_what_cannot_be_honoured_is_refused(job, options, message):
    with pytest.raises(pool.ConfigError, match=message):
        job(2, **options).script()


def test_an_unknown_certificate_is_refused_before_the_password_is_sent(head):
    with pytest.raises(pool.SchedulerError, match=r"not trusted.*--ca-file"):
        check(resolve("hpcpack", 1, {**head.options, "ca_file": None, "user": "nobody"}))
    assert head.failed_logins == 0


def test_a_wrong_password_is_tried_only_once(head, monkeypatch):
    monkeypatch.setenv("POOL_HPCPACK_PASSWORD", "wrong")
    for _ in range(3):
        with pytest.raises(pool.SchedulerError, match="rejected the password"):
            check(resolve("hpcpack", 1, head.options))
    assert head.failed_logins == 1


def test_the_password_comes_from_a_prompt_or_the_keyring(head, monkeypatch):
    def credentials():
        return get_scheduler("hpcpack").credentials(resolve("hpcpack", 1, head.options))

    class Vault(keyring.backend.KeyringBackend):
        priority, set_password = 0, None

        def get_password(self, service, username):
            return PASSWORD if (service, username) == ("hpcpack:localhost", USER) else None

    monkeypatch.delenv("POOL_HPCPACK_PASSWORD")
    monkeypatch.setattr("sys.stdin", None)
    with pytest.raises(pool.SchedulerError, match=r"needs a password.*keyring set"):
        credentials()

    answers = [PASSWORD, "mistyped"]
    monkeypatch.setattr(getpass, "getpass", lambda prompt: answers.pop())
    with pytest.raises(pool.SchedulerError, match="rejected"):
        credentials()
    assert credentials() == credentials() == {"POOL_HPCPACK_PASSWORD": PASSWORD}

    passwords._typed.clear()
    keyring.set_keyring(Vault())
    assert credentials() == {"POOL_HPCPACK_PASSWORD": PASSWORD}


def test_an_outage_is_not_an_ending(job, head):
    with head.machine.full(), job() as queued:
        head.machine.set(down=True)
        with pytest.raises(pool.SchedulerError, match="503"):
            queued.call("status")
        head.machine.set(down=False)
        assert "Not enough available cores" in queued.call("status").reason


def test_a_range_under_hpc_pack_2016_keeps_to_its_group_or_takes_its_minimum(job, head):
    head.machine.set(is_2016=True)
    assert str(job("1:99").plan.options.workers) == "16"
    assert str(job("1:99", queue="First").plan.options.workers) == "8"
    (note,) = job("2:99", queue="Absent").plan.notes
    assert note.startswith("Taking 2 workers of 2:99: the nodes cannot be listed")


def test_an_answer_of_another_shape_is_shown(job, monkeypatch):
    monkeypatch.setattr("tests.stand_ins.hpcpack._answer", lambda *_: ({"Portal": "moved"}, {}))
    with pytest.raises(pool.SchedulerError, match=r"moved.*cannot read"):
        job().call("status")
    assert "cannot read" in job("1:99").plan.notes[0]


@pytest.mark.parametrize("is_2016", [False, True])
def test_a_range_takes_the_idle_nodes(job, head, is_2016):
    head.machine.set(is_2016=is_2016)
    with head.machine.full((1, 0)):
        assert str(job("1:99").plan.options.workers) == "8"


def test_a_range_over_several_nodes_does_not_depend_on_the_notebooks_cores(job, monkeypatch):
    monkeypatch.setattr(sizing, "usable_cores", lambda: 1)
    assert str(job("1:6", nodes=2).plan.options.workers) == "6"
    with pytest.raises(pool.ConfigError, match="2 workers cannot fill 3 nodes"):
        job("1:2", nodes=3)


def test_inside_a_task_cluster_means_this_node(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # no other scheduler
    for name, value in {"SCHEDULER": "localhost", "JOBID": "7", "NODES_CORES": "1 A 3"}.items():
        monkeypatch.setenv(f"CCP_{name}", value)
    options = Job(tmp_path, "cluster", "1:9", queue="big").plan.options
    assert (options.scheduler, str(options.workers)) == ("local", "3")


def test_the_time_left_does_not_start_again_with_the_workers(job):
    with job(time="1h") as running:
        before = running.reaches("running").seconds_left
        running.request.started.touch()
        os.utime(running.request.started, (time.time() + 600,) * 2)  # workers that were slow
        assert running.call("status").seconds_left <= before
