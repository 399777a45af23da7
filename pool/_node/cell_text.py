"""The text of the lines in a worker's stack, for those who ask without having the notebook."""

import contextlib
from collections.abc import Iterable

import msgspec

from pool._common.frames import Frame
from pool._protocol.messages import REQUEST_HEADER
from pool._protocol.work import Block, decode_request


def with_text(frames: list[Frame], requests: Iterable[bytes]) -> list[Frame]:
    """Fill in the source of the frames that lie in the cells of those requests."""
    lines: dict[tuple[str, int], str] = {}
    for data in requests:
        with contextlib.suppress(msgspec.DecodeError):
            block = decode_request(data[REQUEST_HEADER.size :])
            if isinstance(block, Block) and (cell := block.cell):
                lines |= {(cell.filename, n): text for n, text in enumerate(cell.lines, 1)}
    return [frame._replace(source=lines.get(frame[:2], "")) for frame in frames]
