"""What stands in a worker's variables for a value that could not go into the pool's next job."""

from typing import Any, NoReturn

from pool._common.errors import TransferError


class LeftBehind:
    """Any use of it raises, with the reason."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __repr__(self) -> str:
        return f"<{self._reason}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return LeftBehind, (self._reason,)

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TransferError(f"{self._reason}. Make it again.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    __bool__ = __call__ = __iter__ = __next__ = __len__ = __getitem__ = __setitem__ = _refuse
    __enter__ = __exit__ = _refuse
