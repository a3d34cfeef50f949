//! The IVF and text indexes: what they find, and that they follow their tables.

use std::collections::HashSet;

use gemmdb::Database;

use crate::support::{files_in, folder_of, query, refusal, test_data, try_query};

/// Rows in clusters that overlap. `shift` moves them to another place.
pub fn clustered(ids: std::ops::Range<usize>, shift: usize) -> String {
    let value =
        |at| format!("sin((value % 37 + {shift}) * {at}.7) + 0.5 * sin(value * value * 0.{at}13)");
    let values = Vec::from_iter((1..=16).map(value)).join(", ");
    format!(
        "SELECT value AS id, CAST([{values}] AS FLOAT[16]) AS v FROM range({}, {})",
        ids.start, ids.end
    )
}

/// Whether the last statement read an index.
fn has_probed(database: &Database, before: u64) -> bool {
    database.decisions().iter().any(|it| it.id > before && it.op == "ivf")
}

/// The recall of APPROX for the table `queries`, and whether it read the index.
fn recall(database: &Database, order: &str, filter: &str) -> (f64, bool) {
    let sql = |limit| {
        format!(
            "SELECT q.id, n.* FROM queries q, LATERAL (SELECT id, {order} FROM t WHERE {filter} ORDER BY 2 {limit}) n"
        )
    };
    let exact = HashSet::<_>::from_iter(query(database, &sql("LIMIT 10")));
    let before = database.decisions().last().map_or(0, |it| it.id);
    let found = query(database, &sql("FETCH APPROX FIRST 10 ROWS ONLY"));
    assert_eq!(found.len(), exact.len());
    (
        found.iter().filter(|it| exact.contains(*it)).count() as f64 / exact.len() as f64,
        has_probed(database, before),
    )
}

#[test]
fn recall_holds_through_filters_and_drift() {
    for (metric, order) in
        [("cosine", "t.v <=> q.v"), ("l2", "t.v <-> q.v"), ("inner_product", "t.v <#> q.v")]
    {
        let database = Database::in_memory().unwrap();
        let ask = |shift| {
            format!("CREATE OR REPLACE TABLE queries AS {}", clustered(90_000..90_120, shift))
        };
        query(
            &database,
            &format!(
                "SET compute.device = 'cpu'; SET compute.recall = 0.9; CREATE TABLE t AS {}; {};
            CREATE INDEX ON t USING ivf (v) WITH (metric = '{metric}', lists = 120)",
                clustered(0..5000, 0),
                ask(0)
            ),
        );
        let (found, is_indexed) = recall(&database, order, "true");
        assert!((0.87..1.0).contains(&found) && is_indexed, "{metric}: {found}");
        assert!(recall(&database, order, "id % 2 = 0").0 > 0.87);
        assert!(recall(&database, order, "id % 37 < 9").0 > 0.87);
        assert_eq!(recall(&database, order, "id % 1000 = 0"), (1.0, false));
        if metric == "l2" {
            query(
                &database,
                &format!(
                    "DELETE FROM t WHERE id % 2 = 0; INSERT INTO t {}; {}",
                    clustered(5000..7500, 50),
                    ask(50)
                ),
            );
            let (found, is_indexed) = recall(&database, order, "true");
            assert!(found > 0.87 && is_indexed, "{found}");
        }
    }
}

#[test]
fn a_few_rows_of_a_new_kind_are_found() {
    let database = Database::in_memory().unwrap();
    let scattered = |ids| {
        format!(
            "SELECT value AS id, CAST(4 * random_vector(16, value) AS FLOAT[16]) AS v FROM range({ids})"
        )
    };
    query(
        &database,
        &format!(
            "SET compute.device = 'cpu'; CREATE TABLE t AS {}; CREATE TABLE queries AS {};
        CREATE INDEX ON t USING ivf (v); CREATE INDEX ON t USING ivf (v) WITH (metric = 'l2');
        INSERT INTO t {}",
            clustered(0..4000, 0),
            scattered("9000, 9020"),
            scattered("4000, 5100")
        ),
    );
    assert!(recall(&database, "t.v <-> q.v", "true").0 > 0.94);
    query(&database, "DELETE FROM t WHERE id < 4200");
    assert_eq!(
        query(&database, "SELECT name, lists FROM system.indexes"),
        ["t_v_index NULL", "t_v_index2 NULL"]
    );
}

