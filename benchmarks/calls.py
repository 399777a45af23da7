"""Calls, futures, opening and large arrays on 8 local workers, beside the best of three peers.

Monarch and Ray take part if they are installed: `pip install -e '.[peers]'`.
"""

import json
import statistics
import subprocess
import sys
from importlib.util import find_spec

from benchmarks.contenders import FUTURES
from benchmarks.measure import Comparison, report
from benchmarks.peers import ISOLATED, WORKERS

ROUNDS = 3
MODULES = {"Pool": "pool", "Monarch": "monarch", "Ray": "ray", "Dask": "distributed"}
GOALS = {
    "everywhere": ("a function on every worker", "at most", 1),
    "future": ("one future", "at most", 1),
    "futures": (f"{FUTURES:,} futures", "faster", 1.5),
    "open": ("open, with imports", "faster", 2),
    "memory": ("idle memory (PSS)", "at most", 0.5),
    "send": ("100 MB to every worker", "at most", 1),
}


def measure(name: str) -> dict[str, float]:
    command = [*ISOLATED, sys.executable, "-m", "benchmarks.contenders", name]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(next(line for line in printed.splitlines() if line.startswith('{"open"')))


def main() -> None:
    names = [name for name, module in MODULES.items() if find_spec(module)]
    rounds = [{name: measure(name) for name in names} for _ in range(ROUNDS)]
    figures = {
        name: {key: statistics.median(r[name][key] for r in rounds) for key in rounds[0][name]}
        for name in names
    }
    ours = figures.pop("Pool")
    comparisons = [
        Comparison(
            what, ours[key], name, theirs[key], goal, target, "MB" if key == "memory" else "s"
        )
        for key, (what, goal, target) in GOALS.items()
        for name, theirs in sorted(figures.items(), key=lambda pair: pair[1][key])
    ]
    reading = Comparison("reading 100 MB", ours["read"], "array.copy()", ours["copy"], "at most", 3)
    report(f"{WORKERS} local workers; median of {ROUNDS} rounds", [*comparisons, reading])
    if missing := MODULES.keys() - names:
        print(f"\nNot installed, and left out: {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()
