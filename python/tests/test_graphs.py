"""Each graph function against NetworkX and igraph, on seeded random graphs."""

import itertools
import os
import random
from pathlib import Path

import gemmdb
import igraph
import networkx as nx
import numpy as np
import pytest

NODES = 70


class Case:
    """A skewed graph with self-loops, duplicates and lone nodes. Odd seeds have text ids."""

    def __init__(self, db, seed, device):
        self.db, self.device, self.undirected = db, device, seed % 4 > 1
        draw = random.Random(seed)
        self.ids = [f"n{at:02}" if seed % 2 else 1000 * at - 7 for at in range(NODES)]

        def end():
            return self.ids[min(draw.randrange(NODES - 3), draw.randrange(2 * NODES))]

        self.edges = [(end(), end(), draw.randint(1, 4)) for _ in range(NODES * (2 + seed))]
        kind = "TEXT" if seed % 2 else "BIGINT"
        db.sql(f"CREATE TABLE e (src {kind}, dst {kind}, w BIGINT); CREATE TABLE n (id {kind})")
        db.append("e", dict(zip(("src", "dst", "w"), zip(*self.edges, strict=True), strict=True)))
        db.append("n", {"id": self.ids})

    def graph(self, merge=min, undirected=False):
        graph = nx.Graph() if undirected or self.undirected else nx.DiGraph()
        graph.add_nodes_from(self.ids)
        for a, b, w in self.edges:
            known = graph.get_edge_data(a, b)
            graph.add_edge(a, b, w=merge([w, known["w"]]) if known else w)
        return graph

    def simple(self):
        graph = self.graph(undirected=True)
        graph.remove_edges_from(list(nx.selfloop_edges(graph)))
        return graph

    def rows(self, function, *more, has_kernel=True):
        arguments = ", ".join(["e", "nodes => n", f"undirected => {self.undirected}", *more])
        rows = list(self.db.sql(f"SELECT * FROM {function}({arguments})"))
        ((device,),) = self.db.sql("SELECT device FROM system.decisions ORDER BY id DESC LIMIT 1")
        assert device == (self.device if has_kernel else "cpu")
        return rows

    def values(self, *arguments, **options):
        return dict(self.rows(*arguments, **options))

    def listed(self, *rows):
        return "(VALUES " + ", ".join(f"({', '.join(map(repr, row))})" for row in rows) + ")"


@pytest.fixture(params=itertools.product(range(4), ["cpu", "gpu"]), ids=str)
def case(request, db, use_device):
    use_device(db, request.param[1])
    return Case(db, *request.param)


def test_components_cores_and_triangles(case):
    graph = case.graph()
    parts = nx.strongly_connected_components(graph.to_directed())
    assert case.values("scc") == {node: min(part) for part in parts for node in part}
    assert case.values("kcore") == nx.core_number(case.simple())
    assert case.values("triangles") == nx.triangles(case.simple())
    if case.undirected:
        assert case.values("lcc") == pytest.approx(nx.clustering(case.simple()))


def test_distances_from_several_sources(case):
    sources, graph = case.ids[10:13], case.graph()
    listed = "sources => " + case.listed(*([it] for it in sources * 2))
    for function, weight, limit in (("bfs", lambda *_: 1, 2), ("sssp", "w", 3)):
        near = nx.multi_source_dijkstra_path_length(graph, sources, cutoff=limit, weight=weight)
        found = case.values(function, listed, f"max_distance => {limit}")
        assert found == {node: near.get(node) for node in case.ids}


def test_shortest_paths(case):
    graph = case.graph()
    pairs = "pairs => (SELECT a.id, b.id AS other FROM n a, n b)"
    for weight in (None, "w"):
        lengths = dict(nx.shortest_path_length(graph, weight=weight))
        rows = case.rows("shortest_path", pairs, f"weighted => {bool(weight)}", has_kernel=False)
        assert len(rows) == NODES**2
        for source, target, distance, path in rows:
            assert distance == lengths[source].get(target)
            assert (path is None) == (distance is None)
            if path is not None:
                assert (path[0], path[-1]) == (source, target)
                steps = [graph[a][b].get(weight, 1) for a, b in itertools.pairwise(path)]
                assert sum(steps) == distance


def test_personalised_pagerank(case):
    shares = {case.ids[3]: 1, case.ids[20]: 2.5, case.ids[-1]: 0.5}
    expected = nx.pagerank(
        case.graph(sum), personalization=shares, weight="w", tol=1e-13, max_iter=999
    )
    found = case.values(
        "pagerank", "weighted => true", "personalize => " + case.listed(*shares.items())
    )
    assert found == pytest.approx(expected, abs=1e-7)


def test_betweenness(case):
    for weight in (None, "w"):
        expected = nx.betweenness_centrality(case.graph(), normalized=False, weight=weight)
        found = case.values("betweenness", f"weighted => {bool(weight)}", has_kernel=not weight)
        assert found == pytest.approx(expected, rel=1e-12)
    total = sum(case.values("betweenness").values())
    estimates = [
        sum(case.values("betweenness", "samples => 35", f"seed => {it}").values())
        for it in range(4)
    ]
    assert len(set(estimates)) == 4
    assert np.mean(estimates) == pytest.approx(total, rel=0.15)


