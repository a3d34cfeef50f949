"""Keeps other threads' statements out of a transaction that they did not ask for."""

import contextlib
import threading
from collections.abc import Iterator


class Gate:
    """Any number pass it `with gate`, unless another thread has it alone."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._passing = 0
        self._owner: int | None = None

    def __enter__(self) -> None:
        with self._changed:
            while self._owner not in (None, threading.get_ident()):
                self._changed.wait()
            self._passing += 1

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._passing -= 1
            self._changed.notify_all()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._owner is None and not self._passing)
            self._owner = threading.get_ident()
        try:
            yield
        finally:
            with self._changed:
                self._owner = None
                self._changed.notify_all()
