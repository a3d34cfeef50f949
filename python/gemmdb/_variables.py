"""The caller's frames and arrays, as tables by their names."""

import sys
from collections import ChainMap
from types import FrameType


def caller() -> FrameType | None:
    """The innermost frame outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame


def table_in(frame: FrameType | None, name: str) -> object:
    """The variable `name` as a table, or None if it is no such thing. SQL folds the letter case."""
    if frame is None:
        return None
    variables = ChainMap(dict(frame.f_locals), frame.f_globals.copy())
    alike = [name] if name in variables else [it for it in variables if str(it).lower() == name]
    if len(alike) != 1:
        return None
    from . import _inputs

    data = variables[alike[0]]
    return _inputs.table(data) if _inputs.is_table(data) else None
