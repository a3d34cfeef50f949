"""An embedded SQL database for vectors, matrices and graphs, on the GPU or the CPU."""

import atexit
import os

from . import _dbapi
from ._database import Database, connect, gemm, sql
from ._dbapi import *  # noqa: F403
from ._errors import ComputeError, DatabaseError, Error, IntegrityError, SqlError, StorageError
from ._native import VERSION as _VERSION
from ._native import dismiss_readers as _dismiss_readers
from ._result import Result

__version__ = _VERSION
__all__ = [
    "ComputeError",
    "Database",
    "DatabaseError",
    "Error",
    "IntegrityError",
    "Result",
    "SqlError",
    "StorageError",
    "connect",
    "gemm",
    "sql",
]
__all__ += _dbapi.__all__

atexit.register(_dismiss_readers)

if "XDG_RUNTIME_DIR" not in os.environ:
    # Mesa's layer that orders adapters by display would complain that there is none.
    os.environ.setdefault("NODEVICE_SELECT", "1")
