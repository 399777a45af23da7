"""The cell magics."""

import contextlib
from typing import Literal

from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import Magics, cell_magic, magics_class
from IPython.display import display

import pool
from magics.parsing import Parser, as_magic, split

_PRUN = "show each rank's time in each function"


def open_pool() -> "pool.Pool":
    """Return the current pool, opening one if there is none."""
    found = pool.current(create=True)
    assert found is not None
    return found


def _profile(found: "pool.Pool") -> contextlib.AbstractContextManager[None]:
    from pool._client.debug.profiles import profile

    return profile(found._session.runner.workers, display)


def run_on_pool(
    method: Literal["run_cell", "parfor"],
    parser: Parser,
    line: str,
    cell: str,
    shell: InteractiveShell | None,
) -> None:
    """Read a cell magic's line, and pass its cell to that method of the current pool."""
    with as_magic():
        assert shell is not None
        chosen = parser.read(split(line))
        found = open_pool()
        try:
            with _profile(found) if chosen.pop("prun") else contextlib.nullcontext():
                # The blank line stands for the magic's own, so line numbers match the editor's.
                getattr(found, method)(f"\n{cell}", shell.user_ns, **chosen)
        except SyntaxError as error:
            # The pool's own frames would explain nothing.
            raise error.with_traceback(None) from None


def explain_misplaced(shell: InteractiveShell, name: str) -> None:
    """Explain a cell magic that is not on its cell's first line.

    Below a cell's first line, IPython takes `%%name` for a line magic called `%name`.
    """

    def refuse(line: str) -> None:
        """A cell magic. It must be the first line of its cell."""
        raise pool.ConfigError(
            f"%%{name} must be the first line of its cell. Move what is above it, comments too, "
            "below it or to another cell."
        )

    shell.register_magic_function(refuse, "line", f"%{name}")


def spmd_parser() -> Parser:
    takes = "[N] [--ranks 0,2-3] [--prun]"
    parser = Parser("%%spmd", takes, description="Run the cell on every worker.")
    parser.add_argument("workers", nargs="?", type=int, metavar="N", help="the first N workers")
    parser.add_argument("--ranks", metavar="0,2-3", help="these workers")
    parser.add_argument("--prun", action="store_true", help=_PRUN)
    return parser


def parfor_parser() -> Parser:
    takes = "[N] [--seed SEED] [--checkpoint FOLDER] [--no-progress] [--prun]"
    parser = Parser("%%parfor", takes, description="Run the cell's `for` loop in parallel.")
    parser.add_argument("workers", nargs="?", type=int, metavar="N", help="at most N at a time")
    parser.add_argument("--seed", type=int, help="repeat the random numbers, on any pool")
    parser.add_argument("--checkpoint", metavar="FOLDER", help="keep finished iterations there")
    parser.add_argument("--no-progress", dest="progress", action="store_false", help="no bar")
    parser.add_argument("--prun", action="store_true", help=_PRUN)
    return parser


@magics_class
class CellMagics(Magics):
    """Provides `%%spmd` and `%%parfor`."""

    @cell_magic
    def spmd(self, line: str, cell: str) -> None:
        """Run the cell on every worker.

        %%spmd                  on all workers; with no pool, the default one is opened
        %%spmd N                on the first N
        %%spmd --ranks 0,2-3    on these
        %%spmd --prun           and show each rank's time in each function

        The notebook's variables, functions and imports are sent as the cell needs them. What it
        assigns stays on the workers and becomes a Composite here: x[rank], x.gather().

            %%spmd
            part = sum(range(spmd.rank, 1000, spmd.size))
            total = spmd.plus(part)

        In the cell, `spmd` has:

        rank, size, host                      this worker's place; ranks count from 0
        rng, xp                               its own random numbers; CuPy with a GPU, else NumPy
        gpu, gpus(), gpu_count()              its GPUs
        send(value, dest), receive(source)    messages, each with an optional tag
        probe(source)                         whether a message has come
        send_receive(value, dest, source)     a swap or a shift
        barrier()                             wait for everyone
        broadcast(value), scatter(values)     from rank 0, or from `root`
        plus(value), reduce(fn, value)        combine the ranks' values, for all or for `root`
        gather(value), cat(value)             collect them in a list, or join them
        all_to_all(values)                    one value from each rank to each
        local_part(array)                     its piece of a distributed array,
        global_indices(array)                 and where that lies in the whole
        stream(key)                           random numbers set by the seed and the key
        checkpoint(folder, value)             save now and then, and as time_left runs out,
        restore(folder)                       and go on from there
        comm                                  an mpi4py communicator, after %pool open --mpi

        `spmd.plus?` and the like say more. torch.distributed.init_process_group() needs no set-up.
        An error on one worker stops them all, and %debug then opens it there. breakpoint() works
        too. Afterwards, %pool timeline shows who waited for whom.
        """
        run_on_pool("run_cell", spmd_parser(), line, cell, self.shell)

    @cell_magic
    def parfor(self, line: str, cell: str) -> None:
        """Run the cell's `for` loop in parallel, with the serial loop's results.

        %%parfor                  on all workers; with no pool, the default one is opened
        %%parfor N                at most N iterations at a time
        %%parfor --seed SEED      repeat spmd.rng's random numbers, on any pool
        %%parfor --checkpoint DIR keep finished iterations, and do only the rest next time
        %%parfor --no-progress    show no progress bar
        %%parfor --prun           show each worker's time in each function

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
