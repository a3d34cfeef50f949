"""Exact nearest neighbours by Euclidean distance: B7 and B8."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from frontends import loaded
from harness import (
    Array,
    Reply,
    Row,
    Worker,
    cuda_torch,
    gpu_median_ms,
    median_ms,
    optional,
    phases,
)

WIDTH = 384
K = 10
CHECKED_QUERIES = 4
MANY = f"""SELECT q.id, c.id FROM queries q, items c
QUALIFY row_number() OVER (PARTITION BY q.id ORDER BY l2_distance(q.v, c.v), c.id) <= {K}"""


def nearest(every: int = 1) -> str:
    """The search for one query, among the ids that `every` divides."""
    condition = f"WHERE id % {every} = 0" if every > 1 else ""
    return f"SELECT id FROM items {condition} ORDER BY l2_distance(v, $1), id LIMIT {K}"


class Problem:
    """Random items and queries, and the true neighbours of the first few queries."""

    def __init__(self, rows: int, queries: int) -> None:
        random = np.random.default_rng(0)
        self.items = random.random((rows, WIDTH), dtype="float32") - 0.5
        self.queries = random.random((queries, WIDTH), dtype="float32") - 0.5
        checked = self.queries[:CHECKED_QUERIES].astype("float64")
        blocks = (block.astype("float64") for block in np.array_split(self.items, 64))
        self.scores = np.hstack([(x * x).sum(axis=1) - 2 * checked @ x.T for x in blocks])

    def check(self, ids: Array, every: int = 1) -> None:
        """`ids` has K for each query, among the ids that `every` divides."""
        expected = np.argsort(self.scores[:, ::every], axis=1)[:, :K] * every
        found = ids.reshape(len(self.queries), K)[: len(expected)]
        np.testing.assert_array_equal(np.sort(found), np.sort(expected))

    def columns(self, name: str) -> dict[str, Array]:
        vectors = getattr(self, name)
        return {"id": np.arange(len(vectors)), "v": vectors}

    def table(self, worker: Worker, name: str) -> dict[str, Any]:
        return worker.table(name, f"id BIGINT, v FLOAT[{WIDTH}]", self.columns(name))

    def torch_ms(self, every: int = 1) -> float | None:
        """The items and their norms are on the GPU; the queries go up and the ids come down."""
        if (torch := cuda_torch()) is None:
            return None
        items, queries = torch.from_numpy(self.items).cuda(), torch.from_numpy(self.queries)
        squares, ids = (items * items).sum(dim=1), torch.arange(len(items), device="cuda")

        def search() -> Any:
            scores = torch.addmm(squares, queries.cuda(), items.T, alpha=-2)
            if every > 1:
                scores.masked_fill_(ids % every != 0, torch.inf)
            return scores.topk(K, largest=False).indices.cpu()

        return gpu_median_ms(torch, search, lambda found: self.check(found, every))

    def python_ms(self, db: Any, every: int) -> float:
        sql, query = nearest(every), [self.queries[0]]
        return median_ms(
            lambda: db.sql(sql, query).to_numpy(), lambda found: self.check(found["id"], every)
        )

    def faiss_ms(self) -> float | None:
        if (faiss := optional("faiss")) is None:
            return None
        index = faiss.IndexFlatL2(WIDTH)
        index.add(self.items)
        return median_ms(lambda: index.search(self.queries, K)[1], self.check)

    def duckdb_ms(self) -> float | None:
        if (duckdb := optional("duckdb")) is None:
            return None
        pyarrow, connection = optional("pyarrow"), duckdb.connect()
        vectors = pyarrow.FixedSizeListArray.from_arrays(self.items.ravel(), WIDTH)
        connection.register("arrays", pyarrow.table({"id": np.arange(len(vectors)), "v": vectors}))
        connection.execute("CREATE TABLE items AS SELECT * FROM arrays")
        sql = nearest().replace("l2_distance(v, $1)", f"array_distance(v, $1::FLOAT[{WIDTH}])")
        query = self.queries[0].tolist()
        return median_ms(lambda: connection.execute(sql, [query]).fetchnumpy()["id"], self.check)


def b7(worker: Worker, shrink: int) -> Iterator[Row]:
    problem = Problem(1_000_000 // shrink**2, 1)
    name = f"B7 SQL top {K} of {len(problem.items):,} × {WIDTH}"
    parameters = [{"file": worker.file("query", problem.queries)}]

    def run(process: Worker, device: str = "auto", **options: Any) -> Reply:
        reply = process.ask(
            do="sql", sql=nearest(), parameters=parameters, device=device, **options
        )
        problem.check(np.fromfile(f"{process.out}0", "int64"))
        return reply

    tables, duckdb = [problem.table(worker, "items")], problem.duckdb_ms()
    warm = run(worker, tables=tables)
    row = Row(f"{name}, warm", warm["total_ms"], "DuckDB", duckdb, 75, phases(warm))
    yield row.headed(f"Exact top {K} of {len(problem.items):,} × {WIDTH}")
    with loaded(worker, {"items": problem.columns("items")}) as db:
        for every, label in ((1, ""), (2, ", half filtered out")) if db else ():
            ms = problem.python_ms(db, every)
            row = Row(f"{name}, from Python{label}", ms, "PyTorch", problem.torch_ms(every), 1.5)
            yield row.headed(f"The same from Python{label}")
    cpu = run(worker, "cpu")
    yield Row(f"{name}, warm, CPU", cpu["total_ms"], "FAISS", problem.faiss_ms(), 1, phases(cpu))
    fresh = Worker(worker.binary, worker.folder)
    first = run(fresh, tables=tables, least_runs=1, least_ms=0)
    fresh.close()
    yield Row(
        f"{name}, first of a process", first["total_ms"], "DuckDB", duckdb, note=phases(first)
    )


def memory_of_many(worker: Worker, tables: list[dict[str, Any]], problem: Problem) -> str:
    """The peaks of a new process that answers on the GPU, beyond the items themselves."""
    fresh, once = Worker(worker.binary, worker.folder), {"least_runs": 1, "least_ms": 0}
    fresh.ask(do="sql", sql=MANY, tables=tables, device="gpu", **once)
    vram = "SELECT peak FROM system.budgets WHERE name = 'vram_budget'"
    fresh.ask(do="sql", sql=vram, device="auto", **once)
    peaks = (fresh.memory_bytes("VmHWM") or np.nan, np.fromfile(f"{fresh.out}0", "float64")[0])
    fresh.close()
    host, card = ((peak - problem.items.nbytes) / 1e6 for peak in peaks)
    return f"; beside the items, peaks of {host:.0f} MB on the host and {card:.0f} MB on the card"


def b8(worker: Worker, shrink: int) -> Iterator[Row]:
    problem = Problem(1_000_000 // shrink**2, 1000 // shrink)
    name = f"B8 SQL the same for {len(problem.queries):,} queries, warm"
    tables = [problem.table(worker, "items"), problem.table(worker, "queries")]

    def run(device: str, **options: Any) -> Reply:
        reply = worker.ask(do="sql", sql=MANY, device=device, **options)
        askers, ids = (np.fromfile(f"{worker.out}{column}", "int64") for column in range(2))
        problem.check(ids[np.argsort(askers)])
        return reply

    warm = run("auto", tables=tables)
    note = phases(warm) + (memory_of_many(worker, tables, problem) if worker.gpu else "")
    row = Row(name, warm["total_ms"], "PyTorch, GPU", problem.torch_ms(), 3.5, note)
    yield row.headed(f"The same for {len(problem.queries):,} queries")
    cpu = run("cpu", least_runs=3)
    yield Row(f"{name}, CPU", cpu["total_ms"], "FAISS", problem.faiss_ms(), note=phases(cpu))
