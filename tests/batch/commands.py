"""Running the `pool` command as its users do."""

import contextlib
import json
import re
import subprocess
import sys

import nbformat

from pool._common.ranks import parse_ranks
from tests.notebooks import write_notebook
from tests.support import until

COMMAND = [sys.executable, "-m", "pool"]
PATIENCE = 90

# Prints, then stays in its cell until the file `go` exists.
GATED = """%%spmd
import os, time
print("before the gate, worker", spmd.rank)
while not os.path.exists("go"): time.sleep(0.02)
print("after the gate", end="")"""


def parameterised(path, defaults, *sources):
    notebook = nbformat.read(write_notebook(path, defaults, *sources), 4)
    notebook.cells[0].metadata.tags = ["parameters"]
    nbformat.write(notebook, path)
    return path


def pool_command(*words):
    """In a process of its own, which has exited when this returns."""
    return subprocess.run([*COMMAND, *words], capture_output=True, text=True, timeout=PATIENCE)


@contextlib.contextmanager
def started(log, *words):
    """Yields the process, and a function that waits for a text in what it has printed."""
    with (
        log.open("w") as file,
        subprocess.Popen([*COMMAND, *words], stdout=file, stderr=file) as process,
    ):

        def shows(text):
            until(lambda: process.poll() is not None or text in log.read_text(), text, PATIENCE)
            assert text in log.read_text()

        try:
            yield process, shows
        finally:
            process.kill()


def jobs(cli, *names):
    return json.loads(cli("jobs", "--json", *names).out)["runs"]


def outputs(path):
    """All that a saved notebook shows."""
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    found = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "\n".join(
        o.get("text") or o.get("evalue") or o.get("data", {}).get("text/plain", "") for o in found
    )


def by_worker(console):
    """(rank, line) pairs, however the lines were merged."""
    labelled = re.findall(r"(?m)^\[([\d,-]+)\] (.*)$", console)
    return sorted((rank, line) for ranks, line in labelled for rank in parse_ranks(ranks, 99))
