"""The `%%parfor` magic."""

import contextlib

from IPython.core.magic import Magics, cell_magic, magics_class

from magics.cells import open_pool
from magics.parsing import HelpShown, Parser, split


@magics_class
class ParforMagic(Magics):
    @cell_magic
    def parfor(self, line: str, cell: str) -> None:
        """Run the cell's `for` loop in parallel, with the serial loop's results.

        %%parfor [N] [--seed SEED] [--no-progress]

        `out[i] = x`, `total += x`, `best = max(best, x)` and `items.append(x)` update the
        notebook's variables. Other names that the loop assigns last for one iteration. A loop
        whose iterations depend on each other is refused. For random numbers, use `spmd.rng`.
        """
        parser = Parser("%%parfor", description="Run the cell's `for` loop in parallel.")
        parser.add_argument("workers", nargs="?", type=int, metavar="N", help="at most N at a time")
        parser.add_argument("--seed", type=int, help="repeat the random numbers, on any pool")
        parser.add_argument("--no-progress", dest="progress", action="store_false", help="no bar")
        with contextlib.suppress(HelpShown):
            assert self.shell is not None
            chosen = parser.read(split(line))
            # The blank line stands for the magic's own, so that line numbers match the editor's.
            open_pool().parfor(f"\n{cell}", self.shell.user_ns, **chosen)
