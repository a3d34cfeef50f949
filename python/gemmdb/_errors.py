class Error(Exception):
    """The base of gemmdb's exceptions. A write that fails has changed nothing."""

    __module__ = "gemmdb"


class DatabaseError(Error):
    """From the engine, and not from the use of a handle."""

    __module__ = "gemmdb"


class SqlError(DatabaseError):
    """From parsing, planning or running SQL, or from rows that do not fit their table."""

    __module__ = "gemmdb"


class IntegrityError(SqlError):
    """From a row that would break a key, a CHECK or NOT NULL."""

    __module__ = "gemmdb"


class StorageError(DatabaseError):
    """From opening, reading or writing the database's folder, or from two writes in conflict."""

    __module__ = "gemmdb"


class ComputeError(DatabaseError):
    """From a product on arrays."""

    __module__ = "gemmdb"
