from __future__ import annotations

import html
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow
    from numpy.typing import NDArray

ROWS_SHOWN = 20


class Result:
    """The rows of a statement. Their first 64 MiB are computed already, and the rest when read."""

    def __init__(self, rows: _native.Rows) -> None:
        self._rows = rows

    @property
    def columns(self) -> list[str]:
        """Their names. One that would repeat has a number added, as in `id_1`."""
        return self._rows.columns()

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

    def fetchall(self) -> list[tuple[Any, ...]]:
        """A tuple of Python values for each row."""
        return list(zip(*(column.to_pylist() for column in self.to_arrow().columns), strict=True))

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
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
