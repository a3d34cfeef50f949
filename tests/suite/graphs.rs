//! The graph functions on public data, and at length.

use std::collections::BTreeMap;
use std::fs::read_to_string;

use gemmdb::Database;

use crate::reference_figures::with_tables;
use crate::support::{Way, query, test_data};

/// The CPU's and the GPU's.
fn devices(database: &Database) -> impl Iterator<Item = Way> {
    Way::available(database)
        .into_iter()
        .skip(1)
        .inspect(|way| drop(query(database, &way.settings())))
}

/// From an adjacency list, or else from the files with a line for each vertex and for each edge.
fn load_graphalytics(database: &Database, stem: &str) {
    let words = |text: String| {
        Vec::from_iter(
            text.lines().map(|line| Vec::from_iter(line.split_whitespace().map(String::from))),
        )
    };
    let (lists, edges): (_, Vec<_>) = match read_to_string(stem).map(words) {
        Ok(lists) => (
            lists.clone(),
            lists
                .iter()
                .flat_map(|list| list[1..].iter().map(|to| format!("{}, {to}", list[0])))
                .collect(),
        ),
        Err(_) => {
            let [nodes, edges] =
                ["v", "e"].map(|kind| words(read_to_string(format!("{stem}.{kind}")).unwrap()));
            (nodes, edges.iter().map(|edge| edge.join(", ")).collect())
        }
    };
    let nodes = Vec::from_iter(lists.iter().map(|list| list[0].clone())).join("), (");
    let edges = edges.join("), (");
    query(
        database,
        &format!(
            "CREATE OR REPLACE TABLE nodes AS VALUES ({nodes}); CREATE OR REPLACE TABLE edges AS VALUES ({edges})"
        ),
    );
}

#[test]
fn graphalytics_graphs_give_their_expected_outputs() {
    let Some(folder) = test_data().map(|data| data.join("graphalytics").display().to_string())
    else {
        return;
    };
    let database = Database::in_memory().unwrap();
    // The arguments for the example graphs and for the algorithm's own, each directed and undirected.
    let algorithms = [
        ("bfs", "bfs", [", source => 1", ", source => 2", ", source => 1", ", source => 1"]),
        ("sssp", "sssp", [", source => 1", ", source => 2", ", source => 1", ", source => 1"]),
        (
            "pagerank",
            "pr",
            [", iterations => 2", ", iterations => 2", ", iterations => 14", ", iterations => 26"],
        ),
        (
            "cdlp",
            "cdlp",
            [", iterations => 2", ", iterations => 2", ", iterations => 5", ", iterations => 5"],
        ),
        ("wcc", "wcc", [""; 4]),
        ("lcc", "lcc", [""; 4]),
    ];
    for (function, short, arguments) in algorithms {
        for (graph, arguments) in arguments.iter().enumerate() {
            let prefix = ["", "un"][graph % 2];
            let (input, output) = match graph {
                0 | 1 => (
                    format!("{folder}/example/example-{prefix}directed"),
                    format!("{folder}/example/example-{prefix}directed-{}", short.to_uppercase()),
                ),
                _ => (
                    format!("{folder}/{short}/{prefix}dir-input"),
                    format!("{folder}/{short}/{prefix}dir-output"),
                ),
            };
            load_graphalytics(&database, &input);
            let by_id = |text: &str| {
                let number = |word: &str| word.parse().ok().filter(|&number: &f64| number < 1e18);
                BTreeMap::from_iter(
                    text.lines()
                        .filter_map(|line| line.trim().split_once(' '))
                        .map(|(id, value)| (id.to_owned(), number(value))),
                )
            };
            let expected = by_id(&read_to_string(&output).unwrap());
            for way in devices(&database) {
                let sql = format!(
                    "SELECT * FROM {function}(edges{arguments}, undirected => {}, nodes => nodes)",
                    graph % 2 == 1
                );
                let found = by_id(&query(&database, &sql).join("\n"));
                assert!(
                    found.keys().eq(expected.keys()) && expected.len() > 4,
                    "{output}: {found:?}"
                );
                for (id, right) in &expected {
                    let is_close = found[id]
                        .zip(*right)
                        .is_some_and(|(found, right)| (found - right).abs() <= 1e-4 * right);
                    assert!(
                        is_close || found[id] == *right,
                        "{output}, {way:?}: node {id} has {:?}, not {right:?}",
                        found[id]
                    );
                }
                let has_shader = function != "cdlp";
                assert_eq!(
                    database.decisions().pop().unwrap().device,
                    if has_shader { way.device() } else { Way::Cpu.device() }
                );
            }
        }
    }
}

