"""Try a target in a child process, which can hang, crash or prompt without harm to this one."""

import contextlib
import dataclasses
import json
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from typing import IO, Any, Self

from pool._common.processes import end_child, start_child
from pool._doctor.environment.collect import child, elf, pe
from pool._doctor.environment.collect.describe import folders, glibc, loader_path
from pool._doctor.environment.collect.redaction import redact
from pool._doctor.environment.collect.targets import find_program
from pool._doctor.environment.facts import Target, Trial, Unmet
from pool._node.deaths import read_stack

# A child that imported MPI with these would pose as its parent's rank.
_RANK_VARIABLES = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "OMPI_MCA_ess", "OMPI_MCA_orte_")
_KEPT_BYTES = 1 << 16
_EXCERPT = 2000
_STACK_DUMP = re.compile(r"Fatal Python error: |Windows fatal exception: |Timeout \(\d+:\d\d:")
_FIELDS = {field.name for field in dataclasses.fields(Trial)}


def try_target(target: Target, seconds: float) -> Trial:
    with Attempt(target, seconds) as attempt:
        return attempt.finish()


def find_libraries(names: Iterable[str], hints: Iterable[str]) -> dict[str, str]:
    """For each library that this host has in a likely place, that folder."""
    usual = [os.path.join(sys.prefix, "lib"), os.path.join(sys.prefix, "Library", "bin")]
    path = os.environ.get("PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH")
    places = [*folders(path), *hints, *usual]
    return {
        name: folder
        for name in names
        for folder in reversed(places)
        if os.path.isfile(os.path.join(folder, os.path.basename(name)))
    }


class Attempt:
    """Starts on entry, so that the notebook's can run beside the workers'. Nothing outlives it."""

    def __init__(self, target: Target, seconds: float) -> None:
        self._target = target
        self._seconds = seconds
        self._facts: dict[str, Any] = {}
        self._output = b""
        self._process: subprocess.Popen[bytes] | None = None
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(_RANK_VARIABLES)}
        if target.kind != "program":  # an import here would go by the path that this began with
            self._env.pop("LD_LIBRARY_PATH", None)
            if (path := loader_path()) is not None:
                self._env["LD_LIBRARY_PATH"] = path

    def __enter__(self) -> Self:
        target = self._target
        name = target.name
        if target.kind != "module" and (file := _find_file(target)):
            name = self._facts["file"] = file
        order = {
            "kind": target.kind,
            "name": name,
            # With no arguments, a program might begin its real work.
            "arguments": target.arguments or ["--version"],
            "path": [os.fspath(entry) for entry in sys.path],
            "seconds": self._seconds,
        }
        self._deadline = time.monotonic() + self._seconds
        try:
            command = [sys.executable, "-Pu", child.__file__, json.dumps(order)]
            self._process = start_child(command, env=self._env)
        except OSError as error:
            self._facts |= {"outcome": "untried", "message": str(error)}
            return self
        self._readers = [
            threading.Thread(target=self._read_facts, args=[self._process.stdout], daemon=True),
            threading.Thread(target=self._read_output, args=[self._process.stderr], daemon=True),
        ]
        for reader in self._readers:
            reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        end_child(process)
        for reader in self._readers:
            reader.join(1)

    def _read_facts(self, stream: IO[bytes]) -> None:
        with stream:
            for line in stream:
                with contextlib.suppress(ValueError, AttributeError):  # cut short by a crash
                    for name, value in json.loads(line).items():
                        earlier = self._facts.get(name, [])
                        self._facts[name] = earlier + value if isinstance(value, list) else value

    def _read_output(self, stream: IO[bytes]) -> None:
        with stream:
            while chunk := os.read(stream.fileno(), _KEPT_BYTES):
                self._output = (self._output + chunk)[-_KEPT_BYTES:]

    def finish(self) -> Trial:
        ending = self._await_end()
        self.__exit__()
        facts = {"status": ending, **self._facts}
        if "outcome" not in facts:
            facts["outcome"] = _outcome(facts["status"], reported="status" in self._facts)
        if facts["outcome"] in ("works", "raised"):
            facts["status"] = None
        output = self._output.decode(errors="replace").replace("\r\n", "\n")
        if self._target.kind != "program":
            output, *dump = _STACK_DUMP.split(output, maxsplit=1)
            if dump and facts["outcome"] in ("hung", "crashed"):
                facts["place"] = child.own_place(frame[:2] for frame in read_stack(dump[0]))
        trial = Trial(**{name: value for name, value in facts.items() if name in _FIELDS})
        libraries = tuple(trial.libraries)
        if self._target.kind == "program":
            libraries = elf.linked_libraries(trial.file, self._env) if glibc() else ()
        return dataclasses.replace(
            trial,
            python=sys.executable,
            windows=sys.platform == "win32",
            glibc=glibc(),
            seconds=self._seconds,
            unmet=Unmet() if trial.outcome == "works" else self._unmet(trial, output),
            message=redact(trial.message, os.environ).strip()[:_EXCERPT],
            output=redact(output, os.environ)[-_EXCERPT:],
            libraries=libraries,
            library_path=folders(self._env.get("LD_LIBRARY_PATH")),
            late_library_path=self._env.get("LD_LIBRARY_PATH") != os.environ.get("LD_LIBRARY_PATH"),
        )

    def _await_end(self) -> int | None:
        """The child's exit status, or None if it is still running at the deadline."""
        while self._process is not None:
            # In short steps, because Windows cannot interrupt a wait.
            with contextlib.suppress(subprocess.TimeoutExpired):
                return self._process.wait(0.1)
            if time.monotonic() > self._deadline:
                break
        return None

    def _unmet(self, trial: Trial, output: str) -> Unmet:
        is_program = self._target.kind == "program"
        file = trial.file if is_program else trial.loading
        if sys.platform != "win32":
            words = trial.message if trial.outcome == "raised" else output
            if tried := elf.alternatives(words, self._facts.get("opened", ())):
                return tried
            unmet = elf.unmet(words, file, () if is_program else trial.libraries, self._env)
            interpreter = elf.interpreter_of(file) if is_program else ""
            if interpreter and not find_program(interpreter):
                return dataclasses.replace(unmet, interpreter=interpreter)
            return unmet
        if is_program:
            if trial.outcome != "raised" and (trial.status or 0) <= 255:  # it did start
                return Unmet()
            return pe.unmet(file, [os.getcwd(), *folders(os.environ.get("PATH"))])
        if trial.winerror is None:
            return Unmet()
        # Python does not search PATH for what a module needs.
        added = [sys.base_prefix, *self._facts.get("dll_folders", ())]
        return pe.unmet(file, added, self._facts.get("opened", ()))


def _find_file(target: Target) -> str | None:
    if target.kind == "program":
        return find_program(target.name)
    path = os.path.expanduser(target.name)
    return os.path.abspath(path) if os.path.isfile(path) else None


def _outcome(status: int | None, *, reported: bool) -> str:
    """`reported` is whether the status is a program's. Otherwise the child itself ended early."""
    if status is None:
        return "hung"
    if status < 0 or status >= 0xC0000000:
        return "crashed"
    return "works" if reported and status == 0 else "exited"