def test_jaccard(case):
    sets, expected = {node: set(others) for node, others in case.graph().adjacency()}, []
    for node, own in sets.items():
        scores = [(-len(own & it) / len(own | it), other) for other, it in sets.items() if own & it]
        best = sorted(it for it in scores if it[1] != node)[:3]
        expected += [(node, other, -score) for score, other in best]
    assert case.rows("jaccard", "k => 3") == expected


def communities(db, graph, arguments=""):
    ends, weights = np.array(graph.get_edgelist()), np.array(graph.es["weight"], float)
    db.sql("CREATE OR REPLACE TABLE g (src BIGINT, dst BIGINT, weight DOUBLE)")
    db.append("g", {"src": ends[:, 0], "dst": ends[:, 1], "weight": weights})
    nodes = f"nodes => (SELECT * FROM range({graph.vcount()}))"
    return db.sql(f"SELECT * FROM leiden(g, {nodes} {arguments})").to_numpy()["community"]


@pytest.mark.parametrize("resolution", [0.5, 1, 3])
@pytest.mark.parametrize("kind", ["planted", "scale-free", "grid", "geometric"])
def test_leiden_is_as_good_as_igraphs(db, kind, resolution):
    random.seed(1)
    graph = {
        "planted": lambda: igraph.Graph(nx.planted_partition_graph(20, 100, 0.08, 0.002, 1).edges),
        "scale-free": lambda: igraph.Graph.Barabasi(2000, 3),
        "grid": lambda: igraph.Graph.Lattice([45, 45], circular=False),
        "geometric": lambda: igraph.Graph.GRG(2000, 0.03),
    }[kind]()
    graph.es["weight"] = [random.choice([0.5, 1, 2]) for _ in graph.es]
    # Some of so many threads get their first task at a coarse level.
    db.sql("SET compute.threads = 16")
    found = communities(db, graph, f", resolution => {resolution}")
    peer = graph.community_leiden("modularity", "weight", resolution, n_iterations=-1).membership
    ours, theirs = (graph.modularity(it, "weight", resolution) for it in (found.tolist(), peer))
    assert ours > 0.99 * theirs
    for name in set(found):
        members = np.flatnonzero(found == name)
        assert name == members[0]
        assert graph.subgraph(members).is_connected()


def test_a_seed_gives_the_same_answer_on_any_threads():
    random.seed(2)
    graph, answers = igraph.Graph.Barabasi(20_000, 5), []
    graph.es["weight"] = [random.random() + 0.1 for _ in graph.es]
    for threads, seed in ((1, 5), (3, 5), (3, 6)):
        with gemmdb.connect() as db:
            db.sql(f"SET compute.device = 'cpu'; SET compute.threads = {threads}")
            found = communities(db, graph, f", seed => {seed}").tolist()
            sampled = f"betweenness(g, samples => 6, seed => {seed}, undirected => true)"
            answers.append((found, list(db.sql(f"SELECT * FROM {sampled}"))))
    assert answers[0] == answers[1]
    assert all(a != b for a, b in zip(*answers[1:], strict=True))


def test_more_paths_than_a_double_can_count(db):
    """A chain of 1,100 diamonds has 2¹¹⁰⁰ shortest paths, half of them through each side."""
    db.sql("""CREATE TABLE e AS SELECT 3 * value + a AS src, 3 * value + b AS dst
              FROM range(1100), (VALUES (0, 1), (0, 2), (1, 3), (2, 3)) AS diamond (a, b)""")
    found = dict(db.sql("SELECT * FROM betweenness(e) WHERE id IN (1650, 1651)"))
    assert found == pytest.approx({1650: 1650 * 1650, 1651: 1651 * 1648 / 2})


def test_the_figures_of_public_graphs(db):
    if not (folder := os.environ.get("GEMMDB_TEST_DATA")):
        pytest.skip("GEMMDB_TEST_DATA is not set")

    def modularity(name):
        graph = nx.Graph(list(db.sql(f"SELECT * FROM {name}")))
        parts = db.sql(f"SELECT array_agg(id) FROM leiden({name}) GROUP BY community")
        return nx.community.modularity(graph, [set(part) for (part,) in parts])

    db.sql(f"CREATE TABLE cora AS FROM '{Path(folder) / 'cora_edges.parquet'}'")
    ends = np.loadtxt(Path(folder) / "snap" / "as20graph.txt", int)
    db.sql("CREATE TABLE routers (src BIGINT, dst BIGINT)")
    db.append("routers", {"src": ends[:, 0], "dst": ends[:, 1]})
    assert modularity("cora") > 0.99 * 0.824
    assert modularity("routers") > 0.99 * 0.65
    assert list(db.sql("SELECT max(core) FROM kcore(cora)")) == [(4,)]
    assert list(db.sql("SELECT sum(triangles) / 3 FROM triangles(cora)")) == [(1630,)]
    highest = "SELECT * FROM betweenness(cora, undirected => true) ORDER BY 2 DESC LIMIT 1"
    assert list(db.sql(highest)) == [(1358, pytest.approx(851504.9585, abs=1e-4))]
