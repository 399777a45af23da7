"""The password comes from the environment, the keyring or a prompt, and is never stored."""

import getpass
import os
import sys
import threading
from contextlib import suppress

from pool._common.errors import SchedulerError

VARIABLE = "POOL_HPCPACK_PASSWORD"

_typed: dict[tuple[str, str], str] = {}
# Asking again and again with a wrong password would lock the user's Windows account.
_rejected: set[tuple[str, str, str]] = set()


def find(host: str, user: str) -> str:
    """Get a user's password, other than one that the server has rejected."""
    password = os.environ.get(VARIABLE) or _typed.get((host, user)) or _from_keyring(host, user)
    if password and (host, user, password) not in _rejected:
        return password
    if VARIABLE not in os.environ and (typed := _ask(f"HPC Pack password of {user} on {host}: ")):
        _typed[host, user] = typed
        return typed
    problem = f"{host} rejected the password of {user}" if password else f"{host} needs a password"
    raise SchedulerError(f"{problem}. {_advice(host, user)}")


def reject(host: str, user: str, password: str) -> SchedulerError:
    """Remember that a password was rejected, and make the error."""
    _typed.pop((host, user), None)
    _rejected.add((host, user, password))
    return SchedulerError(f"{host} rejected the password of {user}. {_advice(host, user)}")


def _advice(host: str, user: str) -> str:
    return (
        f"Check --user, which is often DOMAIN\\name. Then set {VARIABLE}, or install keyring and "
        f'run: keyring set hpcpack:{host} "{user}"'
    )


def _from_keyring(host: str, user: str) -> str | None:
    with suppress(Exception):  # not installed, or locked; each back end fails in its own way
        import keyring

        return keyring.get_password(f"hpcpack:{host}", user)
    return None


def _ask(prompt: str) -> str | None:
    # A kernel replaces getpass with its own, which raises when no front end can answer.
    in_kernel = getpass.getpass.__module__ != "getpass"
    in_terminal = sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()
    if threading.current_thread() is threading.main_thread() and (in_kernel or in_terminal):
        with suppress(NotImplementedError, EOFError):
            return getpass.getpass(prompt)
    return None
