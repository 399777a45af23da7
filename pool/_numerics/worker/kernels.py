"""The dense steps of a factorisation, by LAPACK and BLAS or by CuPy.

Arrays are in C order, and are changed in place. BLAS sees each as its transpose, which spares the
copies that SciPy would make.
"""

import importlib
import warnings
from typing import Any

import numpy as np
import scipy.linalg

from pool._gpu.moving import cupy, is_gpu_array, to_host


def _cupy_linalg() -> Any:
    return importlib.import_module("cupyx.scipy.linalg")


def factor_lu(panel: Any) -> Any:
    """Factor a tall panel with partial pivoting, and return LAPACK's row swaps."""
    if is_gpu_array(panel):
        with warnings.catch_warnings(action="ignore"):  # the caller looks for a zero pivot
            panel[...], swaps = _cupy_linalg().lu_factor(panel, check_finite=False)
        return to_host(swaps)
    panel[...], swaps, _ = scipy.linalg.get_lapack_funcs("getrf", [panel])(panel)
    return swaps


def factor_cholesky(square: Any) -> None:
    """Replace a matrix by its lower factor, or raise LinAlgError."""
    if is_gpu_array(square):
        xp, below = cupy(), cupy().tril(square, -1)
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            square[...] = xp.linalg.cholesky(xp.tril(square) + below.conj().T)
    else:
        square[...] = np.linalg.cholesky(square)


def divide(triangle: Any, values: Any, *, lower: bool, unit: bool = False) -> None:
    """Replace `values` by the solution of `triangle @ x = values`."""
    if is_gpu_array(values):
        solve = _cupy_linalg().solve_triangular
        values[...] = solve(triangle, values, lower=lower, unit_diagonal=unit)
    elif values.size:
        trsm = scipy.linalg.get_blas_funcs("trsm", [values])
        options = {"side": 1, "lower": not lower, "diag": unit, "overwrite_b": True}
        _store(values, trsm(1, triangle.T, values.T, **options))


def subtract_product(values: Any, left: Any, right: Any) -> None:
    """`values -= left @ right`."""
    if not values.size:
        return
    if is_gpu_array(values):
        values -= left @ right
    else:
        gemm = scipy.linalg.get_blas_funcs("gemm", [values])
        _store(values, gemm(-1, right.T, left.T, 1, values.T, overwrite_c=True))


def _store(values: Any, transposed: Any) -> None:
    if not np.may_share_memory(values, transposed):  # SciPy does not promise to overwrite
        values[...] = transposed.T
