"""gemmdb with lowering off, on the CPU and on the GPU."""

from contextlib import suppress
from dataclasses import dataclass
from enum import Enum

import gemmdb
import numpy as np

from ..cluster import joining
from ..outcomes import Cause, Failure, Rows, cause_in_gemmdb
from .bounds import FLOAT
from .composer import Parameter, Statement
from .dataset import Table


class Mode(Enum):
    """Each has the statements that choose it."""

    PLAIN = "SET compute.lowering = false; SET compute.device = 'cpu'"
    CPU = "SET compute.device = 'cpu'"
    GPU = "SET compute.device = 'gpu'"


@dataclass(frozen=True)
class Request:
    mode: Mode
    settings: tuple[str, ...]
    tables: tuple[Table, ...]
    statement: Statement


@dataclass(frozen=True)
class Answer:
    types: tuple[str, ...]
    rows: Rows
    kernels: tuple[tuple[str, str], ...] = ()
    """The device of each call, and the reason for it."""


class Server:
    """A database for each mode. They stay open, because a GPU is slow to open."""

    def __init__(self) -> None:
        self._sessions: dict[Mode, _Session] = {}

    def __call__(self, request: Request) -> Answer | Failure:
        try:
            if request.mode not in self._sessions:
                self._sessions[request.mode] = _Session(request.mode)
            session = self._sessions[request.mode]
            session.load(request.settings, request.tables)
        except Exception as error:
            return Failure(Cause.CRASH, f"the data did not load: {error}")
        try:
            return session.run(request.statement)
        except Exception as error:
            return Failure(cause_in_gemmdb(error), str(error))


class _Session:
    def __init__(self, mode: Mode) -> None:
        self._mode, joined = mode, () if mode is Mode.PLAIN else joining()
        self._database = gemmdb.connect(mode.name if joined else None)
        self._database.sql("; ".join((mode.value, *joined)))
        self._settings: tuple[str, ...] = ()
        self._tables: dict[str, Table] = {}
        self._decided: int | None = 0
        """The id of the latest decision, if that is known."""

    def load(self, settings: tuple[str, ...], tables: tuple[Table, ...]) -> None:
        if settings != self._settings:
            self._database.sql("; ".join(settings))
            self._settings = settings
        for table in tables:
            if self._tables.get(table.name) != table:
                self._database.sql("; ".join(table.create()))
                self._tables[table.name] = table
                # Workers read some tables from their files, and are sent the others.
                if joining() and len(table.rows) % 2:
                    self._database.sql("CHECKPOINT")

    def run(self, statement: Statement) -> Answer:
        sql, is_explained = statement.sql, statement.sql.startswith("EXPLAIN")
        if statement.parameters and self._mode is not Mode.PLAIN and not is_explained:
            # The answer then comes from a plan that was kept for other values.
            self._decided = None
            with suppress(gemmdb.Error):
                self._database.sql(
                    sql, [_argument(it, 2) for it in statement.parameters]
                ).to_arrow()
        decided, self._decided = self._decided, None
        if decided is None:
            [(decided,)] = self._database.sql("SELECT coalesce(max(id), 0) FROM system.decisions")
        result = self._database.sql(sql, [_argument(it) for it in statement.parameters])
        types, rows = tuple(map(str, result.to_arrow().schema.types)), result.fetchall()
        latest = "SELECT id, device, reason FROM system.decisions WHERE id > $1"
        calls = [] if is_explained else self._database.sql(latest, [decided]).fetchall()
        self._decided = max((id for id, *_ in calls), default=decided)
        return Answer(types, rows, tuple((device, reason) for _, device, reason in calls))


def _argument(parameter: Parameter, factor: int = 1) -> object:
    if not parameter.shape:
        return factor * parameter.value
    return factor * np.array(parameter.value, "float32" if parameter.bits == FLOAT else "float64")
