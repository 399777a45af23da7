"""Tab completion for the magics' lines and for `spmd.`.

It reads the magics' own parsers and files on this machine. It asks no scheduler, and reads no
attribute of `spmd`, some of which would look for GPUs. `worker_names` has what workers are asked.
"""

import argparse
import contextlib
import dataclasses
import glob
import inspect
import os
import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

import psutil
from IPython.core.completer import (
    CompletionContext,
    SimpleCompletion,
    SimpleMatcherResult,
    context_matcher,
)
from IPython.core.interactiveshell import InteractiveShell

import pool
from magics.cells import parfor_parser, spmd_parser
from magics.parsing import Parser, split
from magics.verbs import VERBS, verb_parser
from magics.worker_names import complete_on_workers
from pool._config import list_profiles
from pool._config.schedulers import scheduler_names
from pool._config.values import LEVELS, SESSIONS

_MOST_PATHS = 200
_CELL_PARSERS = {"%%spmd": spmd_parser, "%%parfor": parfor_parser}
_MAGIC = re.compile(r"\s*(?:[\w, ]+=\s*)?(%pool|%%spmd|%%parfor)\s(.*)")
_ATTRIBUTE = re.compile(r"(?<![\w.%])spmd\.(?:(\w+)\.)?(\w*)$")


def enable_completion(shell: InteractiveShell) -> None:
    # Above IPython's own, which are then not even run.
    @context_matcher(identifier="pool", priority=10)
    def matcher(context: CompletionContext) -> SimpleMatcherResult:
        typed = ""
        offers: list[SimpleCompletion] = []
        before = context.text_until_cursor
        if magic := _MAGIC.fullmatch(before):
            # With a broken pool.toml or an open quote, running the line will say what is wrong.
            with contextlib.suppress(pool.PoolError, OSError):
                typed, offers = _complete_line(*magic.groups())
        elif (attribute := _ATTRIBUTE.search(before)) and _means_ours(shell, context.full_text):
            typed, members = attribute[2], members_of_spmd(attribute[1])
            offers = [SimpleCompletion(n, type=t) for n, t in members if n.startswith(typed)]
        elif found := complete_on_workers(shell, context.full_text, before):
            return found
        return {"completions": offers, "matched_fragment": typed, "suppress": True, "ordered": True}

    assert shell.Completer is not None
    matchers: list[Any] = shell.Completer.custom_matchers
    # After %reload_ext there is still only one.
    matchers[:] = [*(m for m in matchers if getattr(m, "__module__", "") != __name__), matcher]


def _means_ours(shell: InteractiveShell, cell: str) -> bool:
    return cell.lstrip().startswith("%%spmd") or shell.user_ns.get("spmd") is pool.spmd


def _complete_line(magic: str, line: str) -> tuple[str, list[SimpleCompletion]]:
    """The part of a word that is typed, and what can replace it."""
    done, _, typed = line.rpartition(" ")
    words = split(done)
    if typed.startswith("--") and "=" in typed:
        flag, _, typed = typed.partition("=")
        words.append(flag)
    texts: Iterable[str]
    if magic in _CELL_PARSERS:
        texts = _next_words(_CELL_PARSERS[magic](), words, typed)
    elif words in ([], ["help"]):
        texts = [*VERBS, *["help"] * (not words)]
    else:
        texts = _next_words(verb_parser(words[0]), words[1:], typed)
    fitting = [text for text in texts if text.lower().startswith(typed.lower())]
    # With no offer at all, IPython would list Python's names.
    return typed, [
        SimpleCompletion(text, type="param" if text.startswith("-") else "keyword")
        for text in fitting or [typed]
    ]


def _next_words(parser: Parser, words: list[str], typed: str) -> list[str]:
    flags = {flag: action for action in parser.arguments for flag in action.option_strings}
    awaited: argparse.Action | None = None
    given = []
    for word in words:
        if awaited is None and not word.startswith("-"):
            given.append(word)
        awaited = flags[word] if word in flags and flags[word].nargs != 0 else None
    if awaited is not None:
        return choices_for(awaited.dest, typed)
    places = [action.dest for action in parser.arguments if not action.option_strings]
    is_place = len(given) < len(places) and not typed.startswith("-")
    values = choices_for(places[len(given)], typed) if is_place else []
    return values or [flag for flag in flags if flag.startswith("--")]


def _profiles() -> list[str]:
    """List the profiles' names, the user's own first."""
    return sorted((profile.name for profile in list_profiles()), key=scheduler_names().__contains__)


def _kept_pools() -> list[str]:
    from pool._state.pools import all_records

    return [record.name for record in all_records() if record.keep and record.is_open]


def _ranks() -> list[str]:
    found = pool.current()
    return [str(rank) for rank in range(found.size if found else 0)]


# The values to offer, by an argument's destination. Where any number would do, a few show its form.
_CHOICES: dict[str, Callable[[], Iterable[str]]] = {
    **dict.fromkeys(["words", "profile"], _profiles),
    **dict.fromkeys(["priority", "level"], lambda: LEVELS),
    **dict.fromkeys(["rank", "ranks"], _ranks),
    **dict.fromkeys(["time", "timeout"], lambda: ["10m", "30m", "1h", "8h"]),
    "idle_timeout": lambda: ["30m", "2h", "never"],
    "memory_per_worker": lambda: ["500M", "2G", "8G"],
    "largest": lambda: ["64KiB", "4MiB", "64MiB"],
    "topic": lambda: ["gpu", "env", "network"],
    "scheduler": scheduler_names,
    "session": lambda: SESSIONS,
    "interface": psutil.net_if_addrs,
    "kept": _kept_pools,
}
_PATHS = ("files", "python", "ca_file")


def choices_for(destination: str, typed: str) -> list[str]:
    """List the values to offer for an argument, of which `typed` is the start."""
    if destination in _PATHS:
        return _paths(typed)
    return [shlex.quote(choice) for choice in _CHOICES.get(destination, list)()]


def _paths(typed: str) -> list[str]:
    folder = typed[: typed.rfind("/") + 1]
    paths = sorted(glob.glob(f"{glob.escape(os.path.expanduser(typed))}*"))[:_MOST_PATHS]
    return [folder + shlex.quote(os.path.basename(p)) + "/" * os.path.isdir(p) for p in paths]


def members_of_spmd(part: str | None) -> list[tuple[str, str]]:
    """The names and kinds in `spmd`, or in `spmd.<part>`."""
    import numpy as np

    if part == "gpu":
        return [(field.name, "property") for field in dataclasses.fields(pool.Gpu)]
    # CuPy has NumPy's names.
    owners = {None: type(pool.spmd), "rng": np.random.Generator, "xp": np}
    members = sorted(vars(owners[part]).items()) if part in owners else []
    return [
        (
            name,
            "module" if inspect.ismodule(value) else "function" if callable(value) else "property",
        )
        for name, value in members
        if not name.startswith("_")
    ]
