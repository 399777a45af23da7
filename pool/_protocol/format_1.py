"""All that is particular to a pool that 0.1 keeps, whose record has format 1.

Its head takes untyped messages. Those for status, stacks and closing differ from ours in little
but their ids, so they are translated, and it is sent no other.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from pool._protocol import control
from pool._protocol.messages import Request, encode

# Evaluated on a worker, it gives the buffers of the pickle of the entry `slot`.
EXPORT = (
    "(comm := __import__('pool._comm')._comm).pickling.pack("
    "comm.definitions.worker_slots[slot], None)"
)
_REPLIES: dict[type, str] = {
    control.Hello: "welcome",
    control.GetActivity: "activity",
    **dict.fromkeys(
        [control.Busy, control.RefreshJob, control.Leave, control.Close], "acknowledged"
    ),
}


def find_global(module: str, name: str, find: Callable[[str, str], Any]) -> Any:
    """What a name in one of its pickles stands for today."""
    if (module, name) == ("pool._spmd", "_the_spmd"):
        return lambda: find("pool", "spmd")
    return find(module.replace("pool._comm.", "pool._serialization."), name)


class Translator:
    """Encodes and decodes the messages of one connection."""

    def __init__(self) -> None:
        self._replies: dict[int, str] = {}
        self._last_stacks = 0

    def encode(self, request: Request) -> bytes | None:
        """The request as 0.1 writes it, or None if it must not be sent."""
        fields = msgspec.to_builtins(request)
        if isinstance(request, control.GetStacks):
            self._last_stacks = request.id
        elif type(request) not in _REPLIES:
            return None
        elif request.id:
            fields["ask"], self._replies[request.id] = request.id, _REPLIES[type(request)]
        return encode(fields)

    def decode(self, data: bytes) -> control.ToClient:
        fields = msgspec.msgpack.decode(data)
        if fields["kind"] == "answer":
            fields |= {"kind": self._replies.pop(fields["ask"]), "id": fields["ask"]}
            fields |= fields.get("declared", {})
        elif fields["kind"] == "stacks":
            fields |= {
                "kind": "stack-frames",
                "id": self._last_stacks,
                "ranks": [*fields["stacks"]],
            }
        message: control.ToClient = msgspec.convert(fields, control.ToClient)
        return message
