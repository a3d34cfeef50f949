"""Sparse × dense products: B4, B5 and the other widths."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from frontends import from_python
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
    row_checker,
)

QUERY = "SELECT e.dst, sum(e.w * n.x) FROM edges e JOIN nodes n ON n.id = e.src GROUP BY e.dst"


class Graph:
    """A CSR matrix with random columns and weights, and a random vector for each node."""

    def __init__(self, degrees: Array, width: int) -> None:
        random = np.random.default_rng(0)
        self.nodes, self.width = len(degrees), width
        self.offsets = np.concatenate([[0], np.cumsum(degrees)]).astype("int32")
        self.columns = random.integers(self.nodes, size=self.offsets[-1], dtype="int32")
        self.weights = random.random(len(self.columns), dtype="float32")
        self.x = 2 * random.random((self.nodes, width), dtype="float32") - 1
        self.check = row_checker(self.nodes, self.exact_row)

    def exact_row(self, row: int) -> Array:
        entries = slice(self.offsets[row], self.offsets[row + 1])
        return np.asarray(self.weights[entries].astype("float64") @ self.x[self.columns[entries]])

    def check_groups(self, keys: Array, sums: Array) -> None:
        order = np.argsort(keys)
        if not np.array_equal(keys[order], np.arange(self.nodes)):
            raise AssertionError("wrong answer: not one group for each node")
        self.check(sums.reshape(self.nodes, -1)[order].astype("float32"))

    def shuffled_edges(self) -> dict[str, Array]:
        order = np.random.default_rng(2).permutation(len(self.columns))
        targets = np.repeat(np.arange(self.nodes, dtype="int64"), np.diff(self.offsets))
        sources = self.columns.astype("int64")
        return {"src": sources[order], "dst": targets[order], "w": self.weights[order]}


def our_product(worker: Worker, graph: Graph, device: str) -> Reply:
    names = ("offsets", "columns", "weights", "x")
    files = {name: worker.file(name, getattr(graph, name)) for name in names}
    reply = worker.ask(do="spmm", width=graph.width, device=device, **files)
    graph.check(np.fromfile(worker.out, "float32"))
    return reply


def kernel(worker: Worker, name: str, graph: Graph, reach: float | None = None) -> Row:
    reply = our_product(worker, graph, "gpu") if worker.gpu else {}
    peer = None
    if torch := cuda_torch():
        arrays = (graph.offsets, graph.columns, graph.weights, graph.x)
        *parts, x = (torch.from_numpy(array).cuda() for array in arrays)
        with warnings.catch_warnings(action="ignore"):
            matrix = torch.sparse_csr_tensor(*parts, size=(graph.nodes, graph.nodes))
        peer = gpu_median_ms(torch, lambda: matrix @ x, graph.check)
    ours, note = reply.get("kernel_ms"), reply.get("kernel", "")
    return Row(f"{name}, kernel", ours, "cuSPARSE", peer, reach, note)


def scipy_ms(graph: Graph) -> float | None:
    if (sparse := optional("scipy.sparse")) is None:
        return None
    shape = (graph.nodes, graph.nodes)
    matrix = sparse.csr_array((graph.weights, graph.columns, graph.offsets), shape=shape)
    return median_ms(lambda: matrix @ graph.x, graph.check)


def duckdb_ms(graph: Graph) -> float | None:
    """DuckDB has no vector sum, so each dimension is a column of its own."""
    if (duckdb := optional("duckdb")) is None:
        return None
    features = {f"x{i}": np.ascontiguousarray(graph.x[:, i]) for i in range(graph.width)}
    nodes = {"id": np.arange(graph.nodes), **features}
    connection = duckdb.connect()
    for name, columns in (("nodes", nodes), ("edges", graph.shuffled_edges())):
        connection.register("arrays", columns)
        connection.execute(f"CREATE TABLE {name} AS SELECT * FROM arrays")
    query = QUERY.replace("sum(e.w * n.x)", ", ".join(f"sum(e.w * n.{x})" for x in features))

    def check(result: dict[str, Array]) -> None:
        keys, *sums = result.values()
        graph.check_groups(keys, np.stack(sums, axis=1))

    return median_ms(lambda: connection.execute(query).fetchnumpy(), check)


class Aggregation:
    """B5's query, on a graph of 20 edges a node."""

    def __init__(self, worker: Worker, nodes: int) -> None:
        self.graph = graph = Graph(np.full(nodes, 20), 96)
        self.columns: dict[str, dict[str, Array]] = {
            "nodes": {"id": np.arange(nodes, dtype="int64"), "x": graph.x},
            "edges": graph.shuffled_edges(),
        }
        self.tables = [
            worker.table("nodes", f"id BIGINT, x FLOAT[{graph.width}]", self.columns["nodes"]),
            worker.table("edges", "src BIGINT, dst BIGINT, w FLOAT", self.columns["edges"]),
        ]

    def run(self, worker: Worker, device: str = "auto", **options: Any) -> Reply:
        reply = worker.ask(do="sql", sql=QUERY, tables=self.tables, device=device, **options)
        keys = np.fromfile(f"{worker.out}0", "int64")
        self.graph.check_groups(keys, np.fromfile(f"{worker.out}1", "float32"))
        return reply

    def first_of_a_process(self, worker: Worker) -> tuple[float, str]:
        """Its time and a note. Writing its result out would count towards the peak of memory."""
        fresh, graph = Worker(worker.binary, worker.folder), self.graph
        once = {"least_runs": 1, "least_ms": 0, "out": None}
        reply = fresh.ask(do="sql", sql=QUERY, tables=self.tables, device="auto", **once)
        peak = fresh.memory_bytes("VmHWM")
        fresh.close()
        data = 2 * (graph.x.nbytes + 8 * graph.nodes) + 20 * len(graph.columns)
        memory = f"; peak memory {peak / data:.1f} × inputs and output" if peak else ""
        return reply["total_ms"], phases(reply) + memory


