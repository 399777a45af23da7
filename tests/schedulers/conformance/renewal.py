"""A check for the schedulers that count a time limit in seconds."""

import os
from contextlib import chdir
from pathlib import Path

from pool._state.runs import find_runs
from tests.batch.commands import PATIENCE, outputs, pool_command
from tests.notebooks import write_notebook
from tests.support import until

_FIRST_TIME_SLOW = """import os, time
if not os.path.exists("begun"):
    open("begun", "w").close()
    time.sleep(600)
print("resumed")"""


def a_notebook_goes_on_after_its_time_limit(profile, folder=os.curdir, limit="15s"):
    with chdir(folder):
        write_notebook(Path("in.ipynb"), _FIRST_TIME_SLOW)
        flags = ("--profile", profile, "--time", limit, "--renew", "2")
        submitted = pool_command("submit", "in.ipynb", "out.ipynb", *flags)
        assert submitted.returncode == 0, submitted.stderr
        (run,) = find_runs([submitted.stdout.strip()])
        try:
            until(run.ending, "the run to end with nobody asking about it", PATIENCE)
        finally:
            pool_command("cancel", run.name)
        assert run.ending().state == "finished"
        assert outputs("out.ipynb") == "resumed\n"
