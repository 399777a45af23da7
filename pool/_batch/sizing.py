"""The job that a submitted notebook needs, told from its open lines without running it."""

import argparse
import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

from nbformat import NotebookNode

from pool._api.run_overrides import overridden
from pool._batch.literals import DEFINITIONS, UNKNOWN, KnownValues
from pool._batch.notebooks import parse_cell
from pool._common.errors import ConfigError
from pool._config import Options, Size
from pool._config.flags import add_open_arguments, looks_like_size, split_words
from pool._config.values import as_list
from pool._schedulers.checks import name_flags

_COMPUTED = "\0"  # stands in a magic's line for a value that only running can tell
_NOT_OPTIONS = ("wait", "no_wait", "dry_run", "name", "keep")
# A job need not know these: they only matter to the workers, inside it.
_NOT_RESOURCES = (
    *("seed", "env", "idle_timeout", "require_gpus", "gpu_order", "files", "interface"),
    *("nccl", "grace", "patience"),
)


class OpenLine(NamedTuple):
    """A place where a notebook opens a pool.

    The profile, `workers` and every option are UNKNOWN where the notebook computes them.
    """

    text: str
    settings: dict[str, Any]


def job_options(
    notebook: NotebookNode, profile: str | None, flags: Mapping[str, Any]
) -> tuple[Options, list[str]]:
    """Give the options of the notebook's largest pool, and notes for the user.

    It has only one pool at a time.
    """
    lines = list(open_lines(notebook))
    if lines:
        return max((_options(line, profile, flags) for line in lines), key=_weight)
    options, notes = _options(OpenLine("", {}), profile, flags)
    if options.workers is None:
        notes.append("The notebook has no %pool open line, so the job is for one worker.")
        options = replace(options, workers=Size(options.nodes or 1, options.nodes or 1))
    return options, notes


def _weight(choice: tuple[Options, list[str]]) -> tuple[bool, bool, float]:
    options = choice[0]
    workers = options.workers.maximum if options.workers else 1
    has_gpus = bool(options.gpus_per_node or options.gpus_per_worker)
    return options.profile != "local", has_gpus, workers * options.cores_per_worker


def _options(
    line: OpenLine, profile: str | None, flags: Mapping[str, Any]
) -> tuple[Options, list[str]]:
    settled = {*flags, *_NOT_RESOURCES, *(["profile", "scheduler"] if profile else [])}
    if profile and "workers" in flags:
        settled.add("**")
    computed = [key for key, value in line.settings.items() if value is UNKNOWN]
    if needed := [key for key in computed if key not in settled]:
        wanted = "--profile, --workers and its other options" if "**" in needed else None
        raise ConfigError(
            f"The job's size must be known before the notebook runs, but `{line.text}` computes "
            f"it. Give {wanted or name_flags(needed)} to `pool submit`, or use plain values from "
            "the parameters cell."
        )
    known = {key: value for key, value in line.settings.items() if key not in computed}
    wish, notes = overridden((known.pop("profile", None), None, known), profile, flags)
    # Unless the command itself says so, a submitted run does not stay on the login node.
    if wish.options.scheduler == "local" and not profile and "scheduler" not in flags:
        return replace(wish.options, scheduler="cluster"), notes
    return wish.options, notes


def open_lines(notebook: NotebookNode) -> Iterator[OpenLine]:
    """Find each `%pool open` and `pool.open` in a notebook."""
    names, openers = KnownValues(), {"pool.open"}
    for cell in notebook.cells:
        try:
            statements = parse_cell(cell).body if cell.cell_type == "code" else []
        except SyntaxError:
            continue  # it fails when it runs, with a better message
        for statement in statements:
            inside = KnownValues(names.values)
            if not isinstance(statement, ast.Assign):
                inside.follow(statement)  # a loop sets its variable before its body runs
            for node in ast.walk(statement):
                openers.update(_aliases(node))
                if isinstance(node, ast.Call) and (line := _read_call(node, inside, openers)):
                    yield line
            if not isinstance(statement, DEFINITIONS):
                names.follow(statement)


def _aliases(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [f"{a.asname}.open" for a in node.names if a.name == "pool" and a.asname]
    if isinstance(node, ast.ImportFrom) and node.module == "pool":
        return [a.asname or a.name for a in node.names if a.name == "open"]
    return []


def _read_call(call: ast.Call, names: KnownValues, openers: set[str]) -> OpenLine | None:
    function, arguments = ast.unparse(call.func), [names.value_of(a) for a in call.args]
    if function in openers:
        text = ast.unparse(call)
        settings = dict(zip(("profile", "workers"), arguments, strict=False))
        for keyword in call.keywords:
            if keyword.arg is None:  # a dictionary may have been changed since it was made
                settings["**"] = UNKNOWN
            else:
                settings[keyword.arg] = names.value_of(keyword.value)
    elif function.endswith(".run_line_magic") and arguments[:1] == ["pool"]:
        if not isinstance(line := arguments[-1], str) or line.split()[:1] != ["open"]:
            return None
        text = f"%pool {line}"
        settings = _read_magic(text, _expand(line, names))
        if settings["dry_run"]:
            return None
    else:
        return None
    return OpenLine(text, {k: v for k, v in settings.items() if k not in _NOT_OPTIONS})


def _expand(line: str, names: KnownValues) -> str:
    """Put variables in for $name and {expression} as IPython does, leaving other text alone."""

    def value(match: re.Match[str]) -> str:
        expression = (match[1] or match[2]).strip()
        if expression in names.values:
            known = names.values[expression]
            return _COMPUTED if known is UNKNOWN else str(known)
        is_shell = match[0].startswith("$") and expression.split(".")[0] not in names.values
        return match[0] if is_shell else _COMPUTED

    return re.sub(r"\$([\w.]+)|\$?\{([^{}]+)\}", value, line)


def _read_magic(text: str, line: str) -> dict[str, Any]:
    def refuse(problem: object) -> NoReturn:
        raise ConfigError(f"Cannot read the notebook's `{text}`: {problem}. Correct that line.")

    class Parser(argparse.ArgumentParser):
        def error(self, message: str) -> NoReturn:
            refuse(message)

    parser = Parser(allow_abbrev=False, add_help=False)
    add_open_arguments(parser)
    try:
        given = split_words(line)
    except ValueError as error:
        refuse(str(error).lower())
    settings = vars(parser.parse_intermixed_args(given[1:]))
    words = settings.pop("words")
    for place, word in enumerate(words):
        # A computed word is the size if it is the last, and nothing else gives one.
        is_size = looks_like_size(word) or (
            _COMPUTED in word and place == len(words) - 1 and "workers" not in settings
        )
        if settings.setdefault("workers" if is_size else "profile", word) is not word:
            refuse("it takes one profile and one size")
    return {
        key: UNKNOWN if _COMPUTED in "".join(map(str, as_list(value))) else value
        for key, value in settings.items()
    }
