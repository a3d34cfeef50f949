"""Times the graph algorithms beside igraph and NetworKit, and checks that they agree."""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import Array, optional

Edges = tuple[Array, Array]

DEGREE = 20
SAMPLES = 64
LIMIT_S = 1.5


def edges_of(count: int) -> Edges:
    """Degrees follow a power law, and three edges in four stay in a group of 1,000 nodes."""
    random, nodes = np.random.default_rng(0), count // DEGREE
    group = min(1000, nodes)

    def skewed(size: int) -> Array:
        return (size * random.random(count) ** 2).astype("int64")

    near = random.integers(nodes // group, size=count) * group
    is_near, ids = random.random(count) < 0.75, random.permutation(nodes)
    src, dst = (ids[np.where(is_near, near + skewed(group), skewed(nodes))] for _ in range(2))
    src, dst = distinct(src[src != dst], dst[src != dst], nodes)
    order = random.permutation(len(src))
    return src[order], dst[order]


def timed(run: Callable[[], Any], most_runs: int = 5) -> tuple[float, Any]:
    """The median in seconds, and the answer."""
    times: list[float] = []
    while len(times) < most_runs and sum(times) < LIMIT_S:
        started = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - started)
    return statistics.median(times), answer


def networkit(arcs: Edges, links: Edges, nodes: int) -> dict[str, Callable[[], Any]]:
    if not (kit := optional("networkit")):
        return {}
    directed = kit.GraphFromCoo(arcs, nodes, directed=True)
    graph = kit.GraphFromCoo(links, nodes)
    graph.indexEdges()

    def triangles() -> Any:
        return kit.sparsification.TriangleEdgeScore(graph).run()

    return {
        "leiden": lambda: kit.community.ParallelLeiden(graph).run().getPartition().getVector(),
        "kcore": lambda: kit.centrality.CoreDecomposition(graph).run().scores(),
        "triangles": triangles,
        "scc": lambda: kit.components.StronglyConnectedComponents(directed).run(),
        "betweenness": lambda: kit.centrality.EstimateBetweenness(
            graph, SAMPLES, False, True
        ).run(),
    }


def igraph(arcs: Edges, links: Edges, nodes: int) -> dict[str, Callable[[], Any]]:
    if not (library := optional("igraph")):
        return {}
    directed = library.Graph(nodes, np.stack(arcs, 1), directed=True)
    graph = library.Graph(nodes, np.stack(links, 1))
    return {
        "leiden": lambda: graph.community_leiden("modularity").membership,
        "kcore": graph.coreness,
        "triangles": graph.transitivity_local_undirected,
        "scc": lambda: directed.connected_components().membership,
        "betweenness": lambda: graph.betweenness(sources=range(SAMPLES)),
    }


def distinct(src: Array, dst: Array, nodes: int) -> Edges:
    pairs = np.sort(src * nodes + dst)
    return np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], nodes)


def modularity(ends: Edges, labels: Any) -> float:
    a, b = (np.asarray(labels)[end] for end in ends)
    volumes = np.bincount(np.concatenate([a, b])) / (2 * len(a))
    return float(np.mean(a == b) - volumes @ volumes)


ON_CPU_ONLY = ("leiden", "shortest_path")
CALLS = {
    "leiden": "",
    "kcore": "",
    "triangles": "",
    "scc": "",
    "betweenness": f", samples => {SAMPLES}, undirected => true",
    "jaccard": "",
    "pagerank": ", personalize => (SELECT min(src) FROM edges), iterations => 20",
    "shortest_path": ", pairs => (SELECT value, value + 1000 FROM range(1000))",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(CALLS))
    parser.add_argument("--edges", type=int, default=21_000_000, help="before duplicates go")
    parser.add_argument("--devices", nargs="+", default=["cpu", "gpu"])
    parser.add_argument("--peers", nargs="*", default=["networkit", "igraph"])
    arguments = parser.parse_args()
    (src, dst), nodes = edges_of(arguments.edges), arguments.edges // DEGREE
    db, ends = (
        optional("gemmdb").connect(),
        distinct(np.minimum(src, dst), np.maximum(src, dst), nodes),
    )
    db.sql("CREATE TABLE edges (src BIGINT, dst BIGINT)")
    db.append("edges", {"src": src, "dst": dst})
    db.sql(f"CREATE TABLE nodes AS SELECT * FROM range({max(nodes, 2000)})")

    def ours(name: str) -> Any:
        return db.sql(
            f"SELECT * FROM {name}(edges, nodes => nodes{CALLS.get(name, '')})"
        ).to_arrow()

    started = time.perf_counter()
    ours("wcc")
    print(f"{len(src):,} edges, {nodes:,} nodes, {os.cpu_count()} CPUs.", end=" ")
    print(f"The first call builds the graph: {1e3 * (time.perf_counter() - started):,.0f} ms.\n")
    peers = {it.__name__: it for it in (networkit, igraph) if it.__name__ in arguments.peers}
    runs = {name: peer((src, dst), ends, nodes) for name, peer in peers.items()}
    print("| Function |", *(f"{it}, ms |" for it in [*arguments.devices, *runs]), "Notes |")
    print("|---|" + "--:|" * (len(arguments.devices) + len(runs)) + "---|")
    for name in arguments.functions:
        results: dict[str, tuple[float, Any]] = {}
        for device in arguments.devices:
            if results and name in ON_CPU_ONLY:
                continue
            db.sql(f"SET compute.device = '{device}'")
            ours(name)
            seconds, table = timed(partial(ours, name))
            results[device] = seconds, table.column(2 if table.num_columns > 2 else 1).to_numpy()
            np.testing.assert_allclose(results[device][1], results[arguments.devices[0]][1], 1e-9)
        for peer, calls in runs.items():
            if name in calls:
                # igraph remembers some answers.
                results[peer] = timed(calls[name], 1 if peer == "igraph" else 5)
        answers, note = [answer for _, answer in results.values()], ""
        if name == "leiden":
            note = "modularity " + ", ".join(f"{modularity(ends, it):.4f}" for it in answers)
        if name == "kcore":
            assert all(np.array_equal(it[:nodes], answers[0][:nodes]) for it in answers)
        cells = (
            f"{1e3 * results[it][0]:,.0f} |" if it in results else "|"
            for it in [*arguments.devices, *runs]
        )
        print(f"| `{name}` |", *cells, note, "|", flush=True)


if __name__ == "__main__":
    main()
