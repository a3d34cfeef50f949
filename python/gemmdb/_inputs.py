"""Arrow from what callers hand in. A library that nobody has imported cannot have made a value."""

import decimal
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from ._outputs import is_list, of_one_length

# What is derived from a small parameter may be kept, so its owner must not be able to change it.
LARGEST_COPIED_PARAMETER_BYTES = 1 << 20
OF_LITERALS = {"gemmdb.literals": ""}


def is_a(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return library is not None and isinstance(value, tuple(getattr(library, c) for c in classes))


def is_labelled(value: object) -> bool:
    """Whether it is a column of another library, whose NULLs and types NumPy would lose."""
    return (
        isinstance(value, pa.Array | pa.ChunkedArray)
        or is_a(value, "polars", "Series")
        or is_a(value, "pandas", "Series", "Index")
        or is_a(value, "pandas.api.extensions", "ExtensionArray")
    )


def is_bare_array(data: Any) -> bool:
    """Whether it is NumPy's or turns into that, as a tensor does, and has no names of columns."""
    if type(data) is np.ndarray:
        return not data.dtype.names
    return (
        hasattr(data, "__array__")
        and not (hasattr(data, "__arrow_c_stream__") or is_labelled(data))
        and not is_a(data, "pandas", "DataFrame")
        and not getattr(getattr(data, "dtype", None), "names", None)
    )


def is_table(data: Any) -> bool:
    """Whether a variable holds rows. Any other, such as a dict of settings, SQL must not see."""
    if isinstance(data, Mapping):
        return bool(data) and all(isinstance(it, list) or has_rows(it) for it in data.values())
    return has_rows(data) or is_a(data, "polars", "LazyFrame") or is_sparse(data)


def has_rows(data: Any) -> bool:
    is_array = hasattr(data, "__array__") and getattr(data, "ndim", 1) > 0
    return not isinstance(data, type) and (is_array or hasattr(data, "__arrow_c_stream__"))


def is_sparse(data: object) -> bool:
    return is_a(data, "scipy.sparse", "sparray", "spmatrix")


def table(data: Any, marks_literals: bool = False) -> Any:
    """Something with `__arrow_c_stream__`."""
    if is_labelled(data):
        return from_columns({getattr(data, "name", None) or "v": data}, marks_literals)
    if is_a(data, "pandas", "DataFrame"):
        return from_pandas(data, marks_literals)
    if is_a(data, "polars", "DataFrame", "LazyFrame"):
        return (data.collect() if is_a(data, "polars", "LazyFrame") else data).to_arrow()
    if is_sparse(data):
        return from_sparse(data)
    if isinstance(data, Mapping):
        return from_columns(data, marks_literals)
    if isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return from_columns({it: [row.get(it) for row in data] for it in names}, marks_literals)
    if hasattr(data, "__arrow_c_stream__"):
        return data
    if is_bare_array(data):
        return numbered(data, "v", 1)
    if isinstance(data, np.ndarray):
        return from_columns({name: data[name] for name in data.dtype.names or ()}, False)
    raise TypeError(
        "data must be an Arrow table, a pandas or Polars frame, a dict of columns, a list "
        f"of dicts, a NumPy array or a SciPy sparse matrix, not {type(data).__name__}"
    )


def as_array(values: Any) -> Any:
    if is_a(values, "torch", "Tensor"):
        values = values.detach().cpu()
        return (values.float() if str(values.dtype) == "torch.bfloat16" else values).numpy()
    return values if np.ma.isMaskedArray(values) else np.asarray(values)


def column(values: Any) -> Any:
    """The first axis of an array runs along the rows, and any others within a cell."""
    array = as_array(values)
    if not 1 <= array.ndim <= 4 or 0 in array.shape[1:]:
        raise ValueError(f"the shape {array.shape} is not of values with up to three axes")
    if array.dtype.kind == "c" or array.dtype.char == "g":
        raise TypeError(f"no SQL type holds {array.dtype}")
    native = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    cells = pa.array(native.ravel())
    for size in reversed(array.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, size)
    return cells


def numbered(array: Any, name: str, first_id: int | None) -> Any:
    cells = column(array)
    ids = {} if first_id is None else {"id": np.arange(first_id, first_id + len(cells))}
    return pa.table({**ids, name: cells})


def shape_of(data: Any) -> Any:
    """A table without rows for `data`. Lists of floats that all have one length are vectors."""
    if not isinstance(data, pa.Table):
        return data.schema.empty_table()

    def kind(column: Any) -> Any:
        if pa.types.is_null(column.type):
            return pa.string()
        if is_list(column.type) and pa.types.is_floating(column.type.value_type) and len(column):
            return of_one_length(column.chunks)[0].type
        return column.type

    return pa.schema(zip(data.column_names, map(kind, data.columns), strict=True)).empty_table()


def has_integer_id(schema: Any) -> bool:
    return "id" in schema.names and pa.types.is_integer(schema.field("id").type)


def vector_column(schema: Any) -> str:
    lists = [field.name for field in schema if pa.types.is_nested(field.type)]
    if "v" not in schema.names and len(lists) != 1:
        raise ValueError("the table has no one column for that array; give {'column': array}")
    return "v" if "v" in schema.names else str(lists[0])


def from_columns(columns: Mapping[Any, Any], marks_literals: bool) -> Any:
    fields, arrays = [], []
    for name, values in columns.items():
        try:
            array = any_column(values)
        except (pa.ArrowException, TypeError, ValueError) as cause:
            raise ValueError(f"cannot read the column {name!r}: {cause}") from None
        is_literal = marks_literals and is_plain(values)
        fields.append(pa.field(str(name), array.type, metadata=OF_LITERALS if is_literal else None))
        arrays.append(array)
    return pa.table(arrays, schema=pa.schema(fields))


def any_column(values: Any) -> Any:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if is_a(values, "polars", "Series"):
        return values.to_arrow()
    if isinstance(values, str | bytes):
        raise TypeError("it is one value, not a list of them")
    if isinstance(values, list) or holds_objects(values):
        arrays = [cell for cell in values if isinstance(cell, np.ndarray) and cell.ndim]
        if arrays and len(arrays) + sum(map(is_missing, values)) == len(values):
            return from_cells(list(values), arrays)
    return column(values) if is_bare_array(values) else pa.array(values)


def holds_objects(values: Any) -> bool:
    return is_a(values, "pandas", "Series") and values.dtype == np.dtype(object)


def is_missing(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and np.isnan(cell))


def from_cells(cells: list[Any], arrays: list[Any]) -> Any:
    """A column of vectors or matrices, from `cells` that are either `arrays` or missing."""
    if len({array.shape for array in arrays}) > 1 or arrays[0].size == 0:
        return pa.array(
            [None if is_missing(cell) else cell if cell.ndim == 1 else list(cell) for cell in cells]
        )
    whole = column(np.stack(arrays))
    if len(arrays) == len(cells):
        return whole
    gaps = np.array([is_missing(cell) for cell in cells])
    return whole.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps))


