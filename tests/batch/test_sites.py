"""Submitted runs at a site with several Slurm clusters, from what its commands print."""

from tests.batch.commands import jobs
from tests.notebooks import write_notebook
from tests.stand_ins.programs import Programs


def test_later_commands_follow_a_run_to_its_cluster(project, cli, monkeypatch):
    slurm = Programs(project / "bin", monkeypatch)
    slurm.answer("sbatch", "17;wice\n", "sbatch: this costs 3 credits\n")
    slurm.answer("squeue", "PENDING|5:00|0:0|main|5:00|1|1|Priority|\n")
    slurm.answer("scancel")
    write_notebook(project / "in.ipynb", "1")
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_CLUSTERS", "wice")
        submitted = cli("submit", "in.ipynb", "out.ipynb", "--profile", "slurm")
    assert "Slurm says: sbatch: this costs 3 credits\n" in submitted.err
    assert [(run["job_id"], run["state"]) for run in jobs(cli)] == [("17", "queued")]
    slurm.answer("squeue", "Please use our portal.")
    assert "Please use our portal" in jobs(cli)[0]["detail"]
    assert cli("cancel", submitted.out.strip()).code == 0
    assert slurm.calls("scancel") == ["scancel --clusters=wice --quiet 17"]
    assert all("--clusters=wice" in call for call in slurm.calls())
