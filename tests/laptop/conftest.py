"""These tests run on the laptop of tests/testbed/with-laptop.sh: `make test-laptop`."""

import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support import until

CUT_SECONDS = float(os.environ.get("TESTBED_CUT_SECONDS", 2))
VIA = {"via": "login", "python": sys.executable}


def on_login(*command):
    """Run a command on the login node, whatever the state of the link."""
    enter = ["nsenter", "--target", os.environ["TESTBED_LOGIN_PID"], "--net", "--mount"]
    with_its_variables = ["bash", f"{os.environ['TESTBED_LAPTOP']}/shell"]
    env = {"SSH_ORIGINAL_COMMAND": shlex.join(command), "PATH": os.environ["PATH"]}
    said = subprocess.check_output([*enter, *with_its_variables], env=env, text=True, timeout=30)
    return said.partition("full: ")[2].strip()


class Wire:
    def __init__(self):
        self._cut = Path(os.environ["TESTBED_LAPTOP"], "cut")
        self._trigger = self._cut.with_name("cut-after")
        self.was_cut = False

    def cut(self):
        self._cut.touch()

    def mend(self):
        for file in (self._trigger, self._cut):
            file.unlink(missing_ok=True)

    def cut_for_a_while(self, when=lambda: True, after_bytes=None):
        def run():
            until(when, "the moment to cut", 60)
            if after_bytes is not None:
                self._trigger.write_text(str(after_bytes))
                until(self._cut.exists, "that many bytes", 60)
            self.cut()
            self.was_cut = True
            threading.Timer(CUT_SECONDS, self.mend).start()

        threading.Thread(target=run, daemon=True).start()


@pytest.fixture
def wire():
    yield (wire := Wire())
    wire.mend()


@pytest.fixture
def far(shared_pool):
    """Four workers on two of Slurm's nodes."""
    return shared_pool(4, scheduler="slurm", nodes=2, **VIA)
