"""The pool's seed reaches cupy.random."""

import time

import pytest

import pool

pytestmark = pytest.mark.usefixtures("needs_gpu")


def draw(_=None):
    return float(pool.spmd.xp.random.rand(1)[0])


def test_blocks_repeat_and_tasks_do_not_disturb_them(no_pool):
    p = pool.open("local", 2, seed=3)
    drawn = [*p.spmd(draw), *p.spmd(draw)]
    assert len(set(drawn)) == 4
    p.restart()
    first = p.spmd(draw).gather()
    p.map(draw, range(8))
    assert [*first, *p.spmd(draw)] == drawn


def test_a_seeded_loop_repeats_on_any_workers(gpu_pool):
    drawn = gpu_pool.map(draw, range(12), seed=1)
    assert len(set(drawn)) == 12
    assert gpu_pool.map(draw, range(12), seed=1, workers=1) == drawn


def test_tasks_differ_after_a_block_has_seeded_every_worker_alike(gpu_pool):
    gpu_pool.spmd(lambda: pool.spmd.xp.random.seed(42))
    assert len(set(gpu_pool.map(draw, range(30)))) == 30
    assert len(set(gpu_pool.spmd(draw))) == 1


def test_a_seeded_loop_repeats_in_the_hosts_order_too(no_pool):
    p = pool.open("local", 2, gpu_order="host")
    slowly = lambda _: (time.sleep(0.05), draw())[1]  # noqa: E731
    assert p.map(slowly, range(8), seed=1) == p.map(draw, range(8), seed=1, workers=1)
