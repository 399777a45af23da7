"""The IPython front end of jupyter-pool. Internal: load it with `%load_ext pool`."""

from IPython.core.interactiveshell import InteractiveShell

import pool
from magics.cells import CellMagics
from magics.parfor import ParforMagic
from magics.verbs import PoolMagic


def register(shell: InteractiveShell) -> None:
    shell.register_magics(PoolMagic, CellMagics, ParforMagic)
    # So that `pool.current()` works, and functions that use `spmd` can be tried serially.
    shell.push(
        {n: v for n, v in {"pool": pool, "spmd": pool.spmd}.items() if n not in shell.user_ns},
        interactive=False,
    )
