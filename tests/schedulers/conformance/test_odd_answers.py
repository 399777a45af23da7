"""Every scheduler that has commands, when they print what the pool does not expect."""

import pytest

import pool
from pool._config import resolve
from pool._schedulers import plan
from pool._schedulers.commands import read_notices
from tests.stand_ins.jobs import Job
from tests.stand_ins.programs import Programs

# The command that submits and its answer, then those that list a job and the nodes.
COMMANDS = {
    "slurm": ("sbatch", "17", "squeue", "sinfo"),
    "pbs": ("qsub", "17.head", "qstat", "pbsnodes"),
    "lsf": ("bsub", "Job <17> is submitted to queue <normal>.", "bjobs", "bhosts"),
    "gridengine": ("qsub", "17", "qstat", "qstat"),
    "htcondor": ("condor_submit", "17.0 - 17.0", "condor_q", "condor_status"),
}
ODD = {
    "slurm": "RUNNING 5:00",
    "pbs": '{"pbs_version": "23", "Jobs": {"17": {"Job_Name": "a"}}, "nodes": {"a": {}}}',
    "lsf": '{"RECORDS": [{"JOBID": "17"}]}',
    "gridengine": "<job_info><Queue-List><slots_used>N/A</slots_used></Queue-List></job_info>",
    "htcondor": '[{"Cpus": "many"}]',
}


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch, profile):
    for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "JOB_ID", "_CONDOR_JOB_AD"):
        monkeypatch.delenv(name, raising=False)
    programs = Programs(tmp_path / "bin", monkeypatch)
    submitter, answer, *listers = COMMANDS[profile]
    for name in (*listers, "bparams", "condor_rm"):
        programs.answer(name)
    programs.answer(submitter, f"{answer}\n", "The default time limit of 1h applies.\n")
    return programs


@pytest.fixture(params=COMMANDS)
def profile(request):
    return request.param


def test_a_notice_on_submission_is_kept(tmp_path, profile):
    job = Job(tmp_path, profile).__enter__()
    assert job.id.startswith("17")
    assert read_notices(job.request) == [
        f"{job.scheduler.title} says: The default time limit of 1h applies."
    ]


def test_a_site_that_refuses_the_log_folder_is_answered_with_the_state_folder(
    tmp_path, programs, profile
):
    programs.answer(COMMANDS[profile][0], errors="/home is read-only in jobs", code=1)
    with pytest.raises(pool.SchedulerError, match="set POOL_STATE_DIR"):
        Job(tmp_path, profile).__enter__()


def test_an_unreadable_listing_is_shown_and_is_not_an_ending(tmp_path, programs, profile):
    job = Job(tmp_path, profile).__enter__()
    programs.answer(COMMANDS[profile][2], "Please use our portal.")
    with pytest.raises(pool.SchedulerError, match="Please use our portal"):
        job.call("status")
    if profile != "gridengine":  # whose odd answer is a well-formed, empty list of jobs
        programs.answer(COMMANDS[profile][2], ODD[profile])
        with pytest.raises(pool.SchedulerError, match="which the pool cannot read"):
            job.call("status")


def test_a_range_goes_on_with_its_minimum(programs, profile):
    programs.answer(COMMANDS[profile][3], ODD[profile])
    planned = plan(resolve(profile, "2:8", {}))
    assert str(planned.options.workers) == "2"
    assert "which the pool cannot read" in planned.notes[0]


def test_a_gpu_model_needs_a_count(profile):
    with pytest.raises(pool.ConfigError, match="not how many"):
        plan(resolve(profile, 2, {"gpu_model": "h100"}))
