"""`%pool` and its verbs."""

from collections.abc import Callable
from typing import Any, NamedTuple

from IPython.core.magic import Magics, line_magic, magics_class
from IPython.display import display

import pool
from magics.cells import open_pool
from magics.debugging import debug, debug_arguments
from magics.parsing import Parser, as_magic, split, with_guess
from pool._client.blocks.runner import main_namespace
from pool._client.variables.cache import unused_name
from pool._client.variables.manifest import list_names
from pool._config import add_option_flags  # so that every profile key is a flag
from pool._config.flags import add_open_arguments, add_via_flags, looks_like_size

NO_POOL = "No pool is open. Open one with %pool open."


def _needed() -> "pool.Pool":
    if (found := pool.current()) is None:
        if (latest := pool.current(closed=True)) is not None:
            latest.wait()  # raises, with the reason why it closed
        raise pool.PoolClosedError(NO_POOL)
    return found


def _latest() -> "pool.Pool":
    """Return the current pool even if it has closed, for what outlasts a pool."""
    return pool.current(closed=True) or _needed()


def _open(words: list[str], no_wait: bool, dry_run: bool, **options: Any) -> object:
    sizes = [word for word in words if looks_like_size(word)]
    names = [word for word in words if word not in sizes]
    if len(names) > 1 or len(sizes) + ("workers" in options) > 1:
        raise pool.ConfigError(
            f"%pool open takes one profile and one size, but got: {' '.join(words)}. Options look "
            'like --time 2h, and a value with a space needs quotes, as in "2 GB".'
        )
    profile, workers = next(iter(names), None), options.pop("workers", next(iter(sizes), None))
    if "env" in options:
        options["env"] = [_with_last_value(entry) for entry in options["env"]]
    if dry_run:
        print(pool.job_script(profile, workers, **options))
        return None
    return pool.open(profile, workers, wait=not no_wait, **options)


def _with_last_value(entry: str) -> str:
    """Give `--env NAME` the last pool's value, so that advice need not show a secret."""
    last = pool.current(closed=True)
    env = last._session.options.env if last is not None else {}
    return f"{entry}={env[entry]}" if entry in env else entry


def _status() -> object:
    found = pool.current(closed=True)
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


def _resize(size: int, no_wait: bool) -> object:
    _needed().resize(size, wait=not no_wait)
    return _needed()


def _resize_arguments(parser: Parser) -> None:
    parser.add_argument("size", type=int, metavar="N", help="how many workers it is to have")
    parser.add_argument("--no-wait", action="store_true", help="go on while the new job is queued")


def _logs(rank: str | None, lines: int) -> None:
    print(_latest().logs(rank, lines))


def _logs_arguments(parser: Parser) -> None:
    parser.add_argument("rank", nargs="?", help="one worker only")
    parser.add_argument("-n", "--lines", type=int, default=50, help="from each log")


def _gpus() -> object:
    if (found := pool.current()) is not None:
        return found.gpus()
    print(f"GPUs that this notebook can use: {pool.gpu_count()}. No pool is open.")
    return None


def _doctor_arguments(parser: Parser) -> None:
    parser.add_argument("topic", nargs="?", default="gpu", help="gpu (the default), env or network")
    parser.add_argument("target", nargs="?", help="with env: a module or program to try")
    parser.add_argument("--deep", action="store_true", help="also make a CUDA context")


def _bench_arguments(parser: Parser) -> None:
    parser.add_argument("--largest", default="4MiB", metavar="SIZE", help="the largest message")


def _priority(level: str | None) -> object:
    job = _needed().job
    if level is not None:
        job.priority = level
    return job.priorities()


def _save(path: str, names: list[str]) -> None:
    variables = main_namespace()
    if unknown := [name for name in names if name not in variables]:
        raise pool.ConfigError(f"There is no variable `{unknown[0]}`, so nothing was saved.")
    _needed().save(path, {name: variables[name] for name in names} or None)


def _folder_argument(parser: Parser) -> None:
    parser.add_argument("path", metavar="FOLDER", help="one that all the workers share")


def _save_arguments(parser: Parser) -> None:
    _folder_argument(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help="by default, all")


def _restore(path: str) -> None:
    variables, names = main_namespace(), {}
    for name, value in _needed().restore(path).items():
        names[name] = unused_name(name, variables)
        variables[names[name]] = value
    print(f"Restored: {list_names(names)}.")


def _attach_arguments(parser: Parser) -> None:
    parser.add_argument("kept", metavar="NAME", help="as in `%%pool list`")
    add_via_flags(parser)


def _validate_arguments(parser: Parser) -> None:
    parser.add_argument("profile", nargs="?")
    parser.add_argument("--timeout", default="10m", help="how long to wait in the queue")
    add_option_flags(parser)


class Verb(NamedTuple):
    """One verb of `%pool`: its action, its help and its arguments."""

    act: Callable[..., object]
    summary: str
    takes: str = ""
    add_arguments: Callable[[Parser], object] = lambda _: None


