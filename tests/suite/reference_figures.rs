//! Searches, sums of products and regressions on public data, against published or SciPy's figures.

use gemmdb::Database;

use crate::support::{Way, query, test_data};

/// A database with a table from each file in the folder of test data.
pub fn with_tables(views: &[(&str, &str)]) -> Option<Database> {
    let folder = test_data()?.display().to_string().replace('\'', "''");
    let database = Database::in_memory().unwrap();
    for (name, source) in views {
        query(
            &database,
            &format!(
                "CREATE TABLE {name} AS SELECT * FROM {}",
                source.replacen('\'', &format!("'{folder}/"), 1)
            ),
        );
    }
    Some(database)
}

fn in_every_way(database: &Database, sql: &str, op: &str) -> Vec<String> {
    let answers = Way::available(database).into_iter().map(|way| {
        let before = database.decisions().len();
        let rows = query(database, &format!("{}; {sql}", way.settings()));
        let devices: Vec<_> = database.decisions()[before..]
            .iter()
            .filter(|made| made.op == op)
            .map(|made| made.device)
            .collect();
        assert_eq!(devices.first(), (way != Way::Plain).then_some(&way.device()), "{sql}");
        rows
    });
    answers
        .reduce(|first, other| {
            assert_eq!(first, other, "{sql}");
            first
        })
        .unwrap()
}

#[test]
fn coras_neighbours_are_the_same_in_every_way() {
    let Some(database) = with_tables(&[("nodes", "'cora_nodes.parquet'")]) else { return };
    let of_node_0 = "SELECT id FROM nodes WHERE label = 3 AND id <> 0
        ORDER BY cosine_distance(features, (SELECT features FROM nodes WHERE id = 0)), id LIMIT 10";
    assert_eq!(
        in_every_way(&database, of_node_0, "topk").join(" "),
        "2613 700 1000 182 1853 1986 2495 178 2605 327"
    );

    // Without optimisation the plain plan takes a quarter of a second for each node.
    let every: usize = if cfg!(debug_assertions) { 300 } else { 1 };
    let of_many = format!(
        "WITH pairs AS (SELECT q.id AS node, c.id, cosine_distance(q.features, c.features) AS d
                        FROM nodes q JOIN nodes c ON c.id <> q.id WHERE q.id % {every} = 0)
         SELECT * FROM pairs QUALIFY row_number() OVER (PARTITION BY node ORDER BY d, id) <= 10 ORDER BY node, d, id"
    );
    assert_eq!(in_every_way(&database, &of_many, "topk").len(), 10 * 2708usize.div_ceil(every));
}

#[test]
fn ridge_classifies_cora() {
    let Some(database) =
        with_tables(&[("nodes", "'cora_nodes.parquet'"), ("edges", "'cora_edges.parquet'")])
    else {
        return;
    };
    query(&database, "CREATE TABLE smoothed AS
        WITH looped AS (SELECT src, dst FROM edges UNION ALL SELECT id AS src, id AS dst FROM nodes),
             degree AS (SELECT dst AS id, count(*) AS d FROM looped GROUP BY dst),
             s AS (SELECT src, dst, 1 / sqrt(CAST(a.d * b.d AS DOUBLE)) AS w FROM looped JOIN degree a ON a.id = src JOIN degree b ON b.id = dst),
             one_hop AS (SELECT dst AS id, sum(w * features) AS x FROM s JOIN nodes ON id = src GROUP BY dst),
             two_hops AS (SELECT dst AS id, sum(w * x) AS features FROM s JOIN one_hop ON id = src GROUP BY dst)
        SELECT h.features, label, split FROM two_hops h JOIN nodes n ON n.id = h.id");
    for (table, right) in [("smoothed", "813"), ("nodes", "598")] {
        let sql = format!(
            "SELECT count(*) FROM {table} WHERE split = 'test' AND label + 1 =
             argmax(gemm(features, (SELECT ridge(features, one_hot(label + 1, 7), 10) FROM {table} WHERE split = 'train')))"
        );
        assert_eq!(query(&database, &sql), [right]);
    }
}

#[test]
fn matrices_times_their_transposes_have_sqls_rows() {
    let Some(database) = with_tables(&[
        ("west", "read_mtx('mtx/west0067.mtx')"),
        ("zenios", "read_mtx('mtx/zenios.mtx')"),
    ]) else {
        return;
    };
    for way in Way::available(&database) {
        let of = |table: &str, figures: &str| {
            let product = format!(
                "SELECT a.i, b.i, sum(a.v * b.v) AS v FROM {table} a JOIN {table} b ON a.j = b.j GROUP BY a.i, b.i"
            );
            query(&database, &format!("{}; SELECT {figures} FROM ({product})", way.settings()))
                .concat()
        };
        let before = database.decisions().len();
        assert_eq!(of("west", "count(v), round(sum(v), 10)"), "1041 94.8816128018");
        assert_eq!(
            of("zenios", "count(v), count(*) FILTER (WHERE v = 0) > count(*) / 2"),
            "51631 true"
        );
        assert_eq!(database.decisions().len() > before, way != Way::Plain);
    }
}

#[test]
fn least_squares_reaches_nists_certified_digits() {
    let powers = |most: usize| {
        (1..=most)
            .map(|power| format!("power(CAST(x AS DOUBLE), {power})"))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let problems = [
        ("Longley", "x1, x2, x3, x4, x5, x6".into(), 10),
        ("Pontius", powers(2), 10),
        ("Wampler3", powers(5), 8),
        ("Filip", powers(10), 6),
    ];
    for (name, columns, digits) in problems {
        let Some(database) = with_tables(&[("data", &format!("'nist/{name}.csv'"))]) else {
            return;
        };
        let certified =
            std::fs::read_to_string(test_data().unwrap().join("nist/certified.json")).unwrap();
        let certified: serde_json::Value = serde_json::from_str(&certified).unwrap();
        let certified = certified[name]["beta"].as_array().unwrap();
        let found = query(
            &database,
            &format!("SELECT unnest(b) FROM (SELECT lstsq([1, {columns}], y) AS b FROM data)"),
        );
        assert_eq!(found.len(), certified.len());
        for (found, certified) in found.iter().zip(certified) {
            let [found, certified] =
                [found, certified.as_str().unwrap()].map(|text| text.parse::<f64>().unwrap());
            assert!(
                (found / certified - 1.0).abs() < 0.1f64.powi(digits),
                "{name}: {found} is not {certified}"
            );
        }
    }
}
