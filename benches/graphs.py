"""Graph learning and analytics: B11, B12 and a long path."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from harness import Array, Row, Worker, cuda_torch, gpu_median_ms, optional, phases
from sparse import Graph, b4_degrees

HIDDEN = 64
CLASSES = 16
ITERATIONS = 20
DAMPING = 0.85


def cuda_csr(torch: Any, offsets: Array, columns: Array, weights: Array) -> Any:
    parts = [torch.from_numpy(part).cuda() for part in (offsets, columns, weights)]
    with warnings.catch_warnings(action="ignore"):
        return torch.sparse_csr_tensor(parts[0], parts[1], parts[2], size=(len(offsets) - 1,) * 2)


def pyg_epoch_ms(graph: Graph, labels: Array) -> float | None:
    """The same network and optimiser, with the normalised CSR cached."""
    torch, geometric = cuda_torch(), optional("torch_geometric.nn")
    if torch is None or geometric is None:
        return None
    functional = torch.nn.functional
    offsets, columns = graph.offsets.astype("int64"), graph.columns.astype("int64")
    matrix = cuda_csr(torch, offsets, columns, graph.weights)
    x, y = torch.from_numpy(graph.x).cuda(), torch.from_numpy(labels).cuda()
    first = geometric.GCNConv(graph.width, HIDDEN, cached=True).cuda()
    second = geometric.GCNConv(HIDDEN, CLASSES, cached=True).cuda()
    optimiser = torch.optim.Adam([*first.parameters(), *second.parameters()], lr=0.01)

    def epoch() -> Any:
        optimiser.zero_grad()
        hidden = functional.dropout(first(functional.dropout(x), matrix).relu())
        loss = functional.cross_entropy(second(hidden, matrix), y)
        loss.backward()
        optimiser.step()
        return loss.detach()

    with warnings.catch_warnings(action="ignore"):
        return gpu_median_ms(torch, epoch, check_loss)


def check_loss(loss: Array) -> None:
    """The labels are random, so training can get only a little below guessing."""
    if not 0 < loss < np.log(CLASSES) + 0.05:
        raise AssertionError(f"wrong answer: the loss is {loss}")


def b11(worker: Worker, shrink: int) -> Iterator[Row]:
    graph, epochs = Graph(np.full(100_000 // shrink**2, 20), 96), 50 if shrink == 1 else 3
    labels = np.random.default_rng(3).integers(CLASSES, size=graph.nodes)
    nodes: dict[str, Array] = {"id": np.arange(graph.nodes), "x": graph.x, "label": labels}
    tables = [
        worker.table("nodes", f"id BIGINT, x FLOAT[{graph.width}], label BIGINT", nodes),
        worker.table("edges", "src BIGINT, dst BIGINT, w FLOAT", graph.shuffled_edges()),
    ]
    sql = f"SELECT bias FROM train_gcn(edges, nodes, hidden => {HIDDEN}, epochs => {epochs})"
    reply = worker.ask(do="sql", sql=sql, tables=tables, device="auto")
    last = "SELECT loss FROM system.progress ORDER BY run DESC, epoch DESC LIMIT 1"
    worker.ask(do="sql", sql=last, device="auto", least_runs=1, least_ms=0)
    check_loss(np.fromfile(f"{worker.out}0", "float64")[0])
    name, note = f"B11 SQL one GCN epoch, {graph.nodes:,} nodes", f"for {epochs}, {phases(reply)}"
    row = Row(name, reply["total_ms"] / epochs, "PyG, CSR", pyg_epoch_ms(graph, labels), 2.5, note)
    yield row.headed("One epoch of GCN training")


def pagerank(worker: Worker, label: str, graph: Graph) -> Row:
    edges, nodes = graph.shuffled_edges(), graph.nodes
    pairs = np.sort(edges["dst"] * nodes + edges["src"])
    targets, sources = np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], nodes)
    degrees = np.bincount(sources, minlength=nodes)
    shares, is_dangling = 1 / degrees[sources], (degrees == 0).astype("float64")

    def iterate(ranks: Any, receive: Any, dangling: Any) -> Any:
        for _ in range(ITERATIONS):
            ranks = DAMPING * receive(ranks) + (1 - DAMPING + DAMPING * (dangling @ ranks)) / nodes
        return ranks

    start = np.full(nodes, 1 / nodes)
    expected = iterate(start, lambda r: np.bincount(targets, r[sources] * shares), is_dangling)

    def check(ranks: Array) -> None:
        np.testing.assert_allclose(ranks, expected, rtol=1e-10)

    peer = None
    if torch := cuda_torch():
        offsets = np.searchsorted(targets, np.arange(nodes + 1)).astype("int32")
        matrix = cuda_csr(torch, offsets, sources.astype("int32"), shares)
        first, dangling = torch.from_numpy(start).cuda(), torch.from_numpy(is_dangling).cuda()
        peer = gpu_median_ms(torch, lambda: iterate(first, matrix.mv, dangling), check)
    table = worker.table("edges", "src BIGINT, dst BIGINT, w FLOAT", edges)
    sql = f"SELECT id, rank FROM pagerank(edges, iterations => {ITERATIONS})"
    reply = worker.ask(do="sql", sql=sql, tables=[table], device="auto", least_runs=40)
    check(np.fromfile(f"{worker.out}1", "float64"))
    name = f"B12 SQL PageRank, {nodes:,} nodes, {label}, warm"
    row = Row(name, reply["total_ms"], "PyTorch, GPU", peer, 1.1, phases(reply))
    return row.headed(f"PageRank from SQL, {label}")


def b12(worker: Worker, shrink: int) -> Iterator[Row]:
    for label, degrees in b4_degrees(shrink).items():
        yield pagerank(worker, label, Graph(degrees, 1))


def path(worker: Worker, shrink: int) -> Iterator[Row]:
    ids = np.random.default_rng(4).permutation(1_000_000 // shrink**2)
    table = worker.table("edges", "src BIGINT, dst BIGINT", {"src": ids[:-1], "dst": ids[1:]})
    calls = {
        "BFS": (f"bfs(edges, source => {ids[0]})", np.argsort(ids)),
        "WCC": ("wcc(edges)", np.zeros(len(ids))),
    }
    for name, (call, expected) in calls.items():
        sql = f"SELECT * FROM {call}"
        reply = worker.ask(do="sql", sql=sql, tables=[table], device="auto", reload=True)
        np.testing.assert_array_equal(np.fromfile(f"{worker.out}1", "int64"), expected)
        name = f"SQL {name} on a path of {len(ids):,} nodes, cold"
        yield Row(name, reply["total_ms"], "", None, note=phases(reply))
