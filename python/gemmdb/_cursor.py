"""The half of a handle that DB-API calls a cursor: it keeps the result of `execute`."""

from __future__ import annotations

import contextlib
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ._errors import Error
from ._result import Result, Row

Parameters = Sequence[object] | Mapping[str, object] | None
Self = TypeVar("Self", bound="Cursor")


def _of_result(name: str) -> Callable[..., Any]:
    def method(self: Cursor, *arguments: object, **options: object) -> Any:
        return getattr(self._result(), name)(*arguments, **options)

    method.__doc__ = getattr(Result, name).__doc__
    return method


class Latest(threading.local):
    """Threads that share a handle each fetch their own rows."""

    result: Result | None = None
    rowcount = -1


class Cursor(ABC):
    arraysize = 1

    def __init__(self) -> None:
        self._latest = Latest()

    @abstractmethod
    def sql(self, query: str, params: Parameters = None) -> Result: ...

    @abstractmethod
    def _atomically(self) -> contextlib.AbstractContextManager[None]: ...

    def execute(self: Self, query: str, parameters: Parameters = None) -> Self:
        """Runs `query` as `sql` does, and gives this handle, from which its rows are fetched."""
        self._latest.result, self._latest.rowcount = None, -1
        result = self.sql(query, parameters)
        self._latest.result, self._latest.rowcount = result, result.rowcount
        return self

    def executemany(self: Self, query: str, parameters: Iterable[Parameters]) -> Self:
        """Runs `query` with each set of `parameters`. Outside a transaction it is one write."""
        self._latest.result, self._latest.rowcount = None, -1
        rows = parameters.tolist() if hasattr(parameters, "tolist") else list(parameters)
        with self._atomically():
            counts = [self.execute(query, each).rowcount for each in rows]
        self._latest.rowcount = -1 if -1 in counts else sum(counts)
        return self

    @property
    def description(self) -> list[tuple[str, str, None, None, None, None, None]] | None:
        """The name and the type of each column of the latest query."""
        return self._latest.result.description if self._latest.result else None

    @property
    def rowcount(self) -> int:
        """How many rows the latest write has changed, and otherwise -1."""
        return self._latest.rowcount

    def fetchone(self) -> Row | None:
        """The next row, or None after the last."""
        return self._result().fetchone()

    def fetchmany(self, size: int | None = None) -> list[Row]:
        """The next `size` rows, or the next `arraysize`."""
        return self._result().fetchmany(self.arraysize if size is None else size)

    def fetchall(self) -> list[Row]:
        """The rows that are left."""
        return self._result().fetchmany(sys.maxsize)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.fetchone, None)

    arrow = fetch_arrow_table = to_arrow = _of_result("to_arrow")
    df = fetchdf = to_pandas = _of_result("to_pandas")
    fetchnumpy = to_numpy = _of_result("to_numpy")
    pl = to_polars = _of_result("to_polars")
    to_scipy = _of_result("to_scipy")
    to_torch = _of_result("to_torch")

    def setinputsizes(self, sizes: object) -> None:  # noqa: B027
        """Does nothing, as DB-API allows."""

    def setoutputsize(self, size: object, column: object = None) -> None:  # noqa: B027
        """Does nothing, as DB-API allows."""

    def _result(self) -> Result:
        if self._latest.result is None:
            raise Error("there is no result to fetch; call execute first")
        return self._latest.result
