//! No clause is ignored, errors are in SQL's words, and no statement is too deep to answer or refuse.

mod limits;
mod messages;

use gemmdb::Database;

use crate::support::{query, refusal};

const TABLE: &str = "CREATE TABLE t (n BIGINT, s TEXT, d DATE, v FLOAT[2], r STRUCT<a INT>);
    INSERT INTO t VALUES (4, 'wing', '2020-01-01', [1, 2], {a: 1}), (6, 'b', NULL, [3, 4], NULL)";

fn database() -> Database {
    let database = Database::in_memory().unwrap();
    query(&database, TABLE);
    database
}

/// The lines of a list of cases that are neither empty nor comments.
fn cases(file: &str) -> Vec<String> {
    let text = std::fs::read_to_string(format!("tests/fixtures/{file}")).unwrap();
    text.lines()
        .filter(|line| !line.is_empty() && !line.starts_with("--"))
        .map(Into::into)
        .collect()
}

#[test]
fn a_clause_that_is_not_carried_out_is_refused_by_name() {
    let database = database();
    for case in cases("refused-clauses.sql") {
        let (sql, name) = case.rsplit_once("; -- ").unwrap();
        let message = refusal(&database, sql);
        assert!(message.contains(name) && !message.contains("syntax error"), "{sql}: {message}");
    }
    assert_eq!(query(&database, "SELECT count(*), sum(n) FROM t"), ["2 10"]);
}

#[test]
fn a_file_is_sampled_evenly_and_a_seed_gives_one_sample_on_any_number_of_threads() {
    let (database, folder) = (database(), tempfile::tempdir().unwrap());
    let file = format!("'{}'", folder.path().join("rows.parquet").display());
    let options = "OPTIONS (max_row_group_size 1000)";
    query(&database, &format!("COPY (SELECT value AS n FROM range(20000)) TO {file} {options}"));
    query(&database, "SET datafusion.optimizer.repartition_file_min_size = 1");
    query(&database, "SET datafusion.execution.parquet.pushdown_filters = true");
    for size in ["2000 ROWS", "10 PERCENT"] {
        let sample = format!("{file} TABLESAMPLE ({size})");
        // A quarter has 500 of the rows on average, give or take 21.
        let quarters =
            format!("SELECT count(*) BETWEEN 370 AND 630 FROM {sample} GROUP BY n / 5000");
        assert_eq!(query(&database, &quarters), ["true"; 4]);
        let [one, three] = [1, 3].map(|threads| {
            query(&database, &format!("SET datafusion.execution.target_partitions = {threads}"));
            query(&database, &format!("SELECT n FROM {sample} REPEATABLE (5) ORDER BY n"))
        });
        assert!(one == three && (1750..2250).contains(&one.len()), "{size}");
    }
}
