"""`%pool` and its verbs."""

import inspect
from collections.abc import Callable
from typing import Any

from IPython.core.magic import Magics, line_magic, magics_class
from IPython.display import display

import pool
from magics.cells import open_pool
from magics.parsing import Parser, as_magic, split, with_guess
from pool._config import add_option_flags  # so that every profile key is a flag

NO_POOL = "No pool is open. Open one with %pool open."


def _needed() -> "pool.Pool":
    if (found := pool.current()) is None:
        if (latest := pool.current(closed=True)) is not None:
            latest.wait()  # raises, with the reason why it closed
        raise pool.PoolClosedError(NO_POOL)
    return found


def _open_arguments(parser: Parser) -> None:
    parser.add_argument("words", nargs="*", metavar="PROFILE, then N or MIN:MAX")
    parser.add_argument("--no-wait", action="store_true", help="return while the job queues")
    parser.add_argument("--dry-run", action="store_true", help="print the job script and stop")
    parser.add_argument("--name", help="a name for `%%pool attach` and the `pool` command")
    parser.add_argument("--keep", action="store_true", help="outlive this kernel")
    add_option_flags(parser)


def _open(words: list[str], no_wait: bool, dry_run: bool, **options: Any) -> object:
    sizes = [word for word in words if word[:1] in set("0123456789:-+.")]
    names = [word for word in words if word not in sizes]
    if len(names) > 1 or len(sizes) + ("workers" in options) > 1:
        raise pool.ConfigError(
            f"%pool open takes one profile and one size, but got: {' '.join(words)}. Options look "
            'like --time 2h, and a value with a space needs quotes, as in "2 GB".'
        )
    profile, workers = next(iter(names), None), options.pop("workers", next(iter(sizes), None))
    if dry_run:
        print(pool.job_script(profile, workers, **options))
        return None
    return pool.open(profile, workers, wait=not no_wait, **options)


def _status() -> object:
    found = pool.current() or pool.current(closed=True)
    if found is None or found.state == "closed":
        print(NO_POOL if found is None else f"{found!r}\n{NO_POOL}")
        return None
    return found


def _close() -> None:
    was_open = pool.current() is not None
    if (found := pool.current(closed=True)) is not None:
        found.close()
    print("The pool is closed." if was_open else "No pool is open.")


def _repair() -> object:
    ranks = _needed().repair()
    print(f"Replaced: {', '.join(map(str, ranks))}." if ranks else "No worker needs repair.")
    return _needed()


def _restart() -> object:
    _needed().restart()
    return _needed()


def _logs(rank: str | None, lines: int) -> None:
    print((pool.current(closed=True) or _needed()).logs(rank, lines))  # type: ignore[arg-type]


def _logs_arguments(parser: Parser) -> None:
    parser.add_argument("rank", nargs="?", help="one worker only")
    parser.add_argument("-n", "--lines", type=int, default=50, help="from each log")


def _gpus() -> object:
    if (found := pool.current()) is not None:
        return found.gpus()
    print(f"GPUs that this notebook can use: {pool.gpu_count()}. No pool is open.")
    return None


def _doctor_arguments(parser: Parser) -> None:
    parser.add_argument("topic", nargs="?", default="gpu")
    parser.add_argument("target", nargs="?", help="with env: a module or program to try")
    parser.add_argument("--deep", action="store_true", help="also make a CUDA context")


def _bench_arguments(parser: Parser) -> None:
    parser.add_argument("--largest", default="4MiB", metavar="SIZE", help="the largest message")


def _priority(level: str | None) -> object:
    job = _needed().job
    if level is not None:
        job.priority = level
    return job.priorities()


def _validate_arguments(parser: Parser) -> None:
    parser.add_argument("profile", nargs="?")
    parser.add_argument("--timeout", default="10m", help="how long to wait in the queue")
    add_option_flags(parser)


def _plain(_: Parser) -> None:
    pass


# Each verb's arguments, and what it does with them.
VERBS: dict[str, tuple[Callable[[Parser], object], Callable[..., object]]] = {
    "open": (_open_arguments, _open),
    "close": (_plain, _close),
    "status": (_plain, _status),
    "size": (_plain, lambda: found.size if (found := pool.current()) else 0),
    "wait": (_plain, lambda: _needed().wait()),
    "repair": (_plain, _repair),
    "restart": (_plain, _restart),
    "list": (_plain, lambda: pool.pools()),
    "attach": (lambda parser: parser.add_argument("name"), lambda name: pool.attach(name)),
    "logs": (_logs_arguments, _logs),
    "stacks": (_plain, lambda: print(_needed().stacks())),
    "gpus": (_plain, _gpus),
    "doctor": (_doctor_arguments, lambda **how: (pool.current() or pool).doctor(**how)),
    "bench": (_bench_arguments, lambda largest: _needed().bench(largest)),
    "timeline": (_plain, lambda: _needed().timeline()),
    "priority": (lambda parser: parser.add_argument("level", nargs="?"), _priority),
    "hold": (_plain, lambda: _needed().job.hold()),
    "release": (_plain, lambda: _needed().job.release()),
    "validate": (_validate_arguments, lambda **what: pool.validate(**what)),
    "dask": (_plain, lambda: open_pool().dask()),
    "profiles": (_plain, lambda: pool.profiles()),
}


@magics_class
class PoolMagic(Magics):
    @line_magic
    def pool(self, line: str) -> object:
        """Open and look after the parallel pool.

        %pool                                    its state
        %pool open [PROFILE] [N or MIN:MAX] ...  start workers; --help lists the options
        %pool close | size | wait
        %pool gpus | doctor                      which GPUs the workers have, and why not more
        %pool dask                               a Dask client on the same workers
        %pool logs [RANK] | stacks               what the workers printed, and where they are
        %pool repair | restart                   replace lost or stuck workers, or all of them
        %pool list | attach NAME                 pools opened with --name NAME --keep
        %pool priority [LEVEL] | hold | release  for a job that queues
        %pool profiles | validate PROFILE
        """
        verb, *words = split(line) or ["status"]
        if verb in ("help", "-h", "--help"):
            print(inspect.getdoc(PoolMagic.pool))
            return None
        if verb not in VERBS:
            raise pool.ConfigError(
                f"%pool has no verb {with_guess(verb, list(VERBS))}. It has: {', '.join(VERBS)}."
            )
        add_arguments, act = VERBS[verb]
        parser = Parser(f"%pool {verb}")
        add_arguments(parser)
        with as_magic():
            result = act(**parser.read(words))
            if isinstance(result, pool.Pool):
                display(result)  # also from the middle of a cell
                return None
            return result
        return None
