//! What each function takes that reads relations and gives one.

use datafusion::common::{DataFusionError, plan_datafusion_err};

use super::manual::Entry;

pub(crate) const RELATIONS: [&str; 9] =
    ["edges", "nodes", "model", "sources", "pairs", "personalize", "relation", "loss", "t.column"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
pub(crate) enum Function {
    Propagate,
    PageRank,
    Bfs,
    Sssp,
    Wcc,
    Cdlp,
    Lcc,
    ShortestPath,
    Scc,
    KCore,
    Triangles,
    Betweenness,
    Jaccard,
    Leiden,
    TrainGcn,
    PredictGcn,
    KMeans,
    Bm25,
    Grad,
    RandomMatrix,
}

/// In the order of [`MANUAL`], each with the number of arguments that must be given.
const FUNCTIONS: [(Function, usize); MANUAL.len()] = [
    (Function::Propagate, 2),
    (Function::PageRank, 1),
    (Function::Bfs, 1),
    (Function::Sssp, 1),
    (Function::Wcc, 1),
    (Function::Cdlp, 1),
    (Function::Lcc, 1),
    (Function::ShortestPath, 1),
    (Function::Scc, 1),
    (Function::KCore, 1),
    (Function::Triangles, 1),
    (Function::Betweenness, 1),
    (Function::Jaccard, 1),
    (Function::Leiden, 1),
    (Function::TrainGcn, 2),
    (Function::PredictGcn, 3),
    (Function::KMeans, 2),
    (Function::Bm25, 2),
    (Function::Grad, 2),
    (Function::RandomMatrix, 3),
];

/// A function takes the parameters that its `call` shows.
pub(crate) const MANUAL: &[Entry] = &[
    Entry {
        call: "propagate(edges, nodes, hops => 1, reduce => 'sum', normalize => 'none', self_loops => false, undirected => false)",
        about: "`id, x` for every row of nodes `(id, x)`. Each hop replaces x with the `'sum'`, `'mean'`, `'min'` or `'max'` of weight × x over its incoming edges, or with zeros if there are none. `normalize` is `'none'`, `'row'` (by the target's degree) or `'symmetric'` (by the roots of both ends' degrees).",
        example: "WITH e AS (VALUES (1, 3), (2, 3)), n AS (VALUES (1, [1, 2]), (2, [3, 4]), (3, [9, 9]))\nSELECT * FROM propagate(e, n, reduce => 'mean') ORDER BY id",
    },
    Entry {
        call: "pagerank(edges, damping => 0.85, iterations => count, tolerance => 1e-9, undirected => false, nodes => table, weighted => flag, personalize => table)",
        about: "`id, rank`. With `iterations` alone it runs exactly that many. Otherwise it stops at an L1 change below `tolerance`, or after `iterations` if they are given. With a damping of 1 or a tolerance of 0, they default to 100. A node shares its rank by the column `weight`, if there is one. `weighted => false` ignores that column, and `true` takes the third if none has that name. Walks restart at the rows `(id [, share])` of `personalize`, or else at every node.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT id, round(rank, 3) AS rank FROM pagerank(e) ORDER BY rank DESC LIMIT 1",
    },
    Entry {
        call: "bfs(edges, source => id, undirected => false, nodes => table, sources => table, max_distance => number)",
        about: "`id, distance`, in edges, from `source` or the nearest of `sources`. It is NULL where there is no path within `max_distance`. An unknown source is an error.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT * FROM bfs(e, source => 'a') ORDER BY id",
    },
    Entry {
        call: "sssp(edges, source => id, undirected => false, nodes => table, sources => table, max_distance => number)",
        about: "As `bfs`, but by the weights, which must not be negative. Without them each edge weighs 1. An infinite distance is NULL.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT * FROM sssp(e, source => 'a') WHERE id = 'c'",
    },
    Entry {
        call: "wcc(edges, undirected => false, nodes => table)",
        about: "`id, component`. A weakly connected component is named by its smallest id.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT component, count(*) AS size FROM wcc(e) GROUP BY 1 ORDER BY 1",
    },
    Entry {
        call: "cdlp(edges, iterations => 10, undirected => false, nodes => table)",
        about: "`id, label`: communities, by label propagation. It runs on the CPU.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT * FROM cdlp(e) WHERE id < 'd' ORDER BY id",
    },
    Entry {
        call: "lcc(edges, undirected => false, nodes => table)",
        about: "`id, coefficient`: the local clustering coefficient.",
        example: "WITH e AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0), ('d', 'e', 1.0))\nSELECT * FROM lcc(e, undirected => true) WHERE id IN ('a', 'd') ORDER BY id",
    },
    Entry {
        call: "shortest_path(edges, source => id, target => id, pairs => table, undirected => false, nodes => table, weighted => flag)",
        about: "`source, target, distance, path`, for one pair or for each row `(source, target)` of `pairs`. The path is a list of ids. It and the distance are NULL where there is none. Weights are found as in `pagerank`.",
        example: "WITH e (src, dst, weight) AS (VALUES ('a', 'b', 1.0), ('b', 'c', 2.0), ('a', 'c', 5.0))\nSELECT * FROM shortest_path(e, source => 'a', target => 'c')",
    },
    Entry {
        call: "scc(edges, undirected => false, nodes => table)",
        about: "`id, component`. The nodes of a strongly connected component all have paths to each other. It is named by its smallest id.",
        example: "WITH e AS (VALUES ('a', 'b'), ('b', 'c'), ('c', 'a'), ('c', 'd'))\nSELECT * FROM scc(e) ORDER BY id",
    },
    Entry {
        call: "kcore(edges, undirected => false, nodes => table)",
        about: "`id, core`: the largest k such that the node is in a subgraph where all have k neighbours. Direction and self-loops are ignored.",
        example: "WITH e AS (VALUES ('a', 'b'), ('b', 'c'), ('c', 'a'), ('c', 'd'))\nSELECT * FROM kcore(e) ORDER BY id",
    },
    Entry {
        call: "triangles(edges, undirected => false, nodes => table)",
        about: "`id, triangles`: how many the node is a corner of. Direction and self-loops are ignored.",
        example: "WITH e AS (VALUES ('a', 'b'), ('b', 'c'), ('c', 'a'), ('c', 'd'))\nSELECT sum(triangles) / 3 AS triangles FROM triangles(e)",
    },
    Entry {
        call: "betweenness(edges, samples => count, seed => 0, undirected => false, nodes => table, weighted => flag)",
        about: "`id, centrality`: the number of pairs of other nodes whose shortest path passes through this one. A pair with several counts by the share that do. It is not normalised. With `undirected`, a pair counts once. With `samples`, it is estimated from that many sources. Weights are found as in `pagerank`, and must be above 0.",
        example: "WITH e AS (VALUES ('a', 'b'), ('b', 'c'), ('c', 'a'), ('c', 'd'))\nSELECT * FROM betweenness(e, undirected => true) WHERE id = 'c'",
    },
    Entry {
        call: "jaccard(edges, k => 10, undirected => false, nodes => table)",
        about: "`id, other, similarity`: for each source, the k other sources with the largest share of destinations in common, of all that either has. Ties go to the smaller id. Sources with nothing in common are left out.",
        example: "WITH e AS (VALUES ('ann', 'tea'), ('ann', 'jam'), ('bob', 'tea'))\nSELECT * FROM jaccard(e) ORDER BY id",
    },
    Entry {
        call: "leiden(edges, resolution => 1, seed => 0, undirected => false, nodes => table, weighted => flag)",
        about: "`id, community`: communities of high modularity, each connected, and named by its smallest id. A higher `resolution` makes them smaller. Direction is ignored, and weights are found as in `pagerank`.",
        example: "WITH e AS (VALUES (1, 2), (2, 3), (3, 1), (3, 4), (4, 5), (5, 6), (6, 4))\nSELECT community, count(*) AS size FROM leiden(e) GROUP BY 1 ORDER BY 1",
    },
    Entry {
        call: "train_gcn(edges, nodes, hidden => 16, epochs => 200, learning_rate => 0.01, dropout => 0.5, weight_decay => 0.0005, optimizer => 'adam', seed => 0, undirected => false)",
        about: "A graph convolutional network, trained on nodes `(id, x, label)`. It has a row `(layer, unit, label, weights, bias)` for each hidden unit (layer 1) and each class (layer 2), with the weights into that unit. `optimizer` is `'adam'` or `'sgd'`, and `weight_decay` applies to the first layer's weights.",
        example: "WITH e AS (VALUES (1, 2), (3, 4)),\n     n AS (VALUES (1, [1, 0], 'red'), (2, [1, 0], NULL), (3, [0, 1], 'blue'), (4, [0, 1], NULL))\nSELECT layer, count(*) AS units FROM train_gcn(e, n, hidden => 4) GROUP BY 1 ORDER BY 1",
    },
    Entry {
        call: "predict_gcn(model, edges, nodes, undirected => false)",
        about: "`id, label, scores`: the likeliest label, and the probability of each class, in the order of labels.",
        example: "WITH e AS (VALUES (1, 2), (3, 4)),\n     n AS (VALUES (1, [1, 0], 'red'), (2, [1, 0], NULL), (3, [0, 1], 'blue'), (4, [0, 1], NULL)),\n     model AS (SELECT * FROM train_gcn(e, n))\nSELECT id, label FROM predict_gcn(model, e, n) ORDER BY id",
    },
    Entry {
        call: "kmeans(relation, k, iterations => 20, seed => 0)",
        about: "`cluster, centroid, size`, from a relation whose first column is a vector. Clusters count from 1, none is empty, and `size` counts the rows that are nearest to the centroid. NULLs are skipped. It stops early once no row moves.",
        example: "WITH points AS (VALUES ([0, 0]), ([0, 2]), ([9, 9]))\nSELECT centroid, size FROM kmeans(points, 2) ORDER BY size",
    },
    Entry {
        call: "bm25(relation, query, k1 => 1.2, b => 0.75, language => 'english')",
        about: "`id, score` for each row of `(id, text)` that has a word of `query`, by Lucene's formula. `language => 'none'` neither stems nor drops stop words.",
        example: "WITH notes AS (VALUES (1, 'The cats sleep'), (2, 'A dog barks'))\nSELECT id, round(score, 3) AS score FROM bm25(notes, 'sleeping cat')",
    },
    Entry {
        call: "grad(loss, t.column)",
        about: "Every row of the table t, with that column replaced by the derivative of `loss`, which is a query that gives one number.",
        example: "CREATE TABLE w AS SELECT 3.0 AS x;\nSELECT * FROM grad((SELECT x * x FROM w), w.x)",
    },
    Entry {
        call: "random_matrix(rows, cols, density, seed => 0, low => 1, high => 1)",
        about: "`i, j, v`, counting from 1. Each cell is present with the probability `density`, and has a FLOAT that is uniform from `low` to `high`. It is a pure function of its arguments.",
        example: "SELECT count(*) AS cells, sum(v) AS total FROM random_matrix(1000, 1000, 0.01, low => -1)",
    },
];

/// The functions of graphs, and the others.
pub(crate) const TOPICS: (&[Entry], &[Entry]) = MANUAL.split_at(Function::KMeans as usize);

pub(crate) fn names() -> impl Iterator<Item = &'static str> {
    MANUAL.iter().map(Entry::name)
}

