"""An engine in a process of its own, so that a crash or a hang costs only one statement."""

import multiprocessing
import os
import re
import signal
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from .cases import Case
from .dataset import Dataset
from .engines import Engine
from .outcomes import Cause, Failure, Outcome

PROCESSES = multiprocessing.get_context("spawn")
_LOADING_SECONDS = 120
_PANIC = re.compile(r"panicked at \S*?(\w+/\w+\.rs:\d+):\d+:\n(.*)")


class Isolated:
    """Runs cases on `engine`. The process starts when it is needed, and again after a crash."""

    def __init__(self, engine: Engine, timeout: float) -> None:
        self._engine = engine
        self._timeout = timeout
        self._child: _Child | None = None

    def __call__(self, case: Case) -> Outcome:
        child = self._child = self._child or _Child(self._engine)
        outcome: Outcome = []
        if child.dataset is not case.dataset:
            outcome = child.ask(case.dataset, _LOADING_SECONDS)
            child.dataset = case.dataset
        if not isinstance(outcome, Failure):
            sql = case.statement.node.render(self._engine.spellings)
            outcome = child.ask((sql, case.statement.target), self._timeout)
        if isinstance(outcome, Failure) and outcome.cause in (Cause.CRASH, Cause.HANG):
            self.close()
        return outcome

    def close(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


class _Child:
    def __init__(self, engine: Engine) -> None:
        self.dataset: Dataset | None = None
        self._folder = tempfile.TemporaryDirectory(prefix="gemmdb-fuzz-")
        self._stderr = Path(self._folder.name, "stderr")
        self._stderr.touch()
        self._pipe, theirs = PROCESSES.Pipe()
        arguments = (engine, theirs, self._stderr)
        self._process = PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, request: Dataset | tuple[str, str | None], timeout: float) -> Outcome:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(timeout):
                return Failure(Cause.HANG, f"no answer within {timeout:g} s")
            outcome: Outcome = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            death = f"the process died with status {self._process.exitcode}"
            return Failure(Cause.CRASH, f"{death}\n{self._take_stderr()}".strip())
        # Only stderr says where a panic was, which tells one from another.
        if isinstance(outcome, Failure) and (panic := _PANIC.search(self._take_stderr())):
            return Failure(Cause.INTERNAL, f"a panic in {panic[1]}: {panic[2]}")
        return outcome

    def _take_stderr(self) -> str:
        text = self._stderr.read_text(errors="replace")
        self._stderr.write_text("")
        return text

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._folder.cleanup()


def _serve(engine: Engine, pipe: Connection, stderr: Path) -> None:
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), 2)
    root = stderr.parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        request = pipe.recv()
        while True:
            with tempfile.TemporaryDirectory(dir=root) as folder:
                os.chdir(folder)
                pipe.send(_load(engine, request))
                while not isinstance(request := pipe.recv(), Dataset):
                    pipe.send(engine.run(*request))
                engine.close()
                os.chdir(root)
    except EOFError:
        return


def _load(engine: Engine, dataset: Dataset) -> Outcome:
    for sql in engine.open(dataset):
        if isinstance(outcome := engine.run(sql, None), Failure):
            return Failure(Cause.CRASH, f"the data did not load: {outcome.message}")
    return []
