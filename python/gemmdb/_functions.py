"""Python functions that SQL can call."""

import datetime
import inspect
import threading
import typing
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import _inputs, _outputs
from ._calls import Calls

TYPES: dict[object, str] = {
    bool: "BOOLEAN",
    bytes: "BLOB",
    datetime.date: "DATE",
    datetime.datetime: "TIMESTAMP(6)",
    float: "DOUBLE",
    int: "BIGINT",
    str: "VARCHAR",
}


def sql_type(given: object) -> str:
    if isinstance(given, str):
        return given
    if typing.get_origin(given) is list:
        return f"{sql_type(typing.get_args(given)[0])}[]"
    if given not in TYPES:
        raise TypeError(f"write a type as in SQL, such as 'FLOAT[384]', not as {given!r}")
    return TYPES[given]


def annotated_result(function: Callable[..., object]) -> object:
    result = None
    if inspect.isfunction(function) or inspect.ismethod(function):
        result = typing.get_type_hints(function).get("return")
    if result is None:
        raise TypeError("give return_type as in SQL, such as 'DOUBLE' or 'FLOAT[384]'")
    optional = [it for it in typing.get_args(result) if it is not type(None)]
    return optional[0] if type(None) in typing.get_args(result) and len(optional) == 1 else result


class Adapter:
    """Calls `function` for a batch of arguments. Few models can take two calls at once."""

    def __init__(
        self, function: Callable[..., Any], takes_arrays: bool, takes_nulls: bool, calls: Calls
    ) -> None:
        self._function = function
        self._takes_arrays = takes_arrays
        self._takes_nulls = takes_nulls
        self._calls = calls
        self._turn = threading.Lock()

    def __call__(self, arguments: object) -> tuple[Any, bool]:
        batch = pa.RecordBatchReader.from_stream(arguments).read_next_batch()
        columns, rows = [it.cast(_outputs.plain(it.type)) for it in batch.columns], len(batch)
        gaps = np.zeros(rows, bool)
        for column in [] if self._takes_nulls else columns:
            gaps |= pc.is_null(column).to_numpy(zero_copy_only=False)
        if gaps.all():
            return pa.nulls(rows), True
        if gaps.any():
            columns = [column.filter(~gaps) for column in columns]
        with self._turn, self._calls.running():
            values, is_plain = self._compute(columns, rows - int(gaps.sum()))
            # This also copies them, before the function's next call can fill the same array.
            return values.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps)), is_plain

    def _compute(self, columns: list[Any], rows: int) -> tuple[Any, bool]:
        if self._takes_arrays:
            given = self._function(*columns)
        else:
            cells = zip(*(column.to_pylist() for column in columns), strict=True)
            given = [self._function(*row) for row in (cells if columns else [()] * rows)]
        values = _inputs.any_column(given)
        if len(values) != rows:
            raise ValueError(f"it gave {len(values)} values for {rows} rows")
        whole = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
        return whole, _inputs.is_plain(given)
