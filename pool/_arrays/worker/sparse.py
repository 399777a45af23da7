"""The rows of a sparse matrix, on the workers."""

import importlib
from typing import Any

import numpy as np

from pool._arrays.layout import Layout
from pool._arrays.worker import gpu, holding
from pool._arrays.worker.recutting import recut, whole
from pool._gpu.moving import to_device
from pool._serialization import definitions


def fits_gpu(dtype: np.dtype[Any]) -> bool:
    """Whether CuPy computes with sparse matrices of that type."""
    return dtype.char in "fdFD"


def on_host(rows: Any) -> Any:
    return rows.get() if gpu.is_cupys(type(rows)) else rows


def keep(layout: Layout, rows: Any) -> Any:
    """A copy of this worker's rows, as CSR on the layout's device."""
    if not layout.on_gpu or definitions.worker_rank not in layout.sizes:
        return on_host(rows).tocsr().astype(layout.dtype)
    with gpu.computing("taking its rows of a sparse matrix"):
        library = importlib.import_module("cupyx.scipy.sparse")
        return library.csr_matrix(rows.tocsr(), dtype=layout.dtype, copy=True)


def multiply(rows: Any, right: Layout, dtype: np.dtype[Any]) -> Any:
    """This worker's rows of a product. It needs the whole of the dense factor."""
    have = right.index(definitions.worker_rank)
    factor = recut(holding.own_piece(right), have, whole(right.shape))
    factor = to_device(factor) if gpu.is_cupys(type(rows)) else factor
    return (rows @ factor).astype(dtype, copy=False)
