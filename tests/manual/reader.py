"""Follows a page as its reader would: each example in order, in a real kernel or shell."""

import re
import socket
import subprocess

from tests.support import Kernel

_OPENS = re.compile(r"%pool (open|attach)|pool\.(open|attach)\(")
_START = "%reset -f\nimport numpy as np\nimport pool\nfrom pool import spmd\n%cd -q {}"


def _without_what_varies(text):
    """That is the numbers of cells, jobs and pools, this host's name, and so a column's width."""
    host = socket.gethostname()
    for name in (host, host.partition(".")[0]):
        text = re.sub(rf"\b{re.escape(name)}\b", "mybox", text)
    text = re.sub(r"\bpool-[0-9a-f]{6}\b", "pool", text)
    text = text.replace(" on cpu", "")  # NumPy 1 names no device
    return re.sub(r"\b(cell|job|node) ?\d+|(--)-+", r"\1\2", text)


def agrees(promised, shown):
    """Whether `shown` goes on as promised from the start of a line. `...` is any text."""
    parts = _without_what_varies(promised).split("...")
    pattern = ".*".join(r"\s+".join(map(re.escape, part.split())) for part in parts)
    return bool(re.search(rf"(?ms)^\s*{pattern}", _without_what_varies(shown)))


class Reader:
    def __init__(self, kernel: Kernel):
        self._kernel = kernel
        self._has_own_pool = False
        kernel.run("%load_ext pool")

    def begin(self, folder):
        """A new page has no variables but `np`, `pool`, `spmd` and `p`."""
        self._folder = folder
        self._kernel.run(_START.format(folder))
        if self._has_own_pool:
            self.close()

    def close(self):
        self._kernel.run("%pool close")
        self._has_own_pool = False

    def follow(self, example, *, compare_output=True):
        """What the example showed, once that has been checked."""
        shown = getattr(self, f"_{example.language}")(example)
        lines = [line.strip() for line in shown.splitlines()]
        for promised in example.promised_lines:
            assert promised in lines, f"{example}\nshowed:\n{shown}"
        if example.output and compare_output:
            assert agrees(example.output, shown), f"{example}\nshowed:\n{shown}"
        return shown

    def _python(self, example):
        if _OPENS.search(example.source):
            self.close()
            self._has_own_pool = True
        else:
            self._kernel.run("p = pool.current() or pool.open('local', 4)")
        reply = self._kernel.attempt(example.source)
        expected = re.match(r"(\w+Error): ", example.output)
        assert reply.error == (expected and expected[1]), f"{example}\n{reply.traceback}"
        return reply.traceback or reply.text

    def _sh(self, example):
        command = ["sh", "-ec", example.source]
        ran = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, timeout=120)
        assert ran.returncode == 0, f"{example}\n{ran.stdout}{ran.stderr}"
        return ran.stdout

    def _toml(self, example):
        (self._folder / "pool.toml").write_text(example.source)
        return ""
