from __future__ import annotations

import html
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import SqlError

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    from numpy.typing import NDArray

ROWS_SHOWN = 20
ROWS_CONVERTED_AT_ONCE = 1024

Row = tuple[Any, ...]


class Result:
    """The rows of a statement. Their first 64 MiB are computed already, and the rest when read."""

    def __init__(self, rows: _native.Rows) -> None:
        self._rows = rows
        self._unfetched: Iterator[Row] | None = None

    @property
    def columns(self) -> list[str]:
        """Their names. One that would repeat has a number added, as in `id_1`."""
        return self._rows.columns()

    @property
    def description(self) -> list[tuple[str, str, None, None, None, None, None]] | None:
        """The name and the type of each column, as DB-API has them. None unless it is a query's."""
        # Polars would take FLOAT[3] for a float.
        kinds = ["ARRAY" if kind.endswith("]") else kind for kind in self._rows.types()]
        columns = zip(self.columns, kinds, strict=True)
        described = [(name, kind, None, None, None, None, None) for name, kind in columns]
        return described if self._rows.is_query() else None

    @property
    def rowcount(self) -> int:
        """How many rows a write has changed, and otherwise -1."""
        count = self._rows.count()
        return -1 if count is None else count

    def to_arrow(self) -> pyarrow.Table:
        """All the rows, without a copy."""
        import pyarrow

        self._rows.fetch_all()
        return pyarrow.RecordBatchReader.from_stream(self).read_all()

    def to_numpy(self) -> dict[str, NDArray[Any]]:
        """An array for each column, with more axes for vectors and matrices, masked where NULL.

        Numbers that need no copy are read-only.
        """
        import numpy

        columns = self._rows.numbers()
        if all(numbers for _, numbers in columns):
            return {name: numpy.asarray(numbers) for name, numbers in columns}
        from . import _outputs

        table = self.to_arrow()
        return {
            name: numpy.asarray(numbers) if numbers else _outputs.ndarray(table[name])
            for name, numbers in columns
        }

    def to_pandas(self) -> pandas.DataFrame:
        """A frame, in whose cells vectors and matrices are NumPy arrays."""
        from . import _outputs

        return _outputs.frame(self.to_arrow())

    def to_polars(self) -> polars.DataFrame:
        """A frame, in which vectors are `Array` columns."""
        import polars

        self._rows.fetch_all()
        return polars.DataFrame(self)

    def to_torch(self, device: object = "cpu") -> dict[str, Any]:
        """A tensor on `device` for each column of numbers, and a NumPy array for any other."""
        from . import _outputs

        return _outputs.tensors(self.to_numpy(), device)

    def to_scipy(self, shape: tuple[int, int] | None = None) -> Any:
        """A `csr_array` from the columns `i, j [, v]`, with positions from 1. Duplicates add."""
        from . import _outputs

        return _outputs.sparse(self.to_numpy(), shape)

    # DuckDB's names.
    arrow = fetch_arrow_table = to_arrow
    df = fetchdf = to_pandas
    fetchnumpy = to_numpy
    pl = to_polars

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int = 1) -> list[Row]:
        """The next rows. A large result is computed only as far as they reach."""
        if self._unfetched is None:
            self._unfetched = _streamed(self._rows)
        return list(itertools.islice(self._unfetched, size))

    def fetchall(self) -> list[Row]:
        """A tuple of Python values for each row, or for each that `fetchone` has not given yet."""
        return _tuples(self.to_arrow()) if self._unfetched is None else list(self._unfetched)

    def show(self) -> None:
        """Prints the first and the last rows."""
        print(self)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchall())

    def __arrow_c_schema__(self) -> object:
        return self._rows.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """Streams the rows. Those past the first 64 MiB are not kept for another reading."""
        return self._rows.__arrow_c_stream__()

    def __repr__(self) -> str:
        if not self.columns:
            return "(no result)"
        _, table, caption = self._rows.preview(ROWS_SHOWN)
        return f"{table}\n{caption}".rstrip()

    def _repr_html_(self) -> str:
        if not self.columns:
            return ""
        (headings, *rows), _, caption = self._rows.preview(ROWS_SHOWN)

        def line(tag: str, cells: list[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, body = line("th", headings), "".join(line("td", row) for row in rows)
        below = f"<p>{caption}</p>" if caption else ""
        return f"<table><thead>{head}</thead><tbody>{body}</tbody></table>{below}"


def _tuples(rows: Any) -> list[Row]:
    return list(zip(*(column.to_pylist() for column in rows.columns), strict=True))


def _streamed(rows: _native.Rows) -> Iterator[Row]:
    import pyarrow

    try:
        for batch in pyarrow.RecordBatchReader.from_stream(Result(rows)):
            for start in range(0, len(batch), ROWS_CONVERTED_AT_ONCE):
                yield from _tuples(batch.slice(start, ROWS_CONVERTED_AT_ONCE))
    except pyarrow.ArrowException as cause:
        # Arrow's streams carry only the words of an error.
        raise SqlError(str(cause)) from None
