"""The progress of long work, in a terminal or a notebook."""

import contextlib
import sys
import threading

WIDTH = 79


def show(line: str) -> None:
    """Replaces the line that was shown last. Other threads' work stays silent."""
    if threading.current_thread() is not threading.main_thread():
        return
    # A stream that is closed or missing must not fail the query.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        if sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel"):
            sys.stderr.write(f"\r{line[:WIDTH]:{WIDTH}}\r")
            sys.stderr.flush()
