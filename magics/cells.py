"""The cell magics."""

from IPython.core.magic import Magics, cell_magic, magics_class

import pool
from magics.parsing import Parser, as_magic, split


def open_pool() -> "pool.Pool":
    found = pool.current(create=True)
    assert found is not None
    return found


@magics_class
class CellMagics(Magics):
    @cell_magic
    def spmd(self, line: str, cell: str) -> None:
        """Run the cell on every worker.

        %%spmd [N] [--ranks 0,2-3]

        The notebook's variables, functions and imports are sent as the cell needs them. What it
        assigns stays on the workers and becomes a Composite here: x[rank], x.gather(). In the
        cell, `spmd` has the worker's rank, its GPUs, and send, receive, plus and the like.
        """
        parser = Parser(
            "%%spmd", "[N] [--ranks 0,2-3]", description="Run the cell on every worker."
        )
        parser.add_argument("workers", nargs="?", type=int, metavar="N", help="the first N workers")
        parser.add_argument("--ranks", metavar="0,2-3", help="these workers")
        with as_magic():
            assert self.shell is not None
            chosen = parser.read(split(line))
            # The blank line stands for the magic's own, so that line numbers match the editor's.
            try:
                open_pool().run_cell(f"\n{cell}", self.shell.user_ns, **chosen)
            except SyntaxError as error:
                # The pool's own frames would explain nothing.
                raise error.with_traceback(None) from None
