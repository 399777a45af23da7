"""The IPython front end of jupyter-pool, which runs in the notebook's kernel.

Internal: load it with `%load_ext pool`.
"""

from IPython.core.interactiveshell import InteractiveShell

import pool
from magics.cells import CellMagics, explain_misplaced
from magics.completion import enable_completion
from magics.debugging import enable_debugging
from magics.verbs import PoolMagic
from magics.worker_names import enable_inspection


def register(shell: InteractiveShell) -> None:
    """Add the magics and their completion to a shell."""
    shell.register_magics(PoolMagic, CellMagics)
    for name in ("spmd", "parfor"):
        explain_misplaced(shell, name)
    enable_completion(shell)
    enable_inspection(shell)
    enable_debugging(shell)
    # So that `pool.current()` works, and functions that use `spmd` can be tried serially.
    shell.push(
        {n: v for n, v in {"pool": pool, "spmd": pool.spmd}.items() if n not in shell.user_ns},
        interactive=False,
    )
