//! What SQL makes of the bridge: limits, faults, kept operands and repeatable bits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use compute_bridge::{BridgeOptions, DriverLayer, Estimator, GpuOptions};
use futures::TryStreamExt;
use gemmdb::{Database, Device};
use query::{Engine, Session};

use crate::support::{Way, has_gpu, lines, query};

fn gpu_session(options: BridgeOptions) -> Option<Session> {
    let engine = Engine::new(Default::default(), options);
    has_gpu(engine.bridge().open_gpu()).then(|| Session::new(engine).unwrap())
}

async fn run(session: &Session, sql: &str) -> gemmdb::Result<Vec<String>> {
    let mut script = session.script(sql, Vec::new())?;
    let mut batches = Vec::new();
    while !script.is_finished() {
        batches = session.run_next(&mut script).await?.rows.try_collect().await?;
    }
    Ok(lines(&batches))
}

#[tokio::test]
async fn a_product_larger_than_a_binding_is_split() {
    let Some(session) =
        gpu_session(GpuOptions { max_binding_bytes: Some(1024), ..Default::default() }.into())
    else {
        return;
    };
    let sql = "SET compute.device = 'gpu';
               CREATE TABLE ones AS SELECT stack(zeros(40) + 1) AS m FROM range(40);
               SELECT cell.v, count(*) FROM (SELECT unnest(entries(gemm(m, m))) AS cell FROM ones) GROUP BY 1";
    assert_eq!(run(&session, sql).await.unwrap(), ["40.0 1600"]);
    assert_eq!(run(&session, "SELECT device FROM system.decisions").await.unwrap(), ["gpu"]);
}

/// A GPU that `auto` prefers, until it is lost.
#[derive(Debug, Default)]
struct FastButFrail {
    is_lost: AtomicBool,
}

impl Estimator for FastButFrail {
    fn seconds(&self, _: &str, device: Device) -> f64 {
        if device == Device::Gpu { 1.0 } else { 1000.0 }
    }
}

impl DriverLayer for FastButFrail {
    fn waiting(&self) {
        // wgpu reports a driver's reset by a panic.
        if self.is_lost.load(Relaxed) {
            std::panic::resume_unwind(Box::new("Error in Device::poll"));
        }
    }
}

#[tokio::test]
async fn a_lost_device_gives_the_cpus_answer_on_auto_and_an_error_on_gpu() {
    let gpu = Arc::<FastButFrail>::default();
    let options = BridgeOptions {
        gpu: GpuOptions { layer: Some(gpu.clone()), ..Default::default() },
        estimator: Some(gpu.clone()),
        trusts_software: true,
        ..Default::default()
    };
    let Some(session) = gpu_session(options) else {
        return;
    };
    run(&session, "CREATE TABLE t AS SELECT [[2, 3]] AS a, [[4], [5]] AS b").await.unwrap();
    let product = "SELECT gemm(a, b) FROM t";
    assert_eq!(run(&session, product).await.unwrap(), ["[[23.0]]"]);
    gpu.is_lost.store(true, Relaxed);
    assert_eq!(run(&session, product).await.unwrap(), ["[[23.0]]"]);
    let decisions =
        run(&session, "SELECT device, reason LIKE '%lost%' FROM system.decisions ORDER BY id")
            .await
            .unwrap();
    assert_eq!(decisions, ["gpu false", "cpu true"]);
    let failure =
        run(&session, &format!("SET compute.device = 'gpu'; {product}")).await.unwrap_err();
    assert!(failure.to_string().contains("the device was lost"), "{failure}");
}

#[test]
fn operands_of_unchanged_tables_stay_on_the_device_and_writes_show() {
    let database = Database::in_memory().unwrap();
    if !has_gpu(database.open_gpu()) {
        return;
    }
    query(
        &database,
        "SET compute.device = 'gpu';
         CREATE TABLE nodes (id INT, x FLOAT[2]); INSERT INTO nodes VALUES (1, [1, 2]), (2, [3, 4]);
         CREATE TABLE edges AS SELECT 1 AS src, 2 AS dst;
         CREATE TABLE layer (m MATRIX(2, 1, FLOAT)); INSERT INTO layer VALUES ([[1], [10]])",
    );
    let answer_and_whether_it_uploaded = |sql| {
        let answer = query(&database, sql).concat();
        let decision = database.decisions().pop().unwrap();
        assert_eq!(decision.device, Device::Gpu);
        format!("{answer} {}", decision.phases.bytes_uploaded > 0)
    };
    let aggregation = "SELECT sum(x) FROM edges JOIN nodes ON id = src WHERE src > 0 GROUP BY dst";
    let product = "SELECT sum(gemm(x, m)) FROM nodes, layer";
    assert_eq!(
        [aggregation; 2].map(answer_and_whether_it_uploaded),
        ["[1.0, 2.0] true", "[1.0, 2.0] false"]
    );
    assert_eq!([product; 2].map(answer_and_whether_it_uploaded), ["[64.0] true", "[64.0] false"]);

    query(&database, "INSERT INTO edges VALUES (2, 2)");
    assert_eq!(answer_and_whether_it_uploaded(aggregation), "[4.0, 6.0] true");
    query(&database, "CREATE OR REPLACE TABLE nodes AS SELECT id, 2 * x AS x FROM nodes");
    assert_eq!(
        [product, aggregation].map(answer_and_whether_it_uploaded),
        ["[128.0] true", "[8.0, 12.0] true"]
    );
}

