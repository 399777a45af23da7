"""Workers follow the notebook's folder, path and environment."""

import os
import sys

import pytest

import pool


def test_folder_and_environment(cells, tmp_path, monkeypatch):
    cells("import os")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("POOL_TEST_COLOUR", "blue")
        seen = cells.values("os.getcwd(), os.environ['POOL_TEST_COLOUR']")
        assert seen == [(str(tmp_path), "blue")] * 4
    assert cells.values("os.getcwd(), os.getenv('POOL_TEST_COLOUR')") == [(os.getcwd(), None)] * 4
    assert cells.values("os.environ['OMP_NUM_THREADS']") == ["1"] * 4


def test_edits_to_a_local_module(cells, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    module = tmp_path / "edited_helper.py"
    module.write_text("def answer(): return 1\n")
    cells.here("from edited_helper import answer")
    monkeypatch.setitem(sys.modules, "edited_helper", sys.modules["edited_helper"])
    assert cells.values("answer()") == [1] * 4
    module.write_text("def answer(): return 2\n")
    assert cells.values("answer()") == [2] * 4
    module.write_text("def answer(: return 3\n")
    with pytest.raises(pool.SpmdError, match=r"reloading an edited module.*edited_helper"):
        cells("answer()")
    module.write_text("def answer(): return 4\n")
    assert cells.pool.spmd(cells["answer"]) == [4] * 4


def test_an_edit_reaches_the_modules_that_imported_from_it(cells, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "edited_constants.py").write_text("K = 1\n")
    (tmp_path / "edited_user.py").write_text("from edited_constants import K\n")
    cells("import edited_user")
    (tmp_path / "edited_constants.py").write_text("K = 22\n")
    assert cells.values("edited_user.K") == [22] * 4


def draws():
    import random

    import numpy as np

    return pool.spmd.rng.random(), np.random.random(), random.random()


def test_random_numbers_differ_by_worker_and_repeat_with_a_seed(no_pool):
    with pool.open("local", 2, seed=7) as p:
        first = p.spmd(draws).gather()
        p.restart()
        assert p.spmd(draws) == first
        with pytest.raises(pool.WorkerLostError):
            p.spmd(os._exit, 1, ranks=[1])
        p.repair()
        first.append(p.spmd(draws)[1])
    assert len({number for numbers in first for number in numbers}) == 9


def test_without_a_seed_forked_workers_share_no_random_state(p):
    assert len({number for numbers in p.spmd(draws) for number in numbers}) == 12


def test_an_edit_is_followed_after_its_folder_has_left_the_path(cells, tmp_path, monkeypatch):
    (file := tmp_path / "left_behind.py").write_text("value = 1")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        assert cells.values("__import__('left_behind').value") == [1] * 4
    file.write_text("value = 22")
    assert cells.values("__import__('left_behind').value") == [22] * 4