def from_pandas(frame: Any, marks_literals: bool) -> Any:
    names = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if not frame.columns.is_unique:
        raise ValueError("two columns of the frame have the same name")
    indexes = {name: frame.index.get_level_values(name) for name in names}
    return from_columns({**indexes, **dict(frame.items())}, marks_literals)


def from_sparse(matrix: Any) -> Any:
    if matrix.ndim != 2:
        raise ValueError(f"a sparse matrix has two axes, not {matrix.ndim}")
    triples = matrix.tocoo()
    i, j = (np.add(positions, 1, dtype="int64") for positions in (triples.row, triples.col))
    return pa.table({"i": i, "j": j, "v": column(triples.data)})


def is_plain(value: Any) -> bool:
    """Whether it is made of Python's own numbers and lists, whose precision nobody chose."""
    if isinstance(value, list | tuple | range) or holds_objects(value):
        return all(map(is_plain, value))
    return value is None or type(value) in (bool, int, float)


def parameter(value: Any) -> tuple[Any, int]:
    """An array of just `value` and whether that is plain, or a vector's bytes and item size."""
    is_vector = type(value) is np.ndarray and value.ndim == 1 and value.dtype in ("f4", "f8")
    if is_vector and 0 < value.nbytes <= LARGEST_COPIED_PARAMETER_BYTES:
        return value.tobytes(), value.itemsize
    if is_bare_array(value) or is_labelled(value):
        array = as_array(value)
        if array.shape == (0,):
            return pa.array([array]), False
        is_small = array.nbytes <= LARGEST_COPIED_PARAMETER_BYTES
        return column((array.copy() if is_small else array)[np.newaxis]), False
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return pa.nulls(1), True
    if isinstance(value, int):
        return pa.array([decimal.Decimal(value)]), True
    try:
        cell = pa.array([list(value) if isinstance(value, range) else value])
        is_one_row = is_list(cell.type) and is_list(cell.type.value_type) and len(value) == 1
        if is_one_row and pa.types.is_floating(cell.type.value_type.value_type):
            cell = cell.cast(pa.list_(pa.list_(cell.type.value_type.value_type, len(value[0])), 1))
        return cell, is_plain(value)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as cause:
        raise TypeError(f"that {type(value).__name__} cannot be a parameter: {cause}") from None
