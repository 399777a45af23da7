"""The `%%parfor` magic."""

from IPython.core.magic import Magics, cell_magic, magics_class

from magics.cells import run_on_pool
from magics.parsing import Parser


def parfor_parser() -> Parser:
    takes = "[N] [--seed SEED] [--no-progress]"
    parser = Parser("%%parfor", takes, description="Run the cell's `for` loop in parallel.")
    parser.add_argument("workers", nargs="?", type=int, metavar="N", help="at most N at a time")
    parser.add_argument("--seed", type=int, help="repeat the random numbers, on any pool")
    parser.add_argument("--no-progress", dest="progress", action="store_false", help="no bar")
    return parser


@magics_class
class ParforMagic(Magics):
    """Provides `%%parfor`."""

    @cell_magic
    def parfor(self, line: str, cell: str) -> None:
        """Run the cell's `for` loop in parallel, with the serial loop's results.

        %%parfor                  on all workers; with no pool, the default one is opened
        %%parfor N                at most N iterations at a time
        %%parfor --seed SEED      repeat spmd.rng's random numbers, on any pool
        %%parfor --no-progress    show no progress bar

        The cell is one loop. With `squares = [0] * 100` and `total = 0` in the notebook:

            %%parfor
            for i in range(100):
                squares[i] = i * i
                total += i

        These update the notebook's variables, in the loop's order:

        out[i] = x                a slice for each iteration
        total += x                a reduction
        best = max(best, x)
        items.append(x)

        Other names that the loop assigns last for one iteration. A loop whose iterations depend
        on each other is refused before it runs. For random numbers, use `spmd.rng`.
        """
        run_on_pool("parfor", parfor_parser(), line, cell, self.shell)
