"""Runs in the kernel of a run that is being stopped."""

from pool._api.opening import current


def await_cleanup() -> None:
    """Give interrupted workers their grace. The pool's closing would interrupt them again."""
    if pool := current():
        session = pool._session
        session.head.wait_until(lambda: not session.stuck(), session.options.grace)
