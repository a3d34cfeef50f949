"""What the functions of one database are doing, for the statements that call them."""

import contextlib
import threading
from collections.abc import Iterator

from ._errors import Error


class Calls:
    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._failure: BaseException | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        self._threads.add(threading.get_ident())
        try:
            yield
        except BaseException as failure:
            self._failure = failure
            raise
        finally:
            self._threads.discard(threading.get_ident())

    def refuse_reentry(self) -> None:
        """It could wait for the very statement that has called the function."""
        if self._threads and threading.get_ident() in self._threads:
            raise Error("a function that SQL has called cannot use the same database")

    def cause_of(self, error: Error) -> BaseException | None:
        """What a function has raised, if `error` reports that. It has the traceback."""
        failure = self._failure
        if failure is None or f"{type(failure).__qualname__}: {failure}" not in str(error):
            return None
        self._failure = None
        return failure
