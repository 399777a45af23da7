"""One worker's term in the product of a distributed matrix and the notebook's vectors."""

from typing import Any

from pool._arrays.layout import Layout
from pool._arrays.worker import gpu, holding
from pool._gpu.moving import to_device, to_host
from pool._serialization import definitions


def term(layout: Layout, rows: Any, vectors: Any, adjoint: bool) -> Any:
    """`rows` is this worker's part of a sparse matrix, and None for a dense one."""
    with gpu.computing("multiplying by its piece"):
        piece = holding.own_piece(layout) if rows is None else rows
        own = vectors[layout.index(definitions.worker_rank)[0 if adjoint else 1]]
        own = to_device(own) if layout.on_gpu else own
        # Conjugating the piece would copy it.
        return to_host((piece.T @ own.conj()).conj() if adjoint else piece @ own)
