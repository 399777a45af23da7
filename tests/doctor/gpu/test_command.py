"""`pool doctor`."""

import pytest

from tests.doctor.gpu.running import examine, run


def test_a_healthy_host_exits_0(machine):
    entry = examine()
    assert (entry["rank"], entry["physical"], entry["usable"], entry["findings"]) == (
        None,
        2,
        2,
        [],
    )


def test_saved_facts_hold_no_secret_and_are_diagnosed_elsewhere(machine, tmp_path):
    path = tmp_path / "facts.json"
    secrets = dict.fromkeys(
        ["API_TOKEN", "SLURM_JWT", "CUDA_KEY", "CUDA_VISIBLE_DEVICE"], "hunter2"
    )
    here = run("--save", path, CUDA_VISIBLE_DEVICES="", **secrets)
    assert "hunter2" not in path.read_text()
    machine()  # a host with no GPUs
    elsewhere = run("--from", path)
    assert "cvd-empty" in here.stdout
    assert (elsewhere.returncode, elsewhere.stdout) == (1, here.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "absent.json"], "absent.json cannot be read"),
        (["--save", "absent/facts.json"], "Cannot write absent/facts.json"),
        (["--from", "facts.json", "--deep"], "not allowed with"),
    ],
)
def test_wrong_usage_exits_2(arguments, message):
    result = run(*arguments)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
