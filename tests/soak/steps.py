"""The soak's work. A step is a few notebook cells, and what a serial program says they print."""

import hashlib
import itertools
import re
from typing import NamedTuple

import numpy as np

# Fuller tracebacks would have IPython keep the syntax tree of every file that they pass through.
PRELUDE = """
%load_ext pool
%xmode Plain
import concurrent.futures, operator, os, time
import numpy as np

def mix(i, k):
    time.sleep(i % 3 / 1000)
    return (i * i + k) % 1009
"""


class Step(NamedTuple):
    """It leans on no earlier step, so it can be run again after a fault."""

    cells: list[str]
    printed: str
    raises: str | None = None  # what its first cell raises
    undo: str | None = None  # to run after a fault


def _mixed(count, k):
    return [(i * i + k) % 1009 for i in range(count)]


def _drawn(seed, iteration):
    """Its first number from `spmd.rng`. Checkpoints that exist depend on this staying so."""
    entropy = hashlib.blake2b(f"{seed} own {iteration}".encode()).digest()
    return np.random.default_rng(int.from_bytes(entropy[32:])).random()


def _answer(*values):
    return " ".join(map(str, values)) + "\n"


def small(random, size):
    k = random.randrange(10**6)
    cells = [f"k = {k}", "%%spmd\nx = k * spmd.rank\nprint('k is', k)", "print(x.gather())"]
    return Step(cells, f"[0-{size - 1}] k is {k}\n" + _answer([k * r for r in range(size)]))


def some_ranks(random, size):
    k, count = random.randrange(10**6), random.randint(1, size)
    ranks = ",".join(map(str, sorted(random.sample(range(size), count))))
    cells = [f"%%spmd --ranks {ranks}\nx = spmd.gather(spmd.rank + {k})", "print(x.gather())"]
    return Step(cells, _answer([[k + r for r in range(count)]] * count))


def ring(random, size):
    k, turns, length = random.randrange(999), random.randint(1, 12), random.choice([1, 40_000])
    block = f"""%%spmd
part = np.full({length}, spmd.rank + {k})
for turn in range({turns}):
    part = spmd.send_receive(part + turn, (spmd.rank + 1) % spmd.size, (spmd.rank - 1) % spmd.size)
x = int(part.sum())"""
    sums = [((r - turns) % size + k + sum(range(turns))) * length for r in range(size)]
    return Step([block, "print(x.gather())"], _answer(sums))


def collectives(random, size):
    k, root, length = random.randrange(999), random.randrange(size), random.choice([3, 200_000])
    block = f"""%%spmd
total = spmd.plus(np.arange({length}) * spmd.rank + {k})
spmd.barrier()
told = spmd.broadcast(total + spmd.rank, root={root})
swapped = spmd.all_to_all([spmd.rank * {k} + r for r in range(spmd.size)])
x = int(told.sum()), swapped, spmd.reduce(operator.add, str(spmd.rank))"""
    told = int((sum(np.arange(length) * r + k for r in range(size)) + root).sum())
    digits = "".join(map(str, range(size)))
    entries = [(told, [s * k + r for s in range(size)], digits) for r in range(size)]
    return Step([block, "print(x.gather())"], _answer(entries))


def large(random, size):
    """The second block must get the notebook's change, and lose the workers' own writes."""
    k, length = random.randrange(999), random.randrange(50_000, 1_000_000)
    block = "%%spmd\nnp.add(big, spmd.rank, out=big)\npart = big[spmd.rank :: spmd.size].copy()"
    show = "print([int(own.sum()) for own in part])"
    big = np.arange(length) * k
    sums = [[int((big + more + r)[r::size].sum()) for r in range(size)] for more in (0, 7)]
    cells = [f"big = np.arange({length}) * {k}", block, show, "big += 7", block, show]
    return Step(cells, _answer(sums[0]) + _answer(sums[1]))


def composites(random, size):
    k, rank = random.randrange(999), random.randrange(size)
    cells = [
        f"%%spmd\nitems = [spmd.rank, {k}]",
        f"alias = items\nitems[{rank}] = [-1]",
        "%%spmd\nitems = items + [len(items)]",
        "print(alias.gather(), items.gather())",
    ]
    before = [[-1] if r == rank else [r, k] for r in range(size)]
    return Step(cells, _answer(before, [[*own, len(own)] for own in before]))


def classes(random, size):
    k = random.randrange(999)
    cells = [
        f"class Model:\n    def score(self, r): return r + {k}\nmodel = Model()",
        "%%spmd\ndef twice(r): return 2 * model.score(r)\nx, made = twice(spmd.rank), Model()",
        "print(x.gather(), isinstance(made[0], Model))",
    ]
    return Step(cells, _answer([2 * (r + k) for r in range(size)], True))


def error(random, size):
    rank = random.randrange(size)
    block = (
        f"%%spmd\nspmd.send(np.ones(50_000), {rank})\nassert spmd.rank != {rank}\nspmd.barrier()"
    )
    return Step([block], "", "SpmdError")


def deadlock(random, size):
    return Step(["%%spmd\nspmd.receive((spmd.rank + 1) % spmd.size)"], "", "DeadlockError")