#[test]
fn an_index_is_stored_and_follows_each_change() {
    let (folder, backup) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let database = Database::open(&folder).unwrap();
    let text = "concat('note ', id % 50, ' about topic', id % 7, repeat(' and filler', 5))";
    query(&database, &format!("CREATE TABLE t (gone INT, id BIGINT, body TEXT, v HALF[32]);
        CREATE INDEX near ON t USING ivf (v) WITH (metric = 'l2'); CREATE INDEX words ON t USING text (body);
        INSERT INTO t SELECT 0, id, {text}, CAST(v || v AS HALF[32]) FROM ({});
        ALTER TABLE t DROP COLUMN gone", clustered(0..2000, 0)));
    let nearest = |database: &Database| {
        let before = database.decisions().last().map_or(0, |it| it.id);
        let sql = "SELECT id FROM t ORDER BY v <-> (SELECT v FROM t WHERE body LIKE 'note 7 %' ORDER BY id LIMIT 1) FETCH APPROX FIRST ROW ONLY";
        (query(database, sql).concat(), has_probed(database, before))
    };
    let words_agree = |database: &Database, filter: &str| {
        let scores = |body| {
            query(
                database,
                &format!(
                    "SELECT id, round(score, 9) FROM bm25((SELECT id, {body} FROM t WHERE {filter}), 'topic3 7 7') ORDER BY 1"
                ),
            )
        };
        assert!(scores("body").len() > 20);
        assert_eq!(scores("body"), scores("body || ''"));
    };
    assert_eq!(nearest(&database), ("7".into(), true));
    query(&database, "BEGIN; DELETE FROM t WHERE id = 7; DROP INDEX words");
    assert_eq!(nearest(&database), ("57".into(), true));
    query(
        &database,
        "ROLLBACK; UPDATE t SET id = -7 WHERE id = 7; DELETE FROM t WHERE id = 9; INSERT INTO t VALUES (-1, 'topic3', NULL), (-2, NULL, NULL)",
    );
    query(&database, &format!("BACKUP TO '{}'", backup.path().join("db").display()));
    drop(database);

    let database = Database::open(&folder).unwrap();
    assert_eq!(nearest(&database), ("-7".into(), true));
    ["true", "id % 3 = 0", "id BETWEEN 500 AND 900"]
        .into_iter()
        .for_each(|filter| words_agree(&database, filter));
    let listed = "SELECT name, column_name, indexed_rows > 1990 FROM system.indexes";
    assert_eq!(query(&database, listed), ["near v true", "words body true"]);
    let copy = Database::open(backup.path().join("db")).unwrap();
    assert_eq!(nearest(&copy).0, "-7");
    query(&copy, "CHECKPOINT");
    assert_eq!(
        (nearest(&copy), query(&copy, listed)),
        (("-7".into(), true), query(&database, listed))
    );

    query(&database, "CHECKPOINT");
    drop(database);
    let mut files = files_in(folder.path());
    let terms = |bytes: &[u8]| bytes.windows(12).position(|it| it == b"topic0topic1");
    files.values_mut().for_each(|bytes| terms(bytes).into_iter().for_each(|at| bytes[at] ^= 1));
    let folder = folder_of(&files);
    assert!(gemmdb::check(&folder).unwrap().damage.concat().contains("index \"words\""));
    let database = Database::open(&folder).unwrap();
    assert!(
        refusal(&database, "FROM bm25((SELECT id, body FROM t), 'note')").contains("is damaged")
    );
    query(&database, "DROP INDEX words");
    words_agree(&database, "true");
}

#[test]
fn k_means_finds_every_separate_cluster() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE t AS SELECT CAST([value % 8 * 20 + sin(value), value % 64 / 8 * 20 + cos(value * 3)] AS FLOAT[2]) FROM range(1920)",
    );
    for seed in 0..3 {
        assert_eq!(
            query(
                &database,
                &format!(
                    "SELECT count(*), min(size), max(size) FROM kmeans(t, 64, seed => {seed})"
                )
            ),
            ["64 30 30"]
        );
    }
}

#[test]
fn bm25_reaches_the_published_ndcg_on_cranfield() {
    let Some(data) = test_data() else { return };
    let database = Database::in_memory().unwrap();
    for name in ["docs", "queries", "relevant"] {
        query(
            &database,
            &format!("CREATE TABLE {name} AS FROM '{}/cranfield_{name}.parquet'", data.display()),
        );
    }
    let relevant =
        HashSet::<_>::from_iter(query(&database, "SELECT query_id, doc_id FROM relevant"));
    let queries = query(
        &database,
        "SELECT id, (SELECT count(*) FROM relevant WHERE query_id = id), text FROM queries",
    );
    for (language, expected) in [("english", 0.376), ("none", 0.349)] {
        let ndcg = |line: &String| {
            let [id, count, text] = Vec::from_iter(line.splitn(3, ' '))[..] else {
                panic!("{line}")
            };
            let sql = format!(
                "SELECT id FROM bm25(docs, $1, language => '{language}') ORDER BY score DESC, id LIMIT 10"
            );
            let (ranked, gain) =
                (try_query(&database, &sql, &[text.into()]).unwrap(), |place: usize| {
                    1.0 / (place as f64 + 2.0).log2()
                });
            let found =
                (0..ranked.len()).filter(|&it| relevant.contains(&format!("{id} {}", ranked[it])));
            found.map(gain).sum::<f64>()
                / (0..10.min(count.parse().unwrap())).map(gain).sum::<f64>()
        };
        let mean = queries.iter().map(ndcg).sum::<f64>() / queries.len() as f64;
        assert!(mean > expected - 0.0005, "{language}: {mean}");
    }
}

#[test]
fn a_table_three_times_the_memory_limit_is_indexed_and_searched() {
    let folder = tempfile::tempdir().unwrap();
    let database = Database::open(&folder).unwrap();
    let wide = ["v"; 16].join(" || ");
    query(
        &database,
        &format!(
            "SET compute.device = 'cpu'; CREATE TABLE t AS SELECT id, {wide} AS v FROM ({});
        CREATE TABLE queries AS FROM t LIMIT 3; CHECKPOINT",
            clustered(0..24_000, 0)
        ),
    );
    query(
        &database,
        "SET compute.memory_limit = '8MB'; CREATE INDEX ON t USING ivf (v) WITH (metric = 'l2', lists = 24)",
    );
    let (found, is_indexed) = recall(&database, "t.v <-> q.v", "true");
    assert!(found > 0.85 && is_indexed, "{found}");
}
