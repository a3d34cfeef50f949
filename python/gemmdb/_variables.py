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
    """The variable `name` as a table, or None. Failing that, one in another letter case."""
    if frame is None:
        return None
    variables = ChainMap(dict(frame.f_locals), frame.f_globals.copy())
    alike = [it for it in variables if str(it).lower() == name.lower()]
    if name not in variables and len(alike) != 1:
        return None
    import pyarrow

    from . import _inputs

    data = variables[name if name in variables else alike[0]]
    if isinstance(data, pyarrow.RecordBatchReader):
        raise TypeError(f"the stream {name} can be read only once; register or append it")
    return _inputs.table(data) if _inputs.is_table(data) else None
