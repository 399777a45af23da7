"""The hooks by which tasks and arrays follow a session."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any


class Feature:
    """Something built on a session, such as tasks or arrays. It overrides what it needs."""

    def after_start(self) -> None:
        """Called once the workers are ready. An error fails the open."""

    def after_attach(self) -> None:
        """Called for a later owner of a kept pool, before it waits for the workers."""

    def after_restore(self, names: Mapping[str, str]) -> None:
        """Called when the Composites are back. `names` has each one's name here, by its old."""

    def tidy(self) -> None:
        """Called after each cell of a kept pool."""

    def kept(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """Composites that stand for its own values, for the next owner."""
        return {}

    def before_block(self, ranks: list[int]) -> None:
        """Called before any block is sent to those workers, the pool's own included."""

    def around_users_block(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def before_restart(self) -> None:
        """Called before every worker is replaced."""

    def after_replacement(self) -> None:
        """Called when new workers are ready."""

    def held_on(self, ranks: Collection[int]) -> list[str]:
        """Words for its values that only those workers hold."""
        return []

    def stuck(self) -> list[int]:
        """The ranks that run work of its own which could not be stopped."""
        return []

    def was_used(self) -> bool:
        """Whether it has worked since the last call."""
        return False

    def close(self) -> None:
        """Called when the pool is closed or detached."""
