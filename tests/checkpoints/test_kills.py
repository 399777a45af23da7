"""A kill at any moment of a save leaves a whole checkpoint, and none older than the last."""

import random
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

import pool
from pool._checkpoints.parts import read_part
from tests.support import descendants, is_running, until

LOOP = "for i in range(30): out[i] = np.full(20_000, step + spmd.rng.random())"
# Each writer prints a step's number once it is saved, and goes on until something is killed.
WRITERS = f"""
import itertools, sys, numpy as np, pool
from pool import spmd
kind, folder, first = sys.argv[1], sys.argv[2], int(sys.argv[3])
p = pool.open("local", 2)

def value(step):
    return step, np.full(200_000, step + spmd.rank)

def block():
    for step in itertools.count(first):
        spmd.checkpoint(folder, value(step), every=0)
        if spmd.rank == 0:
            print(step, flush=True)

if kind == "block":
    p.spmd(block)
for step in itertools.count(first):
    if kind == "save":
        p.save(folder, dict(x=p.spmd(value, step)))
    else:
        names = dict(np=np, spmd=spmd, step=step, out=dict())
        p.parfor({LOOP!r}, names, seed=1, checkpoint=f"{{folder}}/{{step}}", progress=False)
    print(step, flush=True)
    assert p.state == "open"  # a loop outlives a worker
"""


def write_until_killed(kind, folder, first, victim, chance):
    """The last step that is known to have been saved."""
    command = [sys.executable, "-c", WRITERS, kind, folder, str(first)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as kernel:
        try:
            said = kernel.stdout.readline()
            assert said, "the writer ended before it had saved"
            started = descendants(kernel.pid)
            head = next(q for q in started if "pool._head" in q.cmdline())
            workers = sorted((q for q in started if not q.children()), key=lambda q: q.pid)
            victims = {"worker": chance.choice(workers), "head": head}
            time.sleep(chance.random() / 10)  # the seeded moment
            victims.get(victim, psutil.Process(kernel.pid)).kill()
            kernel.wait(60)
        finally:
            kernel.kill()
        until(lambda: not any(map(is_running, started)), "the pool to end", 30)
        return int((said + kernel.stdout.read()).split()[-1])


def step_of(values):
    step = values[0][0]
    for rank, (own, array) in enumerate(values):
        assert own == step and np.array_equal(array, np.full(200_000, step + rank))
    return step


def restore_save(p, folder, _):
    return step_of(p.restore(folder)["x"].gather())


def restore_block(p, folder, _):
    return step_of(p.spmd(lambda: pool.spmd.restore(folder), workers=2).gather())


def restore_loop(p, folder, last):
    def run(step, **how):
        out = {}
        p.parfor(LOOP, {"np": np, "spmd": pool.spmd, "step": step, "out": out}, seed=1, **how)
        return np.array([out[i] for i in range(30)])

    for step in (last, last + 1):
        # A damaged part would be computed again without a word.
        parts = {part: part.stat().st_ino for part in folder.glob(f"{step}/parts-*/[0-9]*")}
        assert all(map(read_part, parts)) and (parts or step > last)
        assert np.array_equal(run(step, checkpoint=folder / str(step)), run(step))
        assert all(part.stat().st_ino == inode for part, inode in parts.items())
    return last + 1


RESTORE = {"save": restore_save, "block": restore_block, "loop": restore_loop}


@pytest.mark.slow
@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", RESTORE)
def test_a_kill_at_any_moment_leaves_a_whole_checkpoint(p, tmp_path, kind):
    chance, step = random.Random(kind), 0
    for victim in ["worker", "head", "kernel"] * 2:
        last = write_until_killed(kind, tmp_path, step + 1, victim, chance)
        step = RESTORE[kind](p, tmp_path, last)
        assert step >= last
