from typing import Any


class Reduced(tuple[Any, ...]):
    """Is pickled as the call that it holds."""

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return tuple(self)
