"""Tab and Shift+Tab in a `%%spmd` cell, for the names that live on the workers."""

import re
from typing import TYPE_CHECKING, Any

from IPython.core.completer import SimpleCompletion, SimpleMatcherResult
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.tokenutil import token_at_cursor

import pool
from magics.cells import spmd_parser
from magics.parsing import split
from pool._common.ranks import parse_ranks

if TYPE_CHECKING:
    from pool._client.debug.lookup import WorkerNames

_NAME = r"[^\W\d]\w*"
# Attributes and plain indices, but no calls: a worker evaluates this.
_PATH = rf"""(?<![\w.])(({_NAME})(?:\.{_NAME}|\[(?:[-\d:, ]+|'[^'\\]*'|"[^"\\]*")\])*)"""
_MEMBER = re.compile(rf"{_PATH}\.(\w*)$")
_KEY = re.compile(rf"""{_PATH}\[["']([^"']*)$""")
_BARE = re.compile(rf"(?<![\w.%]){_NAME}$")


def _names_for(shell: InteractiveShell, cell: str) -> "WorkerNames | None":
    """The names on the workers that would run this cell, if it is a `%%spmd` cell."""
    magic, _, line = cell.lstrip().partition("\n")[0].partition(" ")
    found = pool.current() if magic == "%%spmd" else None
    if found is None or found.state not in ("open", "degraded"):
        return None
    from pool._client.debug.lookup import WorkerNames

    try:
        # With -h, the parser would print its help.
        chosen = spmd_parser().read([w for w in split(line) if w not in ("-h", "--help")])
        named = chosen["ranks"]
        ranks = list(range(found.size)) if named is None else parse_ranks(named, found.size)
        runner = found._session.runner
    except pool.PoolError:  # running the cell will say what is wrong
        return None
    return WorkerNames(runner, shell.user_ns, ranks[: chosen["workers"]], found._tasks.running())


def complete_on_workers(
    shell: InteractiveShell, cell: str, before: str
) -> SimpleMatcherResult | None:
    """The offers for a cursor that follows `before` on its line. None leaves it to IPython."""
    if (names := _names_for(shell, cell)) is None:
        return None
    key = _KEY.search(before)
    if (path := key or _MEMBER.search(before)) and path[2] in names:
        expression, name, typed = path.groups()
        found = names.ask(name, expression, "keys" if key else "members", typed)
        # With no offer at all, IPython would list the Composite's methods.
        offers = [SimpleCompletion(text, type=kind) for text, kind in found or [(typed, "text")]]
        return {"completions": offers, "matched_fragment": typed, "suppress": True}
    if bare := _BARE.search(before):
        offers = [SimpleCompletion(n) for n in sorted(names.definitions) if n.startswith(bare[0])]
        return {"completions": offers, "matched_fragment": bare[0], "suppress": False}
    return None


def enable_inspection(shell: InteractiveShell) -> None:
    """Have a kernel's Shift+Tab ask a worker. Only the kernel sees which cell the name is in."""
    if (kernel := getattr(shell, "kernel", None)) is None:
        return
    usual = type(kernel).do_inspect

    def do_inspect(code: str, cursor_pos: int, detail_level: int = 0, *args: Any, **kw: Any) -> Any:
        if (names := _names_for(shell, code)) is not None:
            expression = token_at_cursor(code, cursor_pos)
            if (name := expression.partition(".")[0]) in names:
                text = names.ask(name, expression, "help", detail=detail_level) or (
                    f"No free worker could describe `{expression}`."
                )
                return {"status": "ok", "found": True, "data": {"text/plain": text}, "metadata": {}}
        return usual(kernel, code, cursor_pos, detail_level, *args, **kw)

    kernel.do_inspect = do_inspect
