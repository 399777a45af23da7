"""`%pool save` and `%pool restore`."""

import json
import shutil
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import pool
from tests.support import Cells

SAMPLE = Path(__file__).with_name("format-1")


def test_a_new_kernel_goes_on_where_the_last_one_saved(kernel):
    kernel.run("""
        import numpy as np
        p = pool.open("local", 3)
        class Point:
            def __init__(self, x): self.x = x
        offset, A = 100, p.distribute(np.arange(14).reshape(2, 7), axis=1, device="cpu")
        formula = A + 0.5
    """)
    kernel.run(
        """%%spmd
        import math
        class Model:
            def score(self): return math.floor(self.weights.sum()) + offset
        def twice(x): return 2 * x
        model, point = Model(), Point(spmd.rank)
        model.weights = weights = np.ones(50_000) * spmd.rank
        if spmd.rank == 1: only = "one"
    """.replace("\n        ", "\n")
    )
    assert "A, formula, model, only, point, weights." in kernel.run("%pool save state").text
    kernel.restart()
    kernel.run("%load_ext pool\n%pool open local 4\nclass Point: pass\noffset, weights = 7, 'mine'")
    assert "weights (as weights_1)" in kernel.run("%pool restore state").text
    kernel.run(
        "%%spmd 3\nweights_1 += 1\n"
        "out = twice(model.score()), isinstance(model, Model), isinstance(point, Point), point.x"
    )
    expected = [(2 * (50_000 * (rank + 1) + 7), True, True, rank) for rank in range(3)]
    assert kernel.value("out.gather()") == expected
    assert kernel.value("weights, only[1], only.exists(0)") == ("mine", "one", False)
    assert kernel.value("(A + formula).compute().tolist(), A.chunks") == (
        (2 * np.arange(14).reshape(2, 7) + 0.5).tolist(),
        ((2,), (2, 2, 2, 1)),
    )


def test_arrays_restore_onto_fewer_workers_and_composites_do_not(no_pool, tmp_path):
    data = np.arange(30.0).reshape(10, 3)
    with pool.open("local", 3) as p:
        arrays = {"A": p.distribute(data, device="cpu"), "few": p.distribute([7], device="cpu")}
        p.save(tmp_path / "arrays", arrays)
        p.save(tmp_path / "both", arrays | {"x": p.spmd(int)})
    with pool.open("local", 2) as p:
        back = p.restore(tmp_path / "arrays")
        assert np.array_equal(back["A"].compute(), data) and back["few"].compute().tolist() == [7]
        with pytest.raises(pool.ConfigError, match=r"`x`.* needs 3 workers"):
            p.restore(tmp_path / "both")


def test_a_value_that_cannot_be_saved_is_named_and_nothing_is_replaced(cells, tmp_path):
    p, x = cells.pool, cells.pool.spmd(lambda: pool.spmd.rank)
    p.save(tmp_path, {"x": x})
    before = sorted(tmp_path.rglob("*"))
    lock = p.spmd(lambda: threading.Lock() if pool.spmd.rank == 2 else None)
    with pytest.raises(pool.TransferError, match="`lock` cannot be saved"):
        p.save(tmp_path, {"x": x, "lock": lock})
    with pytest.raises(pool.ConfigError, match="`plain` is not a Composite"):
        p.save(tmp_path, {"plain": 1})
    assert sorted(tmp_path.rglob("*")) == before
    assert p.restore(tmp_path)["x"] == [0, 1, 2, 3]


def edit_manifest(folder, **changes):
    file = folder / "checkpoint.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def flip_a_byte(folder):
    data = bytearray((file := next(folder.glob("*/rank-2"))).read_bytes())
    data[-20] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (flip_a_byte, "rank-2 is damaged"),
        (lambda f: next(f.glob("*/rank-1")).write_bytes(b"[9]\n"), "rank-1 is damaged"),
        (lambda f: next(f.glob("*/rank-3")).unlink(), "rank-3 is damaged or cannot be read"),
        (lambda f: (f / "checkpoint.json").write_text("[1]"), "is not jupyter-pool's"),
        (lambda f: edit_manifest(f, format=2), "has format 2.*Upgrade"),
        (lambda f: edit_manifest(f, kind="loop"), "a loop's --checkpoint, not of %pool save"),
        (lambda f: edit_manifest(f, has_code=True, python="2.7"), r"Python 2\.7"),
        (shutil.rmtree, "no checkpoint in"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(cells, tmp_path, spoil, said):
    cells.pool.save(folder := tmp_path / "state", {"x": cells.pool.spmd(lambda: "some text")})
    spoil(folder)
    with pytest.raises(pool.ConfigError, match=said):
        cells.pool.restore(folder)


def test_a_folder_that_ends_with_the_pool_is_refused(p):
    own = p.spmd(lambda: pool._checkpoints.folder.temporary_folder)[0]
    with pytest.raises(pool.ConfigError, match="is deleted when the pool ends"):
        p.save(f"{own}/state", {"x": p.spmd(int)})


def test_format_1_still_opens(no_pool):
    with pool.open("local", 2) as p:
        cells = Cells(p)
        cells("pass")
        cells.namespace |= p.restore(SAMPLE / "data")
        assert cells["A"].compute().tolist() == [[0, 1], [2, 3], [4, 5]]
        assert cells.values("state['u'] is u, u.tolist()") == [(True, [0, 0]), (True, [1, 1])]
        cells["folder"] = SAMPLE / "block"
        assert cells.values("spmd.restore(folder)") == [{"step": 5, "rank": r} for r in (0, 1)]
        if sys.version_info[:2] == (3, 11):
            cells.namespace |= p.restore(SAMPLE / "code")
            assert cells.values("twice(model.score())") == [10, 12]
