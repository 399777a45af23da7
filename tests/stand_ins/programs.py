"""Shell scripts in place of a scheduler's commands, for answers that no testbed gives."""

import shlex


class Programs:
    """A folder that is first on the PATH."""

    def __init__(self, folder, monkeypatch):
        self._folder = folder
        folder.mkdir()
        (folder / "calls").touch()
        monkeypatch.setenv("PATH", str(folder), prepend=":")

    def define(self, name, body):
        note = f'echo {name} "$@" >>{shlex.quote(str(self._folder / "calls"))}'
        (self._folder / name).write_text(f"#!/bin/sh\n{note}\n{body}\n")
        (self._folder / name).chmod(0o755)

    def answer(self, name, output="", errors="", code=0):
        out, err = shlex.quote(output), shlex.quote(errors)
        self.define(name, f"printf %s {out}; printf %s {err} >&2; exit {code}")

    def calls(self, name=""):
        """The command lines so far that begin with `name`."""
        lines = (self._folder / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(name)]