def parfor(random, size):
    k, count = random.randrange(999), random.randint(1, 120)
    loop = f"""%%parfor --no-progress
for i in range({count}):
    out[i] = mix(i, int(big[i]))
    running += out[i] / 7
    order.append(i)"""
    start = f"out, running, order, big = [0] * {count}, 0.0, [], np.full(50_000, {k})"
    *_, running = itertools.accumulate(value / 7 for value in _mixed(count, k))
    printed = _answer(_mixed(count, k), running, list(range(count)))
    return Step([start, loop, "print(out, running, order)"], printed)


def futures(random, size):
    k, count = random.randrange(999), random.randint(1, 20)
    cells = [
        f"pending = [p.submit(mix, i, {k}) for i in range({count})]",
        "%%spmd\nx = spmd.plus(1)",
        f"squares = p.map(mix, range(30), [{k}] * 30, progress=False)",
        "print([f.result() for f in pending], x[0], squares)",
    ]
    return Step(cells, _answer(_mixed(count, k), size, _mixed(30, k)))


def dask(random, size):
    k, rows = random.randrange(999), random.randrange(size, 4000)
    cells = [
        f"spread = p.distribute(np.arange({rows} * 50).reshape(-1, 50) % 97 + {k}, 0, 'cpu')",
        "%%spmd\npart = spmd.local_part(spread) * 2",
        "print(int((spread.T @ part.to_dask()).sum().compute()))",
    ]
    whole = np.arange(rows * 50).reshape(-1, 50) % 97 + k
    return Step(cells, _answer(int((whole.T @ (whole * 2)).sum())))


def saved(random, size):
    """Each save replaces the last, or whatever a fault left of it."""
    k, rows = random.randrange(999), random.randrange(size, 4000)
    cells = [
        f"spread = p.distribute(np.arange({rows} * 9).reshape(-1, 9) + {k}, 0, 'cpu')",
        f"%%spmd\npart = np.arange({rows}) * spmd.rank + {k}",
        "%pool save variables part spread",
        "del part, spread\n%pool restore variables",
        "%%spmd\nx = int(part.sum())",
        "print(x.gather(), int((spread.compute() ** 2).sum()))",
    ]
    sums = [int((np.arange(rows) * r + k).sum()) for r in range(size)]
    squares = int(((np.arange(rows * 9) + k) ** 2).sum())
    return Step(cells, "Restored: spread, part.\n" + _answer(sums, squares))


def resumed_block(random, size):
    """Ranks that came back from different turns would give another sum."""
    k, turns = random.randrange(10**12), random.randint(1, 8)
    block = f"""%%spmd
done, x = spmd.restore("block-{k}") or (0, spmd.rank + {k})
for turn in range(done, {turns}):
    x = (3 * x + spmd.plus(x) + turn) % 1000003
    spmd.checkpoint("block-{k}", (turn + 1, x), every=0)"""
    values = [r + k for r in range(size)]
    for turn in range(turns):
        values = [(3 * own + sum(values) + turn) % 1000003 for own in values]
    return Step([block, "print(x.gather())"], _answer(values))


def resumed_loop(random, size):
    k, count = random.randrange(10**9), random.randint(1, 120)
    loop = f"""%%parfor --no-progress --checkpoint loop-{k} --seed {k}
for i in range({count}):
    out[i] = mix(i, {k}) + spmd.rng.random()
    running += out[i] / 7"""
    out = [value + _drawn(k, i) for i, value in enumerate(_mixed(count, k))]
    *_, running = itertools.accumulate(value / 7 for value in out)
    cells = [f"out, running = [0] * {count}, 0.0", loop, "print(out, running)"]
    return Step(cells, _answer(out, running))


def resize(random, size):
    k, grown = random.randrange(999), size + random.randint(1, 3)
    shrink = f"globals().pop('wide', None)\n%pool resize {size}\nprint(p.size)"
    cells = [
        f"%%spmd\nx = spmd.rank + {k}",
        f"%pool resize {grown}\nprint(p.size)",
        f"%%spmd\nwide = spmd.plus(spmd.rank) + mix(spmd.rank, {k})",
        f"print(x.gather(), wide.gather(), p.map(mix, range(60), [{k}] * 60, progress=False))",
        shrink,
        "%%spmd\nx += spmd.size",
        "print(x.gather())",
    ]
    own, wide = [r + k for r in range(size)], [sum(range(grown)) + m for m in _mixed(grown, k)]
    printed = _answer(grown) + _answer(own, wide, _mixed(60, k)) + _answer(size)
    return Step(cells, printed + _answer([value + size for value in own]), undo=shrink)


# With how often each comes.
STEPS = {
    small: 6,
    some_ranks: 3,
    ring: 5,
    collectives: 5,
    large: 3,
    composites: 3,
    classes: 2,
    error: 1,
    deadlock: 0.5,
    parfor: 4,
    futures: 4,
    dask: 1,
    saved: 0.7,
    resumed_block: 1.5,
    resumed_loop: 1.5,
    resize: 0.4,
}
# Dask takes seconds to start, so most of the short-lived pools leave these out.
WITH_DASK = (dask, saved)
# What they say depends on the folder, or on how far the last try had got.
NOTICES = re.compile(r"(?m)^(Saved in /|Resumed: |(\[0\] )?Resumed from the checkpoint ).*\n")
VARIABLES = "x part total told swapped big items alias model made out order pending spread"
