"""Connections. NumPy and pyarrow are slow to import, so that waits until an array needs them."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from . import _native, _variables
from ._calls import Calls
from ._cursor import Cursor, Parameters
from ._errors import SqlError
from ._gate import Gate
from ._result import Result

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

Device = Literal["auto", "cpu", "gpu"]
Path = str | os.PathLike[str] | None


def connect(path: Path = None, read_only: bool = False, *, database: Path = None) -> Database:
    """Opens the database in the folder `path`, or creates it there. Without one it is in memory.

    One process can write to a folder. Any number can open it `read_only` beside that.
    """
    if path is not None and database is not None:
        raise TypeError("database is DuckDB's name for path; give one of them")
    folder = database if path is None else path
    folder = None if folder == ":memory:" else folder
    if read_only and folder is None:
        raise ValueError("read_only needs the path of a database")
    return Database(_native.Connection(folder, read_only))


def gemm(a: ArrayLike, b: ArrayLike, *, device: Device = "auto") -> NDArray[Any]:
    """`a @ b`, on whichever device is faster. See `Database.gemm`."""
    return _database_of(os.getpid()).gemm(a, b, device=device)


def sql(query: str, params: Parameters = None) -> Result:
    """Runs `query` in a database in memory, which this process keeps. See `Database.sql`."""
    return _database_of(os.getpid()).sql(query, params)


@functools.cache
def _database_of(process: int) -> Database:
    return connect()


class Database(Cursor):
    """A handle from `connect`. Threads may share one, and then share its transaction."""

    def __init__(self, connection: _native.Connection) -> None:
        super().__init__()
        self._connection = connection
        self._numbering = threading.Lock()
        self._calls = Calls()
        self._gate = Gate()

    def sql(self, query: str, params: Parameters = None) -> Result:
        """Runs the statements of `query`, and gives the result of the last.

        `?`, or `$1`, `$2` and so on, stand for a list of `params`, and `$name` for those of a dict.
        A NumPy array is a vector or a matrix of its own precision. A plain number or list is like
        a literal, which a FLOAT column accepts. A name that is no table may be a variable of yours.
        """
        find_table = functools.partial(_variables.table_in, _variables.caller())
        return self._run(query, _in_order(query, params), find_table)

    query = sql

    def _run(self, query: str, params: Sequence[object], find: Callable[[str], object]) -> Result:
        self._calls.refuse_reentry()
        try:
            with self._gate:
                rows = self._connection.sql(query, [_parameter(value) for value in params], find)
        except SqlError as error:
            error.__cause__ = self._calls.cause_of(error)
            raise
        self._warn(stacklevel=4)
        return Result(rows)

    def begin(self) -> None:
        """Starts a transaction. Outside one, each statement commits by itself."""
        self.sql("BEGIN")

    def commit(self) -> None:
        """Commits this handle's transaction, if it has one."""
        self._end("COMMIT")

    def rollback(self) -> None:
        """Undoes this handle's transaction, if it has one."""
        self._end("ROLLBACK")

    def _end(self, statement: str) -> None:
        with self._gate:
            if self._connection.is_in_transaction():
                self.sql(statement)

    @contextlib.contextmanager
    def _atomically(self) -> Iterator[None]:
        self._calls.refuse_reentry()
        with self._gate.alone():
            if self._connection.is_in_transaction():
                yield
                return
            self.begin()
            try:
                yield
                self.commit()
            finally:
                self.rollback()

    def create_function(
        self,
        name: str,
        function: Callable[..., Any],
        parameters: Sequence[object] | None = None,
        return_type: object = None,
        *,
        type: Literal["native", "arrow"] = "native",
        null_handling: Literal["default", "special"] = "default",
        side_effects: bool = False,
    ) -> Database:
        """Lets SQL call `function`: for each row with Python values, or with `type="arrow"` for
        each batch with pyarrow arrays. It then gives an array or a list with a value for each row.

        Types are written as in SQL. A row with a NULL argument gives NULL without a call, unless
        `null_handling` is "special". With `side_effects`, equal calls are not merged into one.
        """
        from . import _functions

        if type not in ("native", "arrow") or null_handling not in ("default", "special"):
            raise ValueError(
                'type is "native" or "arrow", and null_handling "default" or "special"'
            )
        if not callable(function):
            raise TypeError(f"{function!r} is not a function")
        result = _functions.sql_type(return_type or _functions.annotated_result(function))
        types = None if parameters is None else [_functions.sql_type(it) for it in parameters]
        call = _functions.Adapter(
            function, type == "arrow", null_handling == "special", self._calls
        )
        self._connection.create_function(name, call, (types, result), side_effects)
        return self

    def remove_function(self, name: str) -> None:
        """Undoes `create_function`."""
        self._connection.remove_function(name)

    def register(self, name: str, data: object) -> None:
        """Lets queries read `data` as the table `name`, in place wherever its layout allows.

        It may be an Arrow table or stream, a pandas or Polars frame, a dict of columns, a list of
        dicts, a NumPy array (as `id, v`) or a SciPy sparse matrix (as `i, j, v`).
        """
        from . import _inputs

        self._connection.register(name, _inputs.table(data))

    def unregister(self, name: str) -> None:
        """Undoes `register`."""
        self._connection.unregister(name)

    def append(self, name: str, data: object, *, create: bool = False) -> int:
        """Copies all the rows of `data` into the table `name`, or none, and gives their number.

        It takes what `register` does, and matches columns by name. A NumPy array goes into `v`, or
        into the only column of vectors; if there is an `id`, it counts on from the largest. With
        `create`, a table that does not exist is made with the columns of `data`.
        """
        from . import _inputs

        self._calls.refuse_reentry()
        create = create and not self._has_table(name)
        if isinstance(data, list | tuple) and not data and not create:
            return 0
        rows = data if _inputs.is_bare_array(data) else _inputs.table(data, marks_literals=True)
        try:
            with self._gate:
                return self._create_and_append(name, rows) if create else self._append(name, rows)
        except SqlError as error:
            # No SQL of the caller's is involved, to show or to put a CAST in.
            message = re.sub(r"\nline 1: (SELECT|CREATE) .*", "", str(error), flags=re.DOTALL)
            message = re.sub(r"write CAST\(.*", 'convert it with .astype("float32")', message)
            if re.match(r"table .* (does not exist|not found)", message):
                message += "\nappend(…, create=True) makes the table"
            raise error.__class__(message) from None

    def _has_table(self, name: str) -> bool:
        with contextlib.suppress(SqlError):
            return bool(self._run(f"DESCRIBE {_native.quoted(name)}", (), lambda _: None))
        return False

    def _append(self, name: str, rows: object) -> int:
        from . import _inputs

        if not _inputs.is_bare_array(rows):
            return self._connection.append(name, rows)
        with self._numbering:
            return self._connection.append(name, self._numbered(rows, _native.quoted(name)))

    def _create_and_append(self, name: str, rows: object) -> int:
        import pyarrow

        from . import _inputs

        if not isinstance(rows, pyarrow.Table) and not _inputs.is_bare_array(rows):
            rows = pyarrow.RecordBatchReader.from_stream(rows)
        shape = _inputs.shape_of(_inputs.table(rows))
        if not shape.column_names:
            raise ValueError("without a row, there are no columns to make the table with")
        create = f'CREATE TABLE IF NOT EXISTS {_native.quoted(name)} AS FROM "rows to append"'
        # A stream may read from this handle, so it cannot be kept out of it meanwhile.
        is_inside = self._connection.is_in_transaction()
        with contextlib.ExitStack() as stack:
            handle = self if is_inside else stack.enter_context(self.cursor())
            if not is_inside:
                stack.enter_context(handle._atomically())
            handle._run(create, (), lambda _: shape)
            return handle._append(name, rows)

    def _numbered(self, array: object, table: str) -> object:
        from . import _inputs

        def select(what: str) -> Result:
            return self._run(f"SELECT {what}", (), lambda _: None)

        schema, first_id = select(f"* FROM {table} LIMIT 0").to_arrow().schema, None
        if _inputs.has_integer_id(schema):
            first_id = 1 + select(f"coalesce(max(id), 0) FROM {table}").fetchall()[0][0]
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
        other._numbering, other._calls = self._numbering, self._calls
        return other

    def close(self) -> None:
        """Rolls back an open transaction. Closing the last handle lets others open the folder."""
        self._connection.close()

    def __enter__(self) -> Database:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _warn(self, stacklevel: int = 3) -> None:
        for message in self._connection.take_warnings():
            warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)


def _in_order(query: str, params: Parameters) -> Sequence[object]:
    if isinstance(params, list | tuple | None):
        return params or ()
    if not isinstance(params, Mapping):
        raise TypeError(f"params must be a list, as in [value], not {type(params).__name__}")
    names = _native.parameter_names(query)
    if missing := [name for name in names if name not in params]:
        raise SqlError(f"no value was given for the parameter ${missing[0]}")
    return [params[name] for name in names]


def _parameter(value: object) -> object:
    if type(value) is int and -(2**63) <= value < 2**63:
        return value
    if value is None or type(value) in (bool, float, str):
        return value
    from . import _inputs

    return _inputs.parameter(value)
