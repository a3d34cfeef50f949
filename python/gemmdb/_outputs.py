"""NumPy and pandas from Arrow."""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Array = NDArray[Any]


class View:
    """Shows NumPy some memory, and keeps its `owner` alive."""

    def __init__(
        self, owner: object, address: int, shape: tuple[int, ...], dtype: Any, is_read_only: bool
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, is_read_only),
            "shape": shape,
            "typestr": np.dtype(dtype).str,
        }


def ndarray(column: Any) -> Array:
    if (kind := plain(column.type)) != column.type:
        column = column.cast(kind)
    chunks = [chunk for chunk in column.chunks if len(chunk)] or [pa.array([], column.type)]
    if is_list(column.type) and not pa.types.is_fixed_size_list(column.type):
        chunks = of_one_length(chunks)
    if pa.types.is_fixed_size_list(chunks[0].type):
        size = chunks[0].type.list_size
        items = [chunk.values.slice(chunk.offset * size, len(chunk) * size) for chunk in chunks]
        flat = ndarray(pa.chunked_array(items))
        values = flat.reshape(len(column), size, *flat.shape[1:])
    else:
        values = joined([scalars(chunk) for chunk in chunks])
    if column.null_count == 0:
        return values
    is_null = column.is_null().to_numpy().reshape(-1, *[1] * (values.ndim - 1))
    return np.ma.MaskedArray(values, np.ma.getmaskarray(values) | is_null)


def plain(kind: Any) -> Any:
    """`kind` without the views and extensions that pyarrow cannot convert."""
    if isinstance(kind, pa.BaseExtensionType):
        return plain(kind.storage_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, plain(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain(field.type)) for field in kind])
    if not (is_list(kind) or pa.types.is_fixed_size_list(kind)):
        return kind
    item = kind.value_field.with_type(plain(kind.value_type))
    if pa.types.is_large_list(kind):
        return pa.large_list(item)
    return pa.list_(item, getattr(kind, "list_size", -1))


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def of_one_length(chunks: list[Any]) -> list[Any]:
    """Lists as vectors, if they all have one length."""
    lengths = pc.unique(pc.list_value_length(pa.chunked_array(chunks))).drop_null().to_pylist()
    if len(lengths) != 1 or lengths[0] == 0:
        return chunks
    return [chunk.cast(pa.list_(chunk.type.value_field, lengths[0])) for chunk in chunks]


def scalars(chunk: Any) -> Array:
    if pa.types.is_dictionary(chunk.type):
        chunk = chunk.dictionary_decode()
    if chunk.null_count and (pa.types.is_integer(chunk.type) or pa.types.is_boolean(chunk.type)):
        # Arrow would turn them into floats or objects to make room for the NULLs.
        chunk = chunk.fill_null(pa.scalar(0).cast(chunk.type))
    return np.asarray(chunk.to_numpy(zero_copy_only=False))


def joined(parts: list[Array]) -> Array:
    """Batches are mostly slices of one array, and then need no copy."""
    if len(parts) == 1:
        return parts[0]
    shape, dtype = (sum(map(len, parts)),), parts[0].dtype
    ends = ((a.ctypes.data + a.nbytes, b.ctypes.data) for a, b in pairwise(parts))
    if dtype.kind in "fiu" and all(end == start for end, start in ends):
        return np.asarray(View(parts, parts[0].ctypes.data, shape, dtype, True))
    return np.concatenate(parts)


def frame(table: Any) -> Any:
    import pandas

    def series(column: Any) -> Any:
        if pa.types.is_integer(column.type) and column.null_count:
            values = ndarray(column)
            return pandas.arrays.IntegerArray(np.ma.getdata(values), np.ma.getmaskarray(values))
        is_matrix = pa.types.is_fixed_size_list(column.type) and column.type.value_type.num_fields
        if is_matrix and not np.ma.is_masked(values := ndarray(column)):
            return pandas.Series(list(values), dtype=object)
        return column.cast(plain(column.type)).to_pandas()

    return pandas.DataFrame({name: series(table[name]) for name in table.column_names})


def tensors(arrays: dict[str, Array], device: object) -> dict[str, Any]:
    """Columns that are not numbers stay NumPy's."""
    import torch

    def tensor(name: str, array: Array) -> Any:
        if array.dtype.kind not in "biuf":
            return array
        values = whole(name, array)
        # PyTorch has no tensors that are read-only.
        return torch.from_numpy(values if values.flags.writeable else values.copy()).to(device)

    return {name: tensor(name, array) for name, array in arrays.items()}


def whole(name: str, array: Array) -> Array:
    if np.ma.is_masked(array):
        raise ValueError(f"the column {name!r} has NULLs; filter them out, or use coalesce")
    return np.asarray(array)


def sparse(arrays: dict[str, Array], shape: tuple[int, int] | None) -> Any:
    from scipy.sparse import csr_array

    ends = ["i", "j"] if {"i", "j"} <= set(arrays) else []
    columns = [whole(name, arrays[name]) for name in dict.fromkeys([*ends, *arrays])]
    kinds = "".join(column.dtype.kind if column.ndim == 1 else "O" for column in columns)
    if len(kinds) not in (2, 3) or set(kinds[:2]) - set("iu") or set(kinds) - set("biuf"):
        raise ValueError("a sparse matrix needs the columns i, j [, v]: two integers and a number")
    i, j, *values = columns
    if len(i) and min(i.min(), j.min()) < 1:
        raise ValueError("positions count from 1; select i + 1 and j + 1")
    shape = shape or (int(i.max(initial=0)), int(j.max(initial=0)))
    v = values[0] if values else np.ones(len(i))
    # Duplicates add, which would wrap around in a narrow type.
    v = v.astype("int64") if v.dtype.kind in "iu" and v.itemsize < 8 else v
    return csr_array((v, (i - 1, j - 1)), shape=shape)
