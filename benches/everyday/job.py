"""What a job consists of, and the data that several jobs share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from harness import Array

Tensor = Any
Columns = dict[str, Array]

BLOCK_ROWS = 16_384


class Dataset:
    """The tables of one database. A subclass makes them, and is given the size to make."""

    tables: dict[str, Columns]

    def __init__(self, is_smoke: bool) -> None:
        self.is_smoke = is_smoke
        self.random = np.random.default_rng(0)
        self.parameters: dict[str, object] = {}
        """What `$name` stands for in SQL."""

    def size(self, full: int, smoke: int) -> int:
        return smoke if self.is_smoke else full

    def vectors(self, rows: int, width: int) -> Array:
        """FLOATs that are uniform in [-0.5, 0.5), made on every core."""
        values, seed = np.empty((rows, width), "float32"), self.random.integers(1 << 32)

        def fill(block: slice) -> None:
            np.random.default_rng([seed, block.start]).random(dtype="float32", out=values[block])
            values[block] -= 0.5

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, blocks(rows)))
        return values

    def stored_bytes(self) -> int:
        return sum(column.nbytes for table in self.tables.values() for column in table.values())


def blocks(rows: int, most: int = BLOCK_ROWS) -> list[slice]:
    return [slice(start, start + most) for start in range(0, rows, most)]


class Peer:
    """PyTorch on one device."""

    def __init__(self, torch: Any, device: str) -> None:
        self.torch = torch
        self.device = device
        self._held: dict[int, tuple[Array, Tensor]] = {}

    def send(self, values: Array) -> Tensor:
        return self.torch.from_numpy(values).to(self.device)

    def hold(self, values: Array) -> Tensor:
        """As `send`, but once for all the jobs of a data set."""
        if id(values) not in self._held:
            self._held[id(values)] = values, self.send(values)
        return self._held[id(values)][1]

    def map_rows(self, function: Callable[..., Tensor], *columns: Tensor) -> Tensor:
        """One call on a GPU. On the CPU, blocks keep the intermediates in the cache."""
        if self.device != "cpu":
            return function(*columns)
        parts = zip(*(column.split(BLOCK_ROWS) for column in columns), strict=True)
        return self.torch.cat([function(*part) for part in parts])


@dataclass(frozen=True)
class Job:
    title: str
    spellings: dict[str, str]
    """Queries that mean the same, by a short label."""
    peer: Callable[[Peer], Callable[[], Tensor]]
    """Puts the data on the device, and gives the work that is timed: a tensor, or several."""
    check: Callable[..., None]
    """Raises an AssertionError unless it is given the right answer, in the peer's layout."""
    arrange: Callable[..., Any] = lambda *columns: columns
    """Puts the columns of a query in the peer's layout. It is not timed."""
