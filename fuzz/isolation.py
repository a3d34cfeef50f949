"""Work in a process of its own, so that a crash or a hang costs only one statement."""

import multiprocessing
import os
import re
import signal
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Generic, TypeVar

from .outcomes import Cause, Failure

PROCESSES = multiprocessing.get_context("spawn")
_PANIC = re.compile(r"panicked at \S*?(\w+/\w+\.rs:\d+):\d+:\n(.*)")

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Remote(Generic[Request, Reply]):
    """Calls a copy of `server`, in an empty folder. A new copy starts after a crash or a hang."""

    def __init__(self, server: Callable[[Request], Reply | Failure]) -> None:
        self._server = server
        self._child: _Child[Request, Reply] | None = None

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def __call__(self, request: Request, timeout: float) -> Reply | Failure:
        child = self._child = self._child or _Child(self._server)
        reply = child.ask(request, timeout)
        if isinstance(reply, Failure) and reply.cause in (Cause.CRASH, Cause.HANG):
            self.close()
        return reply

    def close(self) -> None:
        if self._child:
            self._child.stop()
        self._child = None


class _Child(Generic[Request, Reply]):
    def __init__(self, server: Callable[[Request], Reply | Failure]) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="gemmdb-fuzz-")
        self._stderr = Path(self._folder.name, "stderr")
        self._stderr.touch()
        self._pipe, theirs = PROCESSES.Pipe()
        arguments = (server, theirs, self._stderr)
        self._process = PROCESSES.Process(target=_serve, args=arguments, daemon=True)
        self._process.start()
        theirs.close()

    def ask(self, request: Request, timeout: float) -> Reply | Failure:
        try:
            self._pipe.send(request)
            if not self._pipe.poll(timeout):
                return Failure(Cause.HANG, f"no answer within {timeout:g} s")
            reply: Reply | Failure = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            death = f"the process died with status {self._process.exitcode}"
            return Failure(Cause.CRASH, f"{death}\n{self._take_stderr()}".strip())
        # Only stderr says where a panic was, which tells one from another.
        if isinstance(reply, Failure) and (panic := _PANIC.search(self._take_stderr())):
            return Failure(Cause.INTERNAL, f"a panic in {panic[1]}: {panic[2]}")
        return reply

    def _take_stderr(self) -> str:
        text = self._stderr.read_text(errors="replace")
        self._stderr.write_text("")
        return text

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._folder.cleanup()


def _serve(server: Callable[[object], object], pipe: Connection, stderr: Path) -> None:
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_APPEND), 2)
    os.chdir(stderr.parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        while True:
            pipe.send(server(pipe.recv()))
    except EOFError:
        return
