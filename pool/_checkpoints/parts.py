"""A part of a checkpoint: one file that holds one pickle, and shows any damage.

Format 1 is a line of JSON, the buffers whose sizes it lists, and the XXH3-128 digest of both.
"""

import json
import os
from pathlib import Path

import numpy as np
import xxhash

from pool._common.errors import ConfigError
from pool._transport.mailbox import Payload

_DIGEST_BYTES = 16
_LONGEST_HEADER = 2**27


def write_part(path: Path, payload: Payload, *, flushes: bool = True) -> None:
    """With `flushes`, it is on the disk when this returns."""
    digest = xxhash.xxh3_128()
    with path.open("wb") as file:
        header = json.dumps([len(buffer) for buffer in payload]).encode() + b"\n"
        for buffer in (memoryview(header), *payload):
            digest.update(buffer)
            file.write(buffer)
        file.write(digest.digest())
        if flushes:
            file.flush()
            os.fsync(file.fileno())


def read_part(path: Path) -> Payload:
    """Raises ConfigError unless the file is exactly as it was written."""
    try:
        with path.open("rb") as file:
            sizes = json.loads(header := file.readline(_LONGEST_HEADER))
            if len(header) + sum(sizes) + _DIGEST_BYTES != path.stat().st_size:
                raise ValueError("its length is wrong")
            digest, payload = xxhash.xxh3_128(header), []
            for size in sizes:
                payload.append(buffer := np.empty(size, np.uint8).data)
                file.readinto(buffer)
                digest.update(buffer)
            if file.read() != digest.digest():
                raise ValueError("its contents have changed")
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(
            f"The checkpoint's file {path} is damaged or cannot be read ({error}). Put back a "
            "copy of it, or use another folder to start afresh."
        ) from None
    return payload
