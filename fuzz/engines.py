"""gemmdb and DuckDB behind one interface."""

import ast
import contextlib
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import duckdb
import gemmdb

from . import dialect
from .cases import Case
from .cluster import joining
from .dataset import Dataset
from .isolation import Remote
from .outcomes import Cause, Failure, Outcome, Rows, cause_in_gemmdb

OPTIMISER_OFF = ("SET datafusion.optimizer.max_passes = 0", "SET compute.lowering = false")
_LOADING_SECONDS = 120
_NUMBER = re.compile("«(.*?)»")

_DUCKDB_CAUSES: dict[type, Cause] = {
    duckdb.InternalException: Cause.CRASH,
    duckdb.FatalException: Cause.CRASH,
    duckdb.OutOfRangeException: Cause.ARITHMETIC,
    duckdb.ConversionException: Cause.ARITHMETIC,
    duckdb.InvalidInputException: Cause.ARITHMETIC,
    duckdb.ConstraintException: Cause.CONSTRAINT,
}


class Engine(ABC):
    """A database that holds one data set. It may keep files in the working directory."""

    spellings: Mapping[str, str] = {}

    def __init__(self, is_optimised: bool) -> None:
        self.is_optimised = is_optimised

    @abstractmethod
    def open(self, dataset: Dataset) -> Iterable[str]:
        """Opens an empty database, and gives the statements that set it up."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def execute(self, sql: str) -> Rows: ...

    @abstractmethod
    def cause(self, error: Exception) -> Cause: ...

    def run(self, sql: str, target: str | None) -> Outcome:
        """The rows of a query, or those that a write returns and leaves. The write is undone."""
        try:
            if target is None:
                return self.execute(sql)
            self.execute("BEGIN")
            try:
                returned = self.execute(sql)
                marked = [("returned", *it) for it in returned if " RETURNING " in sql]
                return [*marked, *self.execute(f"SELECT * FROM {target}")]
            finally:
                self.execute("ROLLBACK")
        except Exception as error:
            return Failure(self.cause(error), str(error))


class Gemmdb(Engine):
    spellings = dict.fromkeys(("{integer_literal}", "{double_literal}"), "«{}»")

    def open(self, dataset: Dataset) -> Iterable[str]:
        self._has_parameters = dataset.has_parameters and self.is_optimised
        # One of the two is on disk, to cover both kinds of storage.
        self._database = gemmdb.connect("database" if self.is_optimised else None)
        return (*dataset.for_gemmdb(), *(joining() if self.is_optimised else OPTIMISER_OFF))

    def close(self) -> None:
        self._database.close()

    def execute(self, sql: str) -> Rows:
        if not self._has_parameters:
            return self._database.sql(_NUMBER.sub(r"\1", sql)).fetchall()
        numbers = list(dict.fromkeys(_NUMBER.findall(sql)))
        sql = _NUMBER.sub(lambda it: f"${numbers.index(it[1]) + 1}", sql)
        values = [ast.literal_eval(it) for it in numbers]
        if sql.startswith(("SELECT", "WITH", "(")):
            # The answer then comes from a plan that was kept for other values.
            with contextlib.suppress(gemmdb.Error):
                self._database.sql(sql, [it // 2 + 1 for it in values]).fetchall()
        return self._database.sql(sql, values).fetchall()

    def cause(self, error: Exception) -> Cause:
        return cause_in_gemmdb(error)


class Duckdb(Engine):
    spellings = dialect.DUCKDB_SPELLINGS

    def open(self, dataset: Dataset) -> Iterable[str]:
        self._database = duckdb.connect(config={"threads": 1, "memory_limit": "1GB"})
        optimiser = () if self.is_optimised else ("PRAGMA disable_optimizer",)
        return (*dialect.DUCKDB_SETTINGS, *dataset.for_duckdb(), *optimiser)

    def close(self) -> None:
        self._database.close()

    def execute(self, sql: str) -> Rows:
        return self._database.execute(sql).fetchall()

    def cause(self, error: Exception) -> Cause:
        return _DUCKDB_CAUSES.get(type(error), Cause.REFUSAL)


class Isolated:
    """Runs cases on `engine`, in a process of its own."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._spellings = engine.spellings
        self._timeout = timeout
        self._remote: Remote[Dataset | tuple[str, str | None], Rows] = Remote(_Server(engine))
        self._dataset: Dataset | None = None

    def __call__(self, case: Case) -> Outcome:
        if self._dataset is not case.dataset or not self._remote.is_running:
            self._dataset = case.dataset
            if isinstance(failure := self._remote(case.dataset, _LOADING_SECONDS), Failure):
                return failure
        sql = case.statement.node.render(self._spellings)
        return self._remote((sql, case.statement.target), self._timeout)

    def close(self) -> None:
        self._remote.close()


class _Server:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._is_open = False

    def __call__(self, request: Dataset | tuple[str, str | None]) -> Outcome:
        if not isinstance(request, Dataset):
            return self._engine.run(*request)
        if self._is_open:
            self._engine.close()
            os.chdir("..")
            shutil.rmtree("files")
        os.mkdir("files")
        os.chdir("files")
        self._is_open = True
        for sql in self._engine.open(request):
            if isinstance(outcome := self._engine.run(sql, None), Failure):
                return Failure(Cause.CRASH, f"the data did not load: {outcome.message}")
        return []