const CORA: [(&str, &str); 2] =
    [("nodes", "'cora_nodes.parquet'"), ("edges", "'cora_edges.parquet'")];

#[test]
fn cora_gives_its_attention_sum_and_its_two_hops() {
    let Some(database) = with_tables(&CORA) else { return };
    let attention = "WITH scored AS (SELECT e.dst, k.features AS x, inner_product(q.features, k.features) / sqrt(1433) AS score
                                     FROM edges e JOIN nodes q ON q.id = e.dst JOIN nodes k ON k.id = e.src),
                          weighted AS (SELECT dst, x, group_softmax(score) OVER (PARTITION BY dst) AS alpha FROM scored)
                     SELECT round(array_sum(sum(x)), 7) FROM (SELECT sum(alpha * x) AS x FROM weighted GROUP BY dst)";
    let two_hops = "SELECT round(array_sum(sum(x)), 7), round(array_sum(sum(x * x)), 7)
        FROM propagate((SELECT src, dst, 1.0::DOUBLE FROM edges), nodes, hops => 2, normalize => 'symmetric', self_loops => true)";
    for way in devices(&database) {
        let before = database.decisions().len();
        assert_eq!(query(&database, attention), ["49456.1914547"]);
        assert_eq!(query(&database, two_hops), ["46136.6630462 11772.0221344"]);
        let ran = database.decisions().split_off(before);
        assert!(ran.iter().all(|made| made.device == way.device()), "{ran:#?}");
        assert!(ran[0].shape.starts_with("inner product(10556 of"), "{ran:#?}");
        assert_eq!(ran.iter().filter(|made| made.op == "spmm").count(), 4);
    }
}

#[test]
#[cfg_attr(debug_assertions, ignore = "1,000 epochs need `cargo test --release`")]
fn a_gcn_reaches_the_published_accuracy_on_cora() {
    let Some(database) = with_tables(&CORA) else { return };
    query(&database, "CREATE TABLE inputs AS
        SELECT id, features / CAST(array_sum(features) AS FLOAT) AS x, CASE WHEN split = 'train' THEN label END AS label FROM nodes");
    let right_answers = |seed| {
        let predictions = format!(
            "predict_gcn((SELECT * FROM train_gcn(edges, inputs, seed => {seed})), edges, inputs)"
        );
        let sql = format!(
            "SELECT count(*) FROM {predictions} p JOIN nodes n USING (id) WHERE split = 'test' AND p.label = n.label"
        );
        query(&database, &sql)[0].parse::<usize>().unwrap()
    };
    let total: usize = (0..5).map(right_answers).sum();
    assert!(total >= 5 * 805, "{total} of 5,000");
}

#[test]
fn a_model_is_seeded_and_survives_a_reopen() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    query(&database, "CREATE TABLE nodes AS SELECT value AS id, random_vector(3, value / 5) AS x, value / 5 * 10 AS label FROM range(10);
        CREATE TABLE edges AS SELECT value AS src, value / 5 * 5 AS dst FROM range(10)");
    let train = |seed| {
        format!(
            "SELECT * FROM train_gcn(edges, nodes, epochs => 15, learning_rate => 0.1, seed => {seed})"
        )
    };
    let predict = "SELECT label, scores FROM predict_gcn((SELECT * FROM model ORDER BY bias), edges, nodes) ORDER BY id";
    for way in devices(&database) {
        assert_eq!(query(&database, &train(1)), query(&database, &train(1)));
        assert_ne!(query(&database, &train(1)), query(&database, &train(2)));
        assert_eq!(
            database.decisions().pop().map(|made| (made.op, made.device)),
            Some(("train", way.device()))
        );
    }
    let before = query(
        &database,
        &format!("CREATE TABLE model AS {}; SET compute.device = 'cpu'; {predict}", train(1)),
    );
    assert!(
        before[..5].iter().all(|row| row.starts_with("0 "))
            && before[5..].iter().all(|row| row.starts_with("10 ")),
        "{before:?}"
    );
    drop(database);
    assert_eq!(query(&Database::open(&folder).unwrap(), predict), before);
}

#[test]
fn a_long_path_needs_no_round_on_the_device_for_each_node() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE path AS SELECT value * 7919 % 30011 AS src, (value + 1) * 7919 % 30011 AS dst FROM range(30010)",
    );
    for _ in devices(&database) {
        assert_eq!(query(&database, "SELECT max(distance) FROM bfs(path, source => 0)"), ["30010"]);
        assert_eq!(
            query(&database, "SELECT max(distance) FROM sssp(path, source => 0)"),
            ["30010.0"]
        );
        assert_eq!(query(&database, "SELECT max(component), count(*) FROM wcc(path)"), ["0 30011"]);
    }
}
