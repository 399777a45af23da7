"""The login node of tests/testbed/with-laptop.sh, as the soak sees it from the laptop."""

import contextlib
import os
import shlex
import shutil
import sys
import threading
from pathlib import Path

import psutil

from tests.laptop.conftest import Wire
from tests.support import is_running


class Login:
    def __init__(self):
        self._proc = f"/proc/{os.environ['TESTBED_LOGIN_PID']}"
        self._wire = Wire()
        self._mending = None
        self._residents = self._processes()
        # A far head and supervisor relay large values, and glibc would keep megabytes of free room.
        self.python = Path(os.environ["TESTBED_LAPTOP"], "soak-python")
        python = shlex.quote(sys.executable)
        self.python.write_text(f'#!/bin/sh\nMALLOC_TRIM_THRESHOLD_=131072 exec {python} "$@"\n')
        self.python.chmod(0o755)

    def cut(self, seconds):
        self._wire.cut()
        self._mending = threading.Timer(seconds, self._wire.mend)
        self._mending.start()

    def await_mending(self):
        self._mending.join()

    def strays(self):
        """What has started there, and still runs. A far head is no child of the kernel."""
        return set(filter(is_running, self._processes() - self._residents))

    def copy_logs(self, folder):
        home = Path(f"{self._proc}/root{os.environ['TESTBED_LAPTOP']}/far")
        for log in home.rglob("*.log"):
            copy = Path(folder, "far", log.relative_to(home))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(log, copy)

    def _processes(self):
        network, found = os.readlink(f"{self._proc}/ns/net"), set()
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    found.add(process)
        return found
