"""What all steering messages share, and their encoding: msgpack, with the type under `kind`."""

import struct
from collections.abc import Callable
from typing import Any

import msgspec

# Sent in a connection's first message. Messages only ever gain fields, and those have defaults.
PROTOCOL = 2
# All that the head and a supervisor read of the owner's work. Before a request: its id, or 0 if it
# gets no answer. Before an answer: that id, and whether this is the last.
REQUEST_HEADER, ANSWER_HEADER = struct.Struct("<Q"), struct.Struct("<Q?")
LAST_BLOCK_ID = 2**62 - 1


class Message(msgspec.Struct, tag_field="kind", frozen=True, kw_only=True, omit_defaults=True):
    """A steering message. It is never a pickle, so that any release on any Python can read it."""


class Request(Message, frozen=True, kw_only=True):
    """A client's message. With an `id`, it gets replies that carry the same."""

    id: int = 0


class Reply(Message, frozen=True, kw_only=True):
    """Answers the request with the same `id`."""

    id: int


class Unsupported(Reply, tag="unsupported", frozen=True):
    """Answers a request that the pool's release does not know."""


class Tick(Message, tag="tick", frozen=True):
    """Says that its sender is alive."""


def plain(value: Any) -> object:
    """The built-in value of a NumPy scalar or of a subclass of str, which msgspec refuses."""
    return str(value) if isinstance(value, str) else value.item()


def encode(message: object, hook: Callable[[Any], object] = plain) -> bytes:
    """Encode a message. `hook` converts the values that msgspec does not know."""
    try:
        return msgspec.msgpack.encode(message, enc_hook=hook)
    except UnicodeEncodeError:  # an undecodable file name has found its way into some text
        binary = [bytes, bytearray]
        fields = msgspec.to_builtins(message, builtin_types=binary, enc_hook=hook)
        return msgspec.msgpack.encode(_escaped(fields))


def _escaped(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {_escaped(key): _escaped(item) for key, item in value.items()}
    return list(map(_escaped, value)) if isinstance(value, list | tuple) else value


def work_id(request: bytes) -> int:
    return int.from_bytes(request[: REQUEST_HEADER.size], "little")
