"""A user's script, which test_paths.py runs from awkward places: `PROFILE [NODES]`."""

import os
import sys
import tempfile

import numpy as np

import pool

sys.path.insert(0, os.getcwd())
with open("local_module.py", "w") as file:
    file.write("def answer(): return 42\n")


def places(big):
    import local_module

    print("é from a worker")
    total = pool.spmd.plus(big)[-1]
    return os.getcwd(), sys.executable, tempfile.gettempdir(), local_module.answer(), total


profile, *nodes = sys.argv[1:]
with pool.open(profile, 2, **({"nodes": nodes[0]} if nodes else {})) as p:
    here = (os.getcwd(), sys.executable, os.environ["TMPDIR"], 42, 2.0)
    assert p.spmd(places, np.ones(200_000)).gather() == [here, here]
    assert p.map(abs, [-1, -2]) == [1, 2]
    assert p.distribute(np.arange(100_000), device="cpu").max().compute() == 99_999
    assert p.doctor("env", "local_module").ok
    assert "é from a worker" in p.logs()
    assert p.name in str(pool.pools())
print("all is well")