def b4_degrees(shrink: int) -> dict[str, Array]:
    nodes = 1_000_000 // shrink**2
    power_law = 4 + (nodes / 5 / np.arange(1, nodes + 1) ** 0.8).astype("int64")
    return {"20 edges each": np.full(nodes, 20), "power law": power_law}


def b4(worker: Worker, shrink: int) -> Iterator[Row]:
    for label, degrees in b4_degrees(shrink).items():
        row = kernel(
            worker, f"B4 CSR {len(degrees):,} nodes × 96, {label}", Graph(degrees, 96), 1.4
        )
        yield row.headed(f"Sparse × dense on the device, {label}")


def b5(worker: Worker, shrink: int) -> Iterator[Row]:
    problem = Aggregation(worker, 100_000 // shrink**2)
    graph, duckdb = problem.graph, duckdb_ms(problem.graph)
    name = f"B5 SQL sum(w * x), {graph.nodes:,} nodes"

    def row(label: str, reach: float, reply: Reply) -> Row:
        row = Row(f"{name}, {label}", reply["total_ms"], "DuckDB", duckdb, reach, phases(reply))
        return row.headed(f"Sum of neighbours' vectors, {label}")

    def check(columns: dict[str, Array]) -> None:
        graph.check_groups(*columns.values())

    warm = row("warm", 400, problem.run(worker))
    yield warm
    yield from from_python(worker, warm, problem.columns, (QUERY, []), check)
    yield Row(warm.workload, warm.ours_ms, "SciPy, CSR built", scipy_ms(graph))
    yield row("cold", 50, problem.run(worker, reload=True))
    yield row("warm, CPU", 10, problem.run(worker, "cpu"))
    ms, note = problem.first_of_a_process(worker)
    yield Row(f"{name}, first of a process", ms, "DuckDB", duckdb, note=note)


def ten_times(worker: Worker, shrink: int) -> Iterator[Row]:
    problem = Aggregation(worker, 1_000_000 // shrink**2)
    name, warm = f"B5 at ten times the size, {problem.graph.nodes:,} nodes", problem.run(worker)
    yield Row(f"{name}, warm", warm["total_ms"], "", None, note=phases(warm))
    ms, note = problem.first_of_a_process(worker)
    yield Row(f"{name}, first of a process", ms, "", None, note=note)


def other_widths(worker: Worker, shrink: int) -> Iterator[Row]:
    nodes = 1_000_000 // shrink**2
    for width in (1, 16, 512):
        graph = Graph(np.full(nodes, 20), width)
        yield kernel(worker, f"CSR {nodes:,} nodes × {width}, 20 edges each", graph)
    small = Graph(np.full(768, 20), 96)
    reply = our_product(worker, small, "auto")
    name = "CSR 768 nodes × 96, whole call on auto"
    yield Row(name, reply["total_ms"], "SciPy", scipy_ms(small), note=phases(reply))
