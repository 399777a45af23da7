"""Keeping `np.nan` the very same object, which `is`, `in`, dicts and sets all rely on.

The C pickler's only hook for a float is `persistent_id`, which costs a call for every object. So a
value is pickled again with that hook only if its stream holds a NaN. The marks that the hook leaves
are then overwritten with plain opcodes of the same length, so that `pickle.loads` reads the result.
Other NaNs must stay apart, as they are in a serial run, which rules out replacing them all.
"""

import math
import pickle
import secrets
import struct
from typing import Any

import numpy as np

_SHARED = {"numpy": np.nan, "math": math.nan}
_PICKLED = pickle.BINFLOAT + struct.pack(">d", np.nan)
_FRAMED = (pickle.PROTO, pickle.FRAME)
# Eight bytes each, which no data holds by chance.
_MARKS = {id(nan): 2**62 + secrets.randbits(62) for nan in _SHARED.values()}

# Opcodes that fetch each from its module, by its id.
FETCHES = {id(nan): pickle.GLOBAL + f"{module}\nnan\n".encode() for module, nan in _SHARED.items()}


def has_nan(pieces: list[Any]) -> bool:
    """Whether a pickle may hold a NaN.

    `pieces` are what a pickler wrote: frames, and between them any large strings and bytes.
    """
    for piece in pieces:
        is_frame = type(piece) is bytes and piece.startswith(_FRAMED)
        # One byte is far quicker to look for, and the whole is quicker backwards.
        if is_frame and _PICKLED[2] in piece and piece.rfind(_PICKLED) >= 0:
            return True
    return False


def mark(value: object) -> int | None:
    """Give NaN's number, as a pickler's `persistent_id`."""
    return _MARKS.get(id(value))


def unmark(stream: bytes, first: int) -> bytes:
    """Turn the marks in a pickle into fetches from the memo.

    The receiver's memo must hold what `FETCHES` fetch, from the place `first`.
    """
    for place, number in enumerate(_MARKS.values(), first):
        old = pickle.LONG1 + struct.pack("<Bq", 8, number)
        # The integer is padding, for the POP that stands where BINPERSID did.
        new = pickle.LONG_BINGET + struct.pack("<I", place) + pickle.BININT + bytes(4)
        stream = stream.replace(old + pickle.BINPERSID, new + pickle.POP)
        if old in stream:  # a frame ended between the two opcodes
            head, *rest = stream.split(old)
            stream = new.join([head, *map(_pop_first, rest)])
    return stream


def _pop_first(part: bytes) -> bytes:
    header = 9 if part.startswith(pickle.FRAME) else 0
    return part[:header] + pickle.POP + part[header + 1 :]
