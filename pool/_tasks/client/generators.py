"""Noticing that several tasks get copies of one random generator."""

import functools
from typing import Any

from pool._client.output import running_shell
from pool._common.errors import warn
from pool._serialization.fingerprints import fingerprint
from pool._tasks.client.errors import name_of
from pool._tasks.client.items import generators_in

_REMEMBERED = 1000
DRAWN_TWICE = (
    "drew from a random generator that an earlier task had a copy of, so both got the same "
    "numbers. Use `spmd.rng`, or give each its own with `rng.spawn(n)`."
)


class SentGenerators:
    """The generators that the latest tasks have taken along."""

    def __init__(self) -> None:
        self._sent: dict[int, tuple[object, bytes]] = {}  # by id, with its state
        self._last_arguments: set[bytes] = set()
        self._cell: int | None = None
        self._reported: set[tuple[object, bytes]] = set()  # in that cell

    def repeated(self, generators: list[Any]) -> list[Any]:
        """Those that have gone before in the same state. The task may still not draw from them."""
        found = []
        for generator in generators:
            entry = generator, fingerprint(generator)
            if self._sent.pop(id(generator), (None, None))[1] == entry[1]:
                found.append(generator)
            self._sent[id(generator)] = entry
        for key in list(self._sent)[:-_REMEMBERED]:
            self._sent.pop(key, None)
        return found

    def check_arguments(self, call: functools.partial[Any]) -> bool:
        """Whether the call is plainly given the last one's generator.

        Warns of that once in a cell, for each function and generator.
        """
        owner = getattr(call.func, "__self__", None)
        holders = (call.args, call.keywords, dict(getattr(owner, "__dict__", {})))
        states = {fingerprint(found) for holder in holders for found in generators_in(holder)}
        repeated, self._last_arguments = states & self._last_arguments, states
        if not repeated:
            return False
        if (cell := getattr(running_shell(), "execution_count", None)) != self._cell:
            self._cell, self._reported = cell, set()
        # By its code, since a list may make a lambda for each future.
        function = getattr(call.func, "__code__", None) or name_of(call)
        if new := {(function, state) for state in repeated} - self._reported:
            self._reported |= new
            warn(
                "This future gets the same random generator as the last, so both draw the same "
                "numbers. Use `spmd.rng`, or give each its own with `rng.spawn(n)`.",
                "submit",
            )
        return True