VERBS = {
    "open": Verb(_open, "start workers", "[PROFILE] [N or MIN:MAX] [options]", add_open_arguments),
    "close": Verb(_close, "end the workers and their job"),
    "status": Verb(_status, "the pool's state; %pool alone does the same"),
    "size": Verb(lambda: found.size if (found := pool.current()) else 0, "how many workers it has"),
    "wait": Verb(lambda: _needed().wait(), "wait for a pool opened with --no-wait"),
    "timeline": Verb(
        lambda: _latest().timeline(), "who computed and who waited in the last %%spmd cell"
    ),
    "logs": Verb(_logs, "what the workers printed", "[RANK] [-n LINES]", _logs_arguments),
    "stacks": Verb(lambda: print(_needed().stacks()), "where each worker is now"),
    "debug": Verb(
        lambda rank: debug(_needed(), rank),
        "open the last error on its worker, or a future's breakpoint",
        "[RANK]",
        debug_arguments,
    ),
    "save": Verb(
        _save, "write Composites and distributed arrays", "FOLDER [NAME...]", _save_arguments
    ),
    "restore": Verb(_restore, "bring back what was saved", "FOLDER", _folder_argument),
    "resize": Verb(_resize, "add workers by a new job, or drop the last", "N", _resize_arguments),
    "repair": Verb(_repair, "replace lost or stuck workers"),
    "restart": Verb(_restart, "replace all workers, without queueing again"),
    "gpus": Verb(_gpus, "which GPUs each worker has"),
    "doctor": Verb(
        lambda **how: (pool.current() or pool).doctor(**how),
        "explain a missing GPU or module, or a slow network",
        "[gpu, env or network]",
        _doctor_arguments,
    ),
    "bench": Verb(
        lambda largest: _needed().bench(largest),
        "time messages between the workers",
        "[--largest SIZE]",
        _bench_arguments,
    ),
    "dask": Verb(lambda: open_pool().dask(), "a Dask client on the same workers"),
    "priority": Verb(
        _priority,
        "show or change the job's priority",
        "[LEVEL]",
        lambda parser: parser.add_argument("level", nargs="?", help="a name or a number"),
    ),
    "hold": Verb(lambda: _needed().job.hold(), "keep a queued job from starting"),
    "release": Verb(lambda: _needed().job.release(), "let a held job start"),
    "list": Verb(lambda **far: pool.pools(**far), "your open pools", "", add_via_flags),
    "attach": Verb(
        lambda kept, **far: pool.attach(kept, **far),
        "take over a pool opened with --name NAME --keep",
        "NAME",
        _attach_arguments,
    ),
    "profiles": Verb(lambda: pool.profiles(), "the built-in profiles, and those of pool.toml"),
    "validate": Verb(
        lambda **what: pool.validate(**what),
        "try a profile, step by step",
        "[PROFILE] [options]",
        _validate_arguments,
    ),
}
# What people write who know another tool, and no spelling distance would find.
_OTHER_NAMES = {
    **dict.fromkeys(["start", "new", "create"], "open"),
    **dict.fromkeys(["stop", "delete", "shutdown", "kill", "end", "cancel"], "close"),
    **dict.fromkeys(["scale", "grow", "shrink"], "resize"),
}


def verb_parser(name: str) -> Parser:
    """Make a verb's parser. Raises ConfigError if there is no such verb."""
    if name not in VERBS:
        meant = _OTHER_NAMES.get(name)
        guess = f"{name} (did you mean {meant}?)" if meant else with_guess(name, list(VERBS))
        raise pool.ConfigError(f"%pool has no verb {guess}.\nIt has: {', '.join(VERBS)}.")
    verb = VERBS[name]
    parser = Parser(f"%pool {name}", verb.takes, description=verb.summary)
    verb.add_arguments(parser)
    return parser


def _help() -> str:
    uses = {
        f"%pool {name} {verb.takes.removesuffix(' [options]')}": verb
        for name, verb in VERBS.items()
    }
    width = max(map(len, uses))
    lines = "\n".join(f"{use:{width}}  {verb.summary}" for use, verb in uses.items())
    return f"""Open and look after the parallel pool.

{lines}

For example:

    %pool open 4                                      four workers on this machine
    %pool open cluster 8 --gpus-per-node 1 --time 2h  eight in a scheduler's job

`%pool open --help` lists the options, and so for each verb. Tab completes them.
To run code on the workers, see `%%spmd?` and `%%parfor?`."""


@magics_class
class PoolMagic(Magics):
    """Provides `%pool`."""

    @line_magic
    def pool(self, line: str) -> object:
        verb, *words = split(line) or ["status"]
        if verb in ("help", "-h", "--help"):
            if not words:
                print(_help())
                return None
            verb, words = words[0], ["--help"]
        with as_magic():
            given = verb_parser(verb).read(words)
            result = VERBS[verb].act(**given)
            if isinstance(result, pool.Pool):
                display(result)  # also from the middle of a cell
                return None
            return result
        return None

    pool.__doc__ = _help()
