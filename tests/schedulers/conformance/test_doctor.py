"""What the doctor makes of a scheduler's own variables."""

from tests.doctor.gpu.catalogue import WINDOWS_11
from tests.doctor.gpu.hosts import alone, findings, in_job, masked, on_windows, only


def test_a_session_that_was_asked_for_is_compared_with_the_real_one():
    def report(session):
        facts = on_windows(WINDOWS_11, session, 0, 1)
        return alone(in_job(facts, CCP_JOBID="7", HPC_ATTACHTOSESSION="Try"))

    assert "but runs in Session 0" in only(report(0))["summary"]
    assert findings(report(1)) == []


def test_htcondors_marker_for_no_gpu_is_not_a_grant():
    facts = in_job(masked("10000"), _CONDOR_JOB_AD="/ad", _CONDOR_AssignedGPUs="10000")
    found = only(alone(facts))
    assert (found["cause"], found["confidence"]) == ("scheduler-no-gpu-requested", "confirmed")
    assert "request_gpus = 2" in found["fix"]
