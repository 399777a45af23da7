"""`%debug` and `%pool debug`, which open a worker's frames."""

import contextlib
import sys
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

import pool
from magics.parsing import Parser, as_magic
from pool._common.ipython_internals import has_keyboard


def debug_arguments(parser: Parser) -> None:
    parser.add_argument("rank", nargs="?", type=int, help="the worker to begin with")


def debug(found: "pool.Pool", rank: int | None = None) -> None:
    """Prompt on the workers that are at a breakpoint, or else on those of the last error."""
    prompts = found._session.runner.prompts
    if not prompts.stops():
        _post_mortem(found, _hook.places, rank)
        return
    _require_keyboard()
    if rank is not None:
        prompts.turn_to(rank)
    prompts.attend()


def _require_keyboard() -> None:
    if not has_keyboard():
        raise pool.PoolError("The debugger needs a keyboard. Run this in Jupyter or IPython.")


def _post_mortem(found: "pool.Pool", places: dict[int, int], rank: int | None) -> None:
    from pool._client.debug.post_mortem import PostMortemSession

    _require_keyboard()
    if not places:
        raise pool.PoolError(
            "There is nothing to debug: no cell has ended with a worker's error, and no worker is "
            "at a breakpoint(). For a future's error, call its result() first."
        )
    found.wait()  # raises if it has closed
    PostMortemSession(found._session.runner, places).run(rank)


def _places_of(error: object) -> dict[int, int]:
    from pool._client.debug.places import places_of

    return places_of(error)


class _Hook:
    """Follows the errors of a shell's cells."""

    def __init__(self) -> None:
        # Of the last error from the workers. A slip in a later cell does not lose it.
        self.places: dict[int, int] = {}

    def after_cell(self, result: Any) -> None:
        error = getattr(result, "error_in_exec", None)
        if error is None or (found := pool.current()) is None:
            return
        self.places = _places_of(error) or _places_of(error.__context__) or self.places
        if isinstance(error, KeyboardInterrupt):
            with contextlib.suppress(pool.PoolError):  # a pool of another release runs nothing
                found._session.runner.prompts.free()


_hook = _Hook()


def enable_debugging(shell: InteractiveShell) -> None:
    """Have `%debug` and `%pdb` go to the worker, when the last error came from one."""
    usual = type(shell).debugger

    def debugger(force: bool = False) -> None:
        found = pool.current(closed=True)
        places = _places_of(getattr(sys, "last_value", None)) if found else {}
        if found is None or not places:
            usual(shell, force)
        elif force or shell.call_pdb:
            # Only printed, since a new error would take the place of the one to debug.
            try:
                with as_magic():
                    _post_mortem(found, places, None)
            except pool.PoolError as error:
                print(error, file=sys.stderr)

    if "debugger" not in vars(shell):  # after %reload_ext there is still only one
        shell.debugger = debugger  # type: ignore[method-assign]
        shell.events.register("post_run_cell", _hook.after_cell)
