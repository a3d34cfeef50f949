//! Nothing goes on, and nothing stays, after a statement is cancelled or a database is closed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gemmdb::Database;
use gemmdb::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use gemmdb::arrow::buffer::Buffer;
use gemmdb::frontend::InterruptibleTask;

use crate::support::query;

/// Far longer than stopping takes on a busy machine, and far shorter than any of the queries.
const PATIENCE: Duration = Duration::from_secs(15);

fn eventually(condition: impl Fn() -> bool) -> bool {
    let started = Instant::now();
    while !condition() && started.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(5));
    }
    condition()
}

/// Interrupts `sql` as Ctrl-C does, and says whether all its work then ended.
fn stops(database: &Database, sql: &'static str) -> bool {
    let (task, handle) = InterruptibleTask::on(database);
    let token = Arc::new(());
    let working = Arc::downgrade(&token);
    let work = async move || {
        let _token = token;
        handle.sql(sql, &[]).await?.collect().await
    };
    let started = Instant::now();
    let outcome = task.run(work, |_| started.elapsed() > Duration::from_millis(400));
    assert!(matches!(outcome.flatten(), Err(gemmdb::Error::Interrupted)), "{sql}");
    let ended = eventually(|| working.strong_count() == 0);
    // A limit that nothing fits empties the cache.
    let used = "SET compute.memory_limit = '1KB'; RESET compute.memory_limit;
                SELECT used FROM system.budgets WHERE name = 'memory_limit'";
    ended && eventually(|| query(database, used) == ["0.0"])
}

#[test]
fn every_operator_stops() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "SET compute.device = 'cpu';
         CREATE TABLE t AS SELECT value AS id, value % 2 AS k, random_vector(8, value) AS v FROM range(50000)",
    );
    for sql in [
        "SELECT a.id FROM t a JOIN t b ON cosine_distance(a.v, b.v) < -1",
        "SELECT a.id FROM t a JOIN t b ON a.k = b.k AND a.id + b.id < 0",
        "SELECT count(*) FROM t WHERE k IN (SELECT k FROM t)",
        "SELECT max(a.id + b.id) FROM t a, t b, t c",
        "SELECT max(l1_distance(a.v, b.v)) FROM t a JOIN t b ON a.k = b.k",
        "SELECT median(id) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND UNBOUNDED FOLLOWING) FROM t",
        "SELECT value FROM range(1000000000000) ORDER BY -value",
        "SELECT DISTINCT value % 7 FROM range(1000000000000)",
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n FROM r) SELECT max(n) FROM r",
        "SELECT max(det(eye(200) * id)) FROM t",
        "CREATE TABLE u AS SELECT a.id FROM t a JOIN t b ON a.id + b.id < 0",
        "SET datafusion.optimizer.prefer_hash_join = false;
         SELECT a.id FROM t a JOIN t b ON a.k = b.k AND a.id + b.id < 0",
    ] {
        assert!(stops(&database, sql), "{sql}");
    }
}

/// Makes a table of edges whose memory is the caller's, and gives that memory.
fn lend_edges(database: &Database) -> Buffer {
    let nodes = Int64Array::from_iter_values(0..100);
    let memory = nodes.values().inner().clone();
    let column: ArrayRef = Arc::new(nodes);
    let edges = RecordBatch::try_from_iter([("src", column.clone()), ("dst", column)]).unwrap();
    query(database, "CREATE TABLE e (src BIGINT, dst BIGINT)");
    database.append("e", [edges]).unwrap();
    memory
}

#[test]
fn closing_frees_a_database_that_has_kept_a_graph() {
    let database = Database::in_memory().unwrap();
    let edges = lend_edges(&database);
    query(
        &database,
        "CREATE TABLE n AS SELECT value AS id, random_vector(4, value) AS x FROM range(100);
         SELECT dst, sum(relu(n.x)) FROM e JOIN n ON id = src GROUP BY dst",
    );
    assert!(edges.strong_count() > 1 && !database.decisions().is_empty());
    drop(database);
    assert!(eventually(|| edges.strong_count() == 1));
}
