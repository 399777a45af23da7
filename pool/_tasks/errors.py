"""The error of a parallel loop."""

import contextlib
import inspect
from typing import Any

from pool._errors import PoolError


class LoopError(PoolError):
    """An iteration raised `error`. `index` counts iterations from 0, and `item` is its item."""

    __module__ = "pool"

    def __init__(self, message: str, index: int, item: Any, error: BaseException) -> None:
        Exception.__init__(self, message)
        self.index = index
        self.item = item
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return loop_error, (str(self), self.index, self.item, self.error)


def loop_error(text: str, index: int, item: Any, error: BaseException) -> LoopError:
    """It is of the original's type too, so `except ValueError` works as round a serial loop."""
    # Python and IPython give these types a meaning of their own.
    special = (StopIteration, StopAsyncIteration, SyntaxError, ExceptionGroup, PoolError)
    if isinstance(error, Exception) and not isinstance(error, special):
        with contextlib.suppress(Exception):
            members = {"__module__": "pool", "__str__": Exception.__str__}
            both: LoopError = type("LoopError", (LoopError, type(error)), members)(
                text, index, item, error
            )
            vars(both).update(vars(error) | vars(both))
            vars(both).pop("__notes__", None)  # they are in the text
            # Built-in errors keep `errno`, `name` and the like outside their dictionary.
            for name, _ in inspect.getmembers(type(error), inspect.ismemberdescriptor):
                if not name.startswith("__") and name not in ("index", "item", "error"):
                    with contextlib.suppress(AttributeError):
                        setattr(both, name, getattr(error, name))
            return both
    return LoopError(text, index, item, error)
