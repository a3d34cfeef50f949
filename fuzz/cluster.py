"""Real worker processes for a campaign, of which one is killed now and then."""

import argparse
import os
import random
import secrets
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# The jobs are other processes, and learn the addresses from it.
_ADDRESSES = "GEMMDB_FUZZ_WORKERS"
_MOST_SECONDS_ALIVE = 4


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workers", type=int, default=0, help="how many worker processes share each query")
    add("--kill", action="store_true", help="kill one of them every few seconds")


def joining() -> tuple[str, ...]:
    """The statements that have a handle send the workers all that it can, if there are any."""
    addresses = os.environ.get(_ADDRESSES)
    joined = (f"SET compute.workers = '{addresses}'", "SET compute.distribute_above = '0'")
    return joined if addresses else ()


def _start(address: str) -> tuple["subprocess.Popen[str]", str]:
    options = ["--listen", address, "--allow", tempfile.gettempdir()]
    command = [sys.executable, "-m", "gemmdb", "worker", *options]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    with process.stdout:
        return process, process.stdout.readline().strip()


@contextmanager
def workers(count: int, kills: bool) -> Iterator[None]:
    """A killed worker starts again at its address, with nothing that it had."""
    os.environ["GEMMDB_CLUSTER_TOKEN"] = secrets.token_hex()
    running = [_start("127.0.0.1:0") for _ in range(count)]
    os.environ[_ADDRESSES] = ",".join(address for _, address in running)
    is_over, killed = threading.Event(), 0

    def kill_at_random() -> None:
        nonlocal killed
        while kills and running and not is_over.wait(random.uniform(0, _MOST_SECONDS_ALIVE)):
            victim = random.randrange(count)
            process, address = running[victim]
            process.kill()
            process.wait()
            running[victim], killed = (_start(address)[0], address), killed + 1

    killer = threading.Thread(target=kill_at_random)
    killer.start()
    try:
        yield
    finally:
        is_over.set()
        killer.join()
        for process, _ in running:
            process.kill()
            process.wait()
        if kills:
            print(f"Workers were killed {killed} times.")
