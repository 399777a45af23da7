"""Long work, whose result must not depend on how many jobs it takes."""

import time

import pool
from tests.support import Cells

SIMULATION = """
    runs = runs + 1
    offset = spmd.rng.random()
    state = spmd.restore(folder) or {"u": offset, "step": 0}
    while state["step"] < steps:
        time.sleep(pause)
        state["u"] += spmd.plus(spmd.rng.random())
        state["step"] += 1
        spmd.checkpoint(folder, state, every=every)
"""
LOOP = """
for i in range(steps):
    time.sleep(pause)
    out[i] = spmd.rng.random()
    total += out[i] / 3
"""


def simulate(p, folder, steps, pause, every="1h"):
    cells = Cells(p)
    cells.namespace |= {"time": time, "runs": 0, "folder": folder, "steps": steps, "pause": pause}
    cells["every"] = every
    cells(SIMULATION)
    return cells["state"].gather(), cells["runs"].gather()


def loop(p, folder, steps, pause):
    variables = {"time": time, "spmd": pool.spmd, "steps": 2 * steps, "pause": pause}
    variables |= {"out": [0.0] * 2 * steps, "total": 0.0}
    p.parfor(LOOP, variables, seed=1, progress=False)
    return variables["out"], variables["total"]


def uninterrupted(work, folder, steps):
    with pool.open("local", 2, seed=2) as p:
        return work(p, folder, steps, 0)


def outlasts_two_jobs_of_slurm(work, folder, local_folder, **options):
    with pool.open("slurm", 2, nodes=2, time="1m", renew=3, seed=2, **options) as p:
        first, kept = int(p.job.id), p.spmd(lambda: [pool.spmd.rank])
        ramp = p.distribute(range(10))
        found = work(p, folder, 1220, 0.1)
        assert int(p.job.id) >= first + 2
        assert kept.gather() == [[0], [1]] and ramp.sum().compute() == 45
    assert found == uninterrupted(work, local_folder, 1220)