impl Function {
    pub fn called(name: &str) -> Option<Self> {
        names().position(|known| known.eq_ignore_ascii_case(name)).map(|at| FUNCTIONS[at].0)
    }

    pub fn name(self) -> &'static str {
        MANUAL[self as usize].name()
    }

    pub fn parameters(self) -> impl Iterator<Item = &'static str> {
        let listed = &MANUAL[self as usize].call[self.name().len() + 1..];
        listed.split(", ").filter_map(|parameter| parameter.split([' ', ')']).next())
    }

    pub fn required(self) -> impl Iterator<Item = &'static str> {
        self.parameters().take(FUNCTIONS[self as usize].1)
    }

    /// The sets of arguments of which it needs exactly one.
    pub fn alternatives(self) -> Option<[&'static [&'static str]; 2]> {
        match self {
            Self::Bfs | Self::Sssp => Some([&["source"], &["sources"]]),
            Self::ShortestPath => Some([&["source", "target"], &["pairs"]]),
            _ => None,
        }
    }

    /// Whether it reads a weight only from a column of that name, unless it is told to.
    pub fn takes_weighted(self) -> bool {
        self.parameters().any(|parameter| parameter == "weighted")
    }

    pub fn ignores_weights(self) -> bool {
        !(self.takes_weighted() || self.takes_vectors() || self == Self::Sssp)
    }

    /// Whether its nodes are `(id, x)`, and the only ones in the graph.
    pub fn takes_vectors(self) -> bool {
        matches!(self, Self::Propagate | Self::TrainGcn | Self::PredictGcn)
    }

    pub fn misuse(self, fault: impl std::fmt::Display) -> DataFusionError {
        plan_datafusion_err!("{fault}; the call is {}", MANUAL[self as usize].call)
    }
}

/// Whatever takes named arguments, and can show how.
pub(crate) trait Usage {
    fn misuse(&self, fault: impl std::fmt::Display) -> DataFusionError;
}

impl Usage for Function {
    fn misuse(&self, fault: impl std::fmt::Display) -> DataFusionError {
        Self::misuse(*self, fault)
    }
}
