"""`gemm` on arrays, with the shapes of NumPy's `@`."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from . import _native
from ._inputs import is_sparse
from ._outputs import Array, View


def gemm(connection: _native.Connection, a: ArrayLike, b: ArrayLike, device: str) -> Array:
    if device not in ("auto", "cpu", "gpu"):
        raise ValueError(f"device must be 'auto', 'cpu' or 'gpu', not {device!r}")
    a, b = real(a), real(b)
    left = a[np.newaxis] if a.ndim == 1 else a
    right = b[:, np.newaxis] if b.ndim == 1 else b
    stacks = {array.shape[:-2] for array in (left, right)}
    if (
        not {a.ndim, b.ndim} <= {1, 2, 3}
        or left.shape[-1] != right.shape[-2]
        or len(stacks - {(), (1,)}) > 1
    ):
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")

    dtype = np.dtype("float32" if {a.dtype.char, b.dtype.char} <= {"e", "f"} else "float64")
    shape = (*np.broadcast_shapes(*stacks), *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    if a.size == 0 or b.size == 0:
        return np.zeros(shape, dtype)
    product = connection.gemm(operand(left, dtype), operand(right, dtype), device)
    return np.asarray(View(product, product.address, shape, dtype, False))


def real(values: ArrayLike) -> Array:
    if is_sparse(values):
        raise TypeError("gemm takes dense arrays; register a sparse matrix, and join it in SQL")
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or array.dtype.char == "g" or np.ma.is_masked(values):
        raise TypeError(f"gemm takes unmasked real numbers of up to 64 bits, not {array.dtype}")
    return array


def operand(array: Array, dtype: Any) -> tuple[object, tuple[int, ...], bool]:
    """A transposed view is read as it lies."""
    is_transposed = not array.flags.c_contiguous and array.swapaxes(-1, -2).flags.c_contiguous
    stored = np.ascontiguousarray(array.swapaxes(-1, -2) if is_transposed else array, dtype)
    return pa.array(stored.ravel()), (1, *stored.shape)[-3:], is_transposed
