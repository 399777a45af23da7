"""Objects that hash by identity, numbered so that a worker's copies can be traced back."""

import secrets
from typing import Any

from pool._serialization.recipes import Reduced


def hashes_by_identity(kind: Any) -> bool:
    is_hashable = kind.__hash__ is not None
    return kind.__hash__ is object.__hash__ or (is_hashable and kind.__eq__ is object.__eq__)


class IdentityTable:
    """Numbers the objects that were pickled before it, of those that hash by identity.

    It arrives as its first number, the places of the copies by their ids, and the copies.
    """

    def __init__(self) -> None:
        self.first = secrets.randbits(127)
        self.members: list[Any] = []

    def recipe(self, members: list[Any]) -> tuple[Any, ...]:
        self.members = members
        places = Reduced((zip, (Reduced((map, (id, members))), range(len(members)))))
        return tuple, ([self.first, Reduced((dict, (places,))), members],)
