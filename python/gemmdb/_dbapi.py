"""The names that DB-API 2.0 (PEP 249) asks of a module."""

import datetime

from ._errors import ComputeError, Error, SqlError, StorageError

apilevel = "2.0"
paramstyle = "qmark"
threadsafety = 2

DataError = NotSupportedError = ProgrammingError = SqlError
InterfaceError = Error
InternalError = ComputeError
OperationalError = StorageError
Warning = RuntimeWarning

Binary = bytes
Date = datetime.date
Time = datetime.time
Timestamp = datetime.datetime
DateFromTicks = Date.fromtimestamp
TimestampFromTicks = Timestamp.fromtimestamp


def TimeFromTicks(ticks: float) -> datetime.time:
    return TimestampFromTicks(ticks).time()


class Kind:
    """Equals the name of each type of its kind, as `description` has those."""

    def __init__(self, names: str) -> None:
        self._names = frozenset(names.split())

    def __eq__(self, other: object) -> bool:
        return other is self or str(other).partition("(")[0] in self._names

    def __hash__(self) -> int:
        return hash(self._names)


BINARY = Kind("BLOB")
DATETIME = Kind("DATE TIME TIMESTAMP TIMESTAMPTZ")
NUMBER = Kind(
    "TINYINT SMALLINT INT BIGINT UTINYINT USMALLINT UINTEGER UBIGINT HALF FLOAT DOUBLE DECIMAL"
)
ROWID = Kind("")
STRING = Kind("VARCHAR")

__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "DataError",
    "Date",
    "DateFromTicks",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "paramstyle",
    "threadsafety",
]
