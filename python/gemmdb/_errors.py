class Error(Exception):
    """The base of gemmdb's exceptions. A write that fails has changed nothing."""

    __module__ = "gemmdb"


class SqlError(Error):
    """From parsing, planning or running SQL, or from rows that do not fit their table."""

    __module__ = "gemmdb"


class StorageError(Error):
    """From opening, reading or writing the database's folder, or from two writes in conflict."""

    __module__ = "gemmdb"


class ComputeError(Error):
    """From a product on arrays."""

    __module__ = "gemmdb"
