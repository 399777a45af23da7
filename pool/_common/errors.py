"""The errors a pool raises, named for what the caller must do next."""

import warnings
from collections.abc import Mapping


class PoolError(Exception):
    """Base of every error raised by a pool. The message says what to do next."""

    __module__ = "pool"

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of the pool's own frames, which would bury the message.
        return f"\x1b[31m{type(self).__name__}\x1b[0m: {self}".splitlines()


class ConfigError(PoolError, ValueError):
    """An option, profile, size or rank is wrong. Nothing was started: correct it and run again."""

    __module__ = "pool"


class SchedulerError(PoolError):
    """The scheduler refused a request or could not be reached."""

    __module__ = "pool"


class StartError(PoolError):
    """The workers could not start. Nothing is left running or queued."""

    __module__ = "pool"


class PoolClosedError(PoolError):
    """The pool is closed, and its workers' data is gone. Open a new one."""

    __module__ = "pool"


class TransferError(PoolError):
    """A value cannot travel between the notebook and the workers. Build it where it is used."""

    __module__ = "pool"


class MissingEntryError(PoolError, LookupError):
    """A Composite has no value on that worker."""

    __module__ = "pool"


class SpmdError(PoolError):
    """Code raised on one or more workers. `errors` maps each rank to its exception."""

    __module__ = "pool"

    def __init__(self, message: str, errors: Mapping[int, BaseException] | None = None) -> None:
        Exception.__init__(self, message)
        self.errors = dict(errors or {})


class DeadlockError(PoolError):
    """Workers wait for something that can never happen. They were released: fix the code."""

    __module__ = "pool"


class WorkerLostError(PoolError):
    """Workers died or stopped answering. `reasons` maps each one's rank in the pool to why."""

    __module__ = "pool"

    def __init__(self, message: str, reasons: Mapping[int, str] | None = None) -> None:
        super().__init__(message)
        self.reasons = dict(reasons or {})


def named(name: str) -> type[PoolError]:
    """The error type that another process has named. An unknown one is a plain `PoolError`."""
    kind = globals().get(name)
    return kind if isinstance(kind, type) and issubclass(kind, PoolError) else PoolError


def interruption(text: str) -> KeyboardInterrupt:
    """A plain KeyboardInterrupt, which IPython shows without the pool's own frames."""
    error = KeyboardInterrupt(text)
    error._render_traceback_ = lambda: [f"\x1b[31mKeyboardInterrupt\x1b[0m: {text}"]  # type: ignore[attr-defined]
    return error


class PoolWarning(UserWarning):
    """Something went on, but probably not as intended."""

    __module__ = "pool"


def warn(text: str, where: str) -> None:
    """Give a `PoolWarning` that seems to come from `where`, such as "spmd"."""
    # With no registry it shows each time, and with this file name it shows no line of ours.
    warnings.warn_explicit(text, PoolWarning, where, 0)
