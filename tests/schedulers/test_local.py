import os
import signal
import subprocess
import sys

import pytest

from pool._common.errors import SchedulerError
from tests.schedulers.jobs import AWKWARD, is_alive, until


@pytest.mark.parametrize("setup", [[], ["cd /"]])
def test_the_supervisor_is_the_job_and_gets_text_as_text(start, setup):
    job = start("local", 3, env={"TEXT": AWKWARD}, setup=setup)
    (report,) = job.reports()
    assert report["pid"] == int(job.id) == os.getsid(report["pid"])
    assert (report["node"], report["workers_per_node"]) == (0, [3])
    assert (report["env"]["TEXT"], report["cwd"]) == (AWKWARD, str(job.request.cwd))
    until(lambda: job.log() == "to stdout\nto stderr\n")
    assert job.status().state == job.call_from_another_process("status").state == "running"


def test_setup_may_source_files_that_fail_harmlessly_inside(start, tmp_path):
    script = tmp_path / "activate"
    script.write_text("false\nload() { false; export LOADED=$1; }\nexport SOURCED=$GIVEN\n")
    setup = [f"source {script}", "if true; then\n load tool\nfi  # a comment"]
    job = start("local", 1, env={"GIVEN": "yes"}, setup=setup)
    (report,) = job.reports()
    assert (report["env"]["SOURCED"], report["env"]["LOADED"]) == ("yes", "tool")
    assert (job.request.folder / "job.sh").stat().st_mode & 0o077 == 0


def test_setup_can_choose_the_python(start):
    setup = f"PATH='{os.path.dirname(sys.executable)}':$PATH"
    start("local", 1, python=os.path.basename(sys.executable), setup=setup).reports()


@pytest.mark.parametrize(
    "line",
    ["source nothing", "no-such-command", "false && true", "false\ntrue", "exit 0", "echo 'open"],
)
def test_a_failing_setup_line_ends_the_job_and_is_named(start, line):
    job = start("local", 1, setup=["true", line, "echo too far"])
    assert job.ending() == "exit code 1"
    assert "this setup line failed" in job.log()
    assert job.log().endswith(f": {line}\n")


def test_endings(start):
    assert start("local", 1, "3").ending() == "exit code 3"
    job = start("local", 1)
    os.kill(job.reports()[0]["pid"], signal.SIGKILL)
    assert job.ending() == "killed by SIGKILL"
    assert job.call_from_another_process("status").state == "ended"


def test_a_python_that_cannot_run_is_reported(start, tmp_path):
    (python := tmp_path / "python").touch(mode=0o755)
    with pytest.raises(SchedulerError, match=f"Exec format error: {python}"):
        start("local", 1, python=python)


@pytest.mark.parametrize("behaviour", ["parent", "stubborn"])
@pytest.mark.parametrize("elsewhere", [False, True])
def test_cancel_ends_every_process(start, behaviour, elsewhere):
    job = start("local", 1, behaviour)
    (report,) = job.reports()
    job.call_from_another_process("cancel") if elsewhere else job.cancel()
    assert not is_alive(report["pid"]) and not is_alive(report["child"])
    assert job.terminated() == (behaviour == "parent")
    assert job.status().state == "ended"


def test_cancel_finds_the_orphans_of_a_dead_supervisor(start):
    job = start("local", 1, "parent")
    (report,) = job.reports()
    os.kill(report["pid"], signal.SIGKILL)
    job.ending()
    job.call_from_another_process("cancel")
    assert not is_alive(report["child"])


def test_a_process_that_reuses_the_pid_is_left_alone(start):
    job = start("local", 1, "0")
    job.ending()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as stranger:
        job.id = str(stranger.pid)
        job.cancel()
        assert job.status().state == "ended"
        assert stranger.poll() is None
