"""Connections. NumPy and pyarrow are slow to import, so that waits until an array needs them."""

from __future__ import annotations

import functools
import os
import re
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._errors import SqlError
from ._result import Result

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Device = Literal["auto", "cpu", "gpu"]


def connect(path: str | os.PathLike[str] | None = None, *, read_only: bool = False) -> Database:
    """Opens the database in the folder `path`, or creates it there. Without one it is in memory.

    One process can write to a folder. Any number can open it `read_only` beside that.
    """
    folder = None if path == ":memory:" else path
    if read_only and folder is None:
        raise ValueError("read_only needs the path of a database")
    return Database(_native.Connection(folder, read_only))


def gemm(a: ArrayLike, b: ArrayLike, *, device: Device = "auto") -> NDArray[Any]:
    """`a @ b`, on whichever device is faster. See `Database.gemm`."""
    return _database_of(os.getpid()).gemm(a, b, device=device)


@functools.cache
def _database_of(process: int) -> Database:
    return connect()


class Database:
    """A handle from `connect`. Threads may share one, and then share its transaction."""

    def __init__(self, connection: _native.Connection) -> None:
        self._connection = connection
        self._numbering = threading.Lock()

    def sql(self, query: str, params: Sequence[object] | None = None) -> Result:
        """Runs the statements of `query`, and gives the result of the last.

        `$1`, `$2` and so on stand for `params`. A NumPy array is a vector or a matrix of its own
        precision. A plain number or list is like a literal, which a FLOAT column accepts.
        """
        if not isinstance(params, list | tuple | None):
            raise TypeError(f"params must be a list, as in [value], not {type(params).__name__}")
        rows = self._connection.sql(query, [_parameter(value) for value in params or ()])
        self._warn()
        return Result(rows)

    def register(self, name: str, data: object) -> None:
        """Lets queries read `data` as the table `name`, in place wherever its layout allows.

        It may be an Arrow table or stream, a pandas or Polars frame, a dict of columns, a NumPy
        array (as `id, v`) or a SciPy sparse matrix (as `i, j, v`). Positions count from 1.
        """
        from . import _inputs

        self._connection.register(name, _inputs.table(data))

    def unregister(self, name: str) -> None:
        """Undoes `register`."""
        self._connection.unregister(name)

    def append(self, name: str, data: object) -> int:
        """Copies all the rows of `data` into the table `name`, or none, and gives their number.

        It takes what `register` does, and matches columns by name. A NumPy array goes into `v`, or
        into the only column of vectors; if there is an `id`, it counts on from the largest.
        """
        from . import _inputs

        try:
            if not _inputs.is_bare_array(data):
                return self._connection.append(name, _inputs.table(data, marks_literals=True))
            with self._numbering:
                return self._connection.append(name, self._numbered(data, _native.quoted(name)))
        except SqlError as error:
            # No SQL of the caller's is involved, to show or to put a CAST in.
            message = re.sub(r"\nline 1: SELECT .*", "", str(error), flags=re.DOTALL)
            raise SqlError(
                re.sub(r"write CAST\(.*", 'convert it with .astype("float32")', message)
            ) from None

    def _numbered(self, array: object, table: str) -> object:
        from . import _inputs

        schema, first_id = self.sql(f"SELECT * FROM {table} LIMIT 0").to_arrow().schema, None
        if _inputs.has_integer_id(schema):
            first_id = 1 + self.sql(f"SELECT coalesce(max(id), 0) FROM {table}").fetchall()[0][0]
        return _inputs.numbered(array, _inputs.vector_column(schema), first_id)

    def gemm(self, a: ArrayLike, b: ArrayLike, *, device: Device = "auto") -> NDArray[Any]:
        """`a @ b` for vectors, matrices or stacks of matrices, within this database's budgets.

        It is float32 if both are float32 or float16, and otherwise float64.
        """
        from . import _products

        product = _products.gemm(self._connection, a, b, device)
        self._warn()
        return product

    def cursor(self) -> Database:
        """Another handle to the same database, with its own transaction and temporary tables."""
        other = Database(self._connection.duplicate())
        other._numbering = self._numbering
        return other

    def close(self) -> None:
        """Rolls back an open transaction. Closing the last handle lets others open the folder."""
        self._connection.close()

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warn(self) -> None:
        for message in self._connection.take_warnings():
            warnings.warn(message, RuntimeWarning, stacklevel=3)


def _parameter(value: object) -> object:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if value is None or type(value) in (bool, float, str):
        return value
    from . import _inputs

    return _inputs.parameter(value)
