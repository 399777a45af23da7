"""LU and Cholesky factorisations across the ranks of a block.

Blocks of whole columns are dealt to the ranks in turn, so that all have work until the end. A
block's owner factors it alone, and so finds the pivots that LAPACK would, whoever held their rows.
It broadcasts that panel, and each rank applies it to its own later blocks. Every rank receives
every panel, so this suits tens of workers, and not thousands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from pool._arrays.layout import Layout
from pool._arrays.worker import holding
from pool._arrays.worker.making import Doubted
from pool._arrays.worker.recutting import Region, bands, beside, module_of, recut, shape_of
from pool._common.errors import ConfigError
from pool._gpu.moving import to_host
from pool._numerics.worker import kernels
from pool._serialization import definitions
from pool._spmd.api import spmd

_WIDTH = 256  # wide enough for matrix products at full speed
_PROBES = 4


class _Columns:
    """This rank's blocks of a matrix, by the number of their first column."""

    def __init__(self, layout: Layout, dtype: np.dtype[Any]) -> None:
        piece, have = _as_matrix(holding.own_piece(layout), layout)
        self.shape = (*layout.shape, 1)[:2]
        self.width = max(1, min(_WIDTH, -(-self.shape[0] // spmd.size)))
        self.starts = range(0, self.shape[1], self.width)
        self.xp = module_of(piece)
        self.blocks: dict[int, Any] = {}
        for band in bands(self.shape, 1, self.width):
            block = recut(piece, have, band, self.xp.empty(shape_of(band), dtype))
            if block.size:
                self.blocks[band[1].start] = block

    def owner(self, start: int) -> int:
        return start // self.width % spmd.size

    def into_piece(self, layout: Layout) -> Any:
        """Turn the blocks back into this worker's piece."""
        piece = self.xp.empty(layout.piece_shape(definitions.worker_rank), layout.dtype)
        matrix, want = _as_matrix(piece, layout)
        for band in bands(self.shape, 1, self.width):
            block = self.blocks.pop(band[1].start, None)
            block = self.xp.empty(shape_of(band), layout.dtype) if block is None else block
            recut(block, band, want, matrix)
        return piece


def _as_matrix(piece: Any, layout: Layout) -> tuple[Any, Region]:
    region = layout.index(definitions.worker_rank)
    return (piece, region) if piece.ndim == 2 else (piece[:, None], (*region, slice(0, 1)))


def _sweep(
    matrix: _Columns,
    factor: Callable[[int, Any], Any],
    apply: Callable[[int, Any, Any, int, Any], None],
    extra: list[Any],
) -> None:
    """Factor each block in turn, and apply its panel to all later blocks and to the `extra` ones.

    `factor(start, panel)` returns a note that travels with the panel, for
    `apply(start, panel, note, column, block)`.
    """

    def share(start: int) -> tuple[Any, Any]:
        panel = note = None
        if start in matrix.blocks:
            panel = matrix.blocks[start][start:]
            note = factor(start, panel)
        root = matrix.owner(start)
        return spmd.broadcast(panel, root), spmd.broadcast(note, root)

    ahead = None
    for start in matrix.starts:
        (panel, note), ahead = ahead or share(start), None
        later = [(column, block) for column, block in matrix.blocks.items() if column > start]
        for column, block in [*later, *((-1, block) for block in extra)]:
            apply(start, beside(block, panel), note, column, block)
            if column == start + matrix.width:  # the others need not wait for the rest of this turn
                ahead = share(column)


def _factor_lu(start: int, panel: Any) -> tuple[Any, Any]:
    """Factor a panel. Returns the rows that its pivoting replaces, and those that replace them."""
    swaps = kernels.factor_lu(panel)
    if not to_host(panel.diagonal()).all():
        raise np.linalg.LinAlgError(
            "Singular matrix: its columns depend on each other, so there is no single solution. "
            "For a least-squares one, use scipy.sparse.linalg.lsqr(pool.linalg.operator(A), b)."
        )
    order = np.arange(start, start + len(panel))
    for row, other in enumerate(swaps):
        order[row], order[other] = order[other], order[row]
    moved = np.flatnonzero(order != np.arange(start, start + len(panel)))
    return start + moved, order[moved]


def _apply_lu(start: int, panel: Any, moves: tuple[Any, Any], _: int, block: Any) -> None:
    width = panel.shape[1]
    if len(moves[0]):
        block[beside(block, moves[0])] = block[beside(block, moves[1])]
    top = block[start : start + width]
    kernels.divide(panel[:width], top, lower=True, unit=True)
    kernels.subtract_product(block[start + width :], panel[width:], top)


def _apply_upper(start: int, upper: Any, block: Any) -> None:
    """One step of back substitution. `upper` is a block of U, down to its diagonal."""
    solved = block[start : len(upper)]
    kernels.divide(upper[start:], solved, lower=False)
    kernels.subtract_product(block[:start], upper[:start], solved)


def _substitute_few(matrix: _Columns, block: Any, root: int) -> Any:
    """Back substitution for a narrow block, which visits the owners of U. All ranks get it."""
    block = spmd.broadcast(block, root)
    for start in reversed(matrix.starts):
        if start in matrix.blocks:
            _apply_upper(start, matrix.blocks[start][: start + matrix.width], block)
        block = spmd.broadcast(block, matrix.owner(start))
    return block


def _substitute_many(matrix: _Columns, blocks: list[Any]) -> None:
    """Back substitution for each rank's own blocks, to which U is sent."""
    for start in reversed(matrix.starts):
        own = matrix.blocks[start][: start + matrix.width] if start in matrix.blocks else None
        upper = spmd.broadcast(own, matrix.owner(start))
        for block in blocks:
            _apply_upper(start, beside(block, upper), block)


def _finite_norm(matrix: _Columns) -> float:
    """The largest sum of a column's magnitudes."""
    blocks = matrix.blocks.values()
    if not all(spmd.gather(all(bool(matrix.xp.isfinite(block).all()) for block in blocks))):
        raise ConfigError("The matrix holds NaN or infinity. Find them with np.isfinite(A).")
    sums = (float(abs(block).sum(axis=0, dtype=float).max()) for block in blocks)
    return float(spmd.reduce(max, max(sums, default=0.0)))


def solve(a: Layout, b: Layout, result: Layout) -> Doubted:
    """This worker's piece of the solution."""
    matrix, sides = _Columns(a, result.dtype), _Columns(b, result.dtype)
    norm = _finite_norm(matrix)
    # For a normal random r, the length of A⁻¹r is about the norm of A⁻¹.
    random = np.random.default_rng(0).standard_normal((a.shape[0], _PROBES)).astype(result.dtype)
    probes = [matrix.xp.asarray(random)] if spmd.rank == spmd.size - 1 else []
    _sweep(matrix, _factor_lu, _apply_lu, [*sides.blocks.values(), *probes])
    if len(sides.starts) > 1:
        _substitute_many(matrix, list(sides.blocks.values()))
    elif sides.starts and matrix.starts:
        solution = _substitute_few(matrix, sides.blocks.get(0), 0)
        sides.blocks = dict.fromkeys(sides.blocks, solution)
    probed = _substitute_few(matrix, probes[0] if probes else None, spmd.size - 1)
    size = float(scipy.linalg.norm(to_host(probed).ravel(), check_finite=False))
    del matrix
    return Doubted(sides.into_piece(result), _doubt(norm * size / math.sqrt(_PROBES), result.dtype))


def _doubt(condition: float, dtype: np.dtype[Any]) -> str:
    """A warning if the matrix is near singular. Rounding hides most zero pivots."""
    if condition * float(np.finfo(dtype).eps) < 0.1:
        return ""
    return (
        f"The matrix is singular or badly scaled for {dtype}: its condition number is about "
        f"{condition:.0e}, so the solution may have no correct digit. Check it for dependent "
        "rows, scale its rows and columns, or regularise it."
    )


def _factor_cholesky(_: int, panel: Any) -> None:
    width = panel.shape[1]
    try:
        kernels.factor_cholesky(panel[:width])
    except np.linalg.LinAlgError:
        raise np.linalg.LinAlgError(
            "Matrix is not positive definite. To solve a system with it, use pool.linalg.solve."
        ) from None
    if len(panel) > width:
        below = panel[width:].T.conj().copy(order="C")
        kernels.divide(panel[:width], below, lower=True)
        panel[width:] = below.T.conj()


def _apply_cholesky(start: int, panel: Any, _: None, column: int, block: Any) -> None:
    rows = panel[column - start :]
    kernels.subtract_product(block[column:], rows, rows[: block.shape[1]].T.conj())


def cholesky(a: Layout, result: Layout) -> Any:
    """This worker's piece of the lower factor. Only the lower triangle is read, as in NumPy."""
    matrix = _Columns(a, result.dtype)
    for start, block in matrix.blocks.items():
        square = block[start : start + matrix.width]
        block[:start], square[...] = 0, matrix.xp.tril(square)
    _finite_norm(matrix)
    _sweep(matrix, _factor_cholesky, _apply_cholesky, [])
    return matrix.into_piece(result)