#[test]
fn a_lowered_sum_has_the_same_bits_every_time_and_in_any_order_of_edges() {
    let database = Database::in_memory().unwrap();
    let load = |seed: usize| {
        query(
            &database,
            &format!(
                "CREATE OR REPLACE TABLE nodes AS
                 SELECT value AS id, CAST([[1e8, 1, -1e8, 1][value % 4 + 1]] AS FLOAT[1]) AS x FROM range(1000);
                 CREATE OR REPLACE TABLE edges AS SELECT value AS src, 0 AS dst FROM range(1000) ORDER BY random_vector(1, value + {seed})"
            ),
        )
    };
    let sum = |of| {
        query(
            &database,
            &format!("SELECT sum({of}) FROM edges JOIN nodes ON id = src GROUP BY dst"),
        )
    };
    load(0);
    for way in Way::available(&database) {
        query(&database, &way.settings());
        assert_eq!(sum("CAST(x AS DOUBLE[1])"), ["[500.0]"]);
        if way != Way::Plain {
            let first = sum("x");
            for run in 1..20 {
                if run % 4 == 0 {
                    load(run);
                }
                assert_eq!(sum("x"), first);
                assert_eq!(database.decisions().pop().unwrap().device, way.device());
            }
        }
    }
}

#[test]
fn explain_shows_what_was_lowered_and_why_a_near_miss_was_not() {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        "CREATE TABLE n (id INT, k INT, x FLOAT[2]); CREATE TABLE e (src INT, dst INT, w FLOAT)",
    );
    for (sql, expected) in [
        ("SELECT argmax(gemm(x, eye(2))) FROM n", "TensorExec: kernel=gemm + map"),
        ("SELECT sum(x / w) FROM e JOIN n ON id < src GROUP BY dst", "TensorExec: kernel=spmm"),
        (
            "SELECT sum(relu(x + w)) FROM e JOIN n ON id = src GROUP BY dst",
            "NotLowered: the vectors can only be computed after a join",
        ),
        (
            "SELECT sum(x) FROM e JOIN n ON id = src GROUP BY w",
            "NotLowered: a GROUP BY key is a float",
        ),
        (
            "SELECT sum(random() * x) FROM e JOIN n ON id = src GROUP BY dst",
            "NotLowered: an expression is volatile",
        ),
        (
            "SELECT id FROM n WHERE k > 1 ORDER BY l1_distance(x, [0, 0]) LIMIT 3",
            "AllPairsExec: kernel=topk, the 3 smallest",
        ),
        (
            "SELECT id FROM n ORDER BY l1_distance(x, [0, 0])",
            "NotLowered: ORDER BY a distance has no LIMIT",
        ),
        (
            "SELECT id FROM n ORDER BY sin(cosine_distance(x, [0, 1])) LIMIT 1",
            "NotLowered: the score is not made of",
        ),
        (
            "SELECT 1 FROM n, n q QUALIFY cume_dist() OVER (PARTITION BY q.id ORDER BY l2_distance(n.x, q.x)) < 3",
            "because the window over a distance",
        ),
        (
            "SELECT 1 FROM n JOIN n q ON n.k < q.k ORDER BY l2_distance(n.x, q.x) LIMIT 1",
            "keys=[n.k < n.k]",
        ),
        ("SELECT sum(e.w * f.w) FROM e JOIN e f ON e.dst = f.src GROUP BY e.src", "SumProductExec"),
        (
            "SELECT sum(k * dst / 2) FROM e JOIN n ON id = src GROUP BY dst",
            "NotLowered: a division of integers",
        ),
        (
            "SELECT sum(k * w) FROM e JOIN n ON id = src AND k < dst GROUP BY dst",
            "NotLowered: a condition between tables",
        ),
    ] {
        let plan = query(&database, &format!("EXPLAIN {sql}")).concat();
        assert!(plan.contains(expected), "{plan}");
    }
}

#[test]
fn nested_groups_that_get_no_kernel_are_planned_once() {
    let rows = "SELECT value AS g, [value, 1]::FLOAT[2] AS v FROM range(2)".to_owned();
    let sql =
        (0..28).fold(rows, |rows, _| format!("SELECT g, sum(v) AS v FROM ({rows}) GROUP BY g"));
    let found = query(&Database::in_memory().unwrap(), &format!("{sql} ORDER BY g"));
    assert_eq!(found, ["0 [0.0, 1.0]", "1 [1.0, 1.0]"]);
}

#[test]
fn totals_of_whole_partitions_sort_nothing() {
    let sql = "EXPLAIN SELECT value / sum(value) OVER (PARTITION BY value % 3) FROM range(9)";
    let plan = query(&Database::in_memory().unwrap(), sql).concat();
    assert!(plan.contains("PartitionTotalsExec") && !plan.contains("SortExec"), "{plan}");
}

#[test]
fn a_large_constant_is_computed_once_and_never_spelled_out() {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t AS SELECT 2 * eye(100) AS m");
    let sql = "SELECT solve(m, eye(100))[7][7], eye(100)[7][7] FROM t";
    let plan = query(&database, &format!("EXPLAIN {sql}")).concat();
    assert!(plan.contains("$1(eye(") && plan.len() < 2000, "{plan}");
    assert_eq!([query(&database, sql), query(&database, sql)], [["0.5 1.0"]; 2]);
}

#[tokio::test]
async fn large_tables_of_vectors_open_the_gpu_before_a_kernel_asks() {
    if !has_gpu(Database::in_memory().unwrap().open_gpu()) {
        return;
    }
    let options = BridgeOptions { trusts_software: true, ..Default::default() };
    let engine = Engine::new(Default::default(), options);
    let session = Session::new(engine.clone()).unwrap();
    let load = "CREATE TABLE t AS SELECT CAST(zeros(4096) AS DOUBLE[4096]) AS v FROM range(4200)";
    run(&session, load).await.unwrap();
    assert!(!engine.bridge().is_gpu_open());
    run(&session, "SELECT 1").await.unwrap();
    assert!((0..20_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        engine.bridge().is_gpu_open()
    }));
}
