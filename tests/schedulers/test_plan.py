import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pool._common.errors import ConfigError, SchedulerError
from pool._config import Options, Size, resolve
from pool._schedulers import plan, sizing


@pytest.fixture
def laptop(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sizing, "usable_cores", lambda: 6)


@pytest.mark.parametrize(
    ("size", "cores", "expected"),
    [
        (None, 1, 6),
        (None, 4, 1),
        (None, 8, 1),
        (9, 1, 9),
        ("2:4", 1, 4),
        ("2:9", 2, 3),
        ("7:9", 1, 7),
    ],
)
def test_local_sizes(laptop, size, cores, expected):
    planned = plan(resolve(None, size, {"cores_per_worker": cores}))
    assert planned.options.workers == Size(expected, expected)
    assert len(planned.notes) == isinstance(size, str)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity here")
def test_the_default_size_heeds_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert plan(Options()).options.workers == Size(1, 1)
    finally:
        os.sched_setaffinity(0, cores)


def test_cluster_falls_back_and_names_what_it_drops(laptop):
    planned = plan(resolve("cluster", 8, {"gpus_per_node": 1, "time": "1h", "require_gpus": 1}))
    assert planned.options == Options("cluster", "local", Size(8, 8), require_gpus=1)
    (note,) = planned.notes
    assert note.endswith("local; not applied: --gpus-per-node, --time.")


def test_activating_an_environment_that_the_workers_will_not_use_is_noted(laptop):
    setup = {"setup": "conda activate ml"}
    (note,) = plan(resolve(None, 1, setup)).notes
    assert "add --python python" in note
    assert plan(resolve(None, 1, setup | {"python": "python"})).notes == []


def test_slurm_does_not_fall_back(laptop):
    with pytest.raises(SchedulerError, match=r"sbatch is not on.*`cluster`"):
        plan(resolve("slurm", 8, {}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "1h", "nodes": 2}, "cannot honour --nodes, --time"),
        ({"gpus_per_node": 0}, "cannot honour --gpus-per-node"),
        ({"mpi_launcher": ("srun",)}, "Add --mpi"),
        ({"hosts": "a,b"}, "cannot honour --hosts"),
        ({"workers": 5000}, "the limit is 512"),
        ({"python": "/no/python"}, "'/no/python' was not found"),
        ({"python": "/"}, "is not a program"),
    ],
)
def test_local_refusals(laptop, options, message):
    with pytest.raises(ConfigError, match=message):
        plan(resolve(None, None, options))


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(0, 9), min_size=1, max_size=6), st.data())
def test_spread_is_complete_and_as_even_as_room_allows(room, data):
    workers = data.draw(st.integers(0, sum(room)))
    counts = sizing.spread(workers, room)
    assert sum(counts) == workers
    for count, limit in zip(counts, room, strict=True):
        assert count == limit or max(counts) - 1 <= count < limit


def test_planning_a_local_pool_loads_nothing_heavy():
    code = (
        "import sys; from pool._config import resolve; from pool._schedulers import plan; "
        "plan(resolve(None, 2, {})); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"numpy", "IPython", "humanfriendly", "pool._schedulers.slurm"}
