"""Run probes in fresh child processes, so that a broken driver can hurt nothing else.

A child reports each fact as soon as it has it, so its last step is known even after a crash. An
answer is those facts merged into one dict, plus:

    trouble   how the probe broke, as a phrase: "crashed with SIGSEGV in cuInit"
    hung      whether that was by missing its deadline
    junk      what a library printed among the facts
    stderr    the end of its error output, if it broke
"""

import contextlib
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from pool._common.errors import PoolWarning
from pool._common.processes import end_child, start_child
from pool._gpu.probes import MARKER

TIMEOUT_VARIABLE = "POOL_PROBE_TIMEOUT"
# The probes load as a package of their own, because importing `pool` would slow every child.
_BOOTSTRAP = "import sys; sys.path.insert(0, sys.argv[1]); import probes; probes.main()"
_LONGEST_LINE = 1 << 16
_EXCERPT = 200

Answer = dict[str, Any]


@dataclass(frozen=True)
class ProbeRequest:
    probe: str  # a module of `probes`
    arguments: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str | None] = field(default_factory=dict)  # None removes a variable
    site: bool = False  # whether it imports packages that rely on Python's usual start-up


def patience(default: float) -> float:
    """How many seconds a probe may take: the default, unless the user has set another limit."""
    text = os.environ.get(TIMEOUT_VARIABLE)
    if not text:
        return default
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 3600:
            return float(text)
    message = f"{TIMEOUT_VARIABLE}={text!r} is ignored. Set it to a number of seconds, up to 3600."
    warnings.warn(message, PoolWarning, stacklevel=2)
    return default


def run_probe(request: ProbeRequest, seconds: float) -> Answer:
    return run_probes({"only": request}, seconds)["only"]


def run_probes(requests: Mapping[str, ProbeRequest], seconds: float) -> dict[str, Answer]:
    """Run all the probes at once. They share one deadline, and none outlives this call."""
    deadline = time.monotonic() + seconds
    answers: dict[str, Answer] = {}
    children: dict[str, _Child] = {}
    try:
        for name, request in requests.items():
            try:
                children[name] = _Child(request, seconds)
            except (OSError, RuntimeError) as error:  # out of processes, threads or memory
                answers[name] = {"trouble": f"could not be probed ({error})"}
        return answers | {name: child.answer(deadline) for name, child in children.items()}
    finally:
        last_moment = time.monotonic() + 0.5
        for child in children.values():
            end_child(child.process, max(last_moment - time.monotonic(), 0))


class _Child:
    def __init__(self, request: ProbeRequest, seconds: float) -> None:
        self._seconds = seconds
        self._facts: Answer = {}
        self._junk = self._stderr = b""
        order = {
            "probe": request.probe,
            "arguments": request.arguments,
            "path": [os.fspath(entry) for entry in sys.path if entry],
            "lifetime": math.ceil(seconds) + 2,
        }
        flags = ["-P"] if request.site else ["-P", "-S"]
        env = {**os.environ, **request.env}
        self.process = start_child(
            [sys.executable, *flags, "-c", _BOOTSTRAP, Path(__file__).parent, json.dumps(order)],
            env={name: value for name, value in env.items() if value is not None},
            start_new_session=False,  # so that it ends with the pool
        )
        self._readers = [
            threading.Thread(target=self._read_facts, args=[self.process.stdout], daemon=True),
            threading.Thread(target=self._read_errors, args=[self.process.stderr], daemon=True),
        ]
        for reader in self._readers:
            reader.start()

    def _read_facts(self, stream: IO[bytes]) -> None:
        with stream:
            while "done" not in self._facts and (line := stream.readline(_LONGEST_LINE)):
                if not self._merge(line):
                    self._junk = (self._junk + b" " + line.strip()).strip()[:_EXCERPT]

    def _merge(self, line: bytes) -> bool:
        if not line.startswith(MARKER):
            return False
        try:
            record = json.loads(line.removeprefix(MARKER))
        except ValueError:
            return False
        for name, value in record.items():
            earlier = self._facts.get(name, [])
            self._facts[name] = earlier + value if isinstance(value, list) else value
        return True

    def _read_errors(self, stream: IO[bytes]) -> None:
        with stream:
            while line := stream.readline(_LONGEST_LINE):
                self._stderr = (self._stderr + line)[-_EXCERPT:]

    def answer(self, deadline: float) -> Answer:
        self._readers[0].join(max(deadline - time.monotonic(), 0))
        facts = dict(self._facts)
        step = facts.pop("step", None)
        if self._junk:
            facts["junk"] = _printable(self._junk)
        if not facts.pop("done", False):
            facts |= self._ending(deadline)
        if facts.get("trouble"):
            facts["trouble"] += f" in {step}" if step else ""
            facts["stderr"] = _printable(self._stderr)
        return facts

    def _ending(self, deadline: float) -> Answer:
        try:
            status = self.process.wait(max(deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            return {"trouble": f"hung for {self._seconds:g} s", "hung": True}
        self._readers[1].join(0.2)
        if -status in set(signal.Signals):
            return {"trouble": f"crashed with {signal.Signals(-status).name}"}
        if status > 255:  # a Windows exception code
            return {"trouble": f"crashed with 0x{status:08X}"}
        return {"trouble": f"exited with status {status}"}


def _printable(output: bytes) -> str:
    text = " ".join(output.decode(errors="replace").split())
    return "".join(character if character.isprintable() else "?" for character in text)
