"""Putting a stand-in's commands on the PATH."""

import os
import shlex
import sys
from pathlib import Path

from tests.stand_ins.machine import Machine


def install(flavour, folder, monkeypatch, **settings):
    """`flavour` is the module pbs or lsf."""
    (folder / "bin").mkdir()
    code = (
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r}); "
        f"import {flavour.__name__} as flavour; from {__name__} import main; main(flavour)"
    )
    for name in flavour.COMMANDS:
        line = shlex.join([sys.executable, "-I", "-S", "-c", code, str(folder), name])
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    machine = Machine(folder)
    machine.create(**settings)
    return machine


def main(flavour):
    folder, name, *words = sys.argv[1:]
    with Machine(folder).state() as state:
        if state["down"] and words not in (["--version"], ["-V"]):
            sys.exit(flavour.DOWN.format(name))
        afterwards = flavour.COMMANDS[name](state, words)
    if afterwards:
        afterwards()


def parse(words, valued="", switches=""):
    """Each flag's values, and the operands. Anything unknown is an error."""
    flags, words = {}, list(words)
    while words and words[0].startswith("-"):
        flag = words.pop(0)
        if flag in switches.split():
            flags[flag] = [""]
        elif flag in valued.split() and words:
            flags.setdefault(flag, []).append(words.pop(0))
        else:
            sys.exit(f"{flag}: Illegal option.\nusage: see the manual")
    return flags, words
