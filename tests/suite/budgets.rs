//! Budgets, cancellation and reports, from SQL and from the command line.

use futures::FutureExt;
use gemmdb::{Database, Device};

use crate::support::{command, has_gpu, query, refusal, stdout_of};

const SUMS: &str =
    "SELECT sum(s[1]) FROM (SELECT sum(x) AS s FROM edges JOIN nodes ON id = src GROUP BY dst)";

/// A ring of `nodes` with four edges each, and vectors of ones.
fn ring(nodes: usize, width: usize) -> Database {
    let database = Database::in_memory().unwrap();
    query(
        &database,
        &format!(
            "CREATE TABLE nodes AS SELECT value AS id, zeros({width}) + 1 AS x FROM range({nodes});
             CREATE TABLE edges AS SELECT value % {nodes} AS src, value / 4 AS dst FROM range(4 * {nodes})"
        ),
    );
    database
}

fn budget(database: &Database, columns: &str, name: &str) -> String {
    query(
        database,
        &format!("SELECT {columns} FROM system.budgets WHERE name = '{name}' ORDER BY device"),
    )
    .join("|")
}

#[test]
fn settings_are_checked_shown_and_reset() {
    let database = Database::in_memory().unwrap();
    for (name, value, shown, wrong, default) in [
        ("vram_budget", "'512MB'", "512.0 MB", "'lots'", "auto"),
        ("memory_limit", "'1 GiB'", "1.0 GiB", "-1", "auto"),
        ("power_budget_watts", "250.5", "250.5", "0", "none"),
        ("thermal_headroom_c", "10", "10", "'NaN'", "none"),
    ] {
        assert!(refusal(&database, &format!("SET compute.{name} = {wrong}")).contains("must be"));
        let show = format!("SHOW compute.{name}");
        assert_eq!(
            query(&database, &format!("SET compute.{name} = {value}; {show}")),
            [format!("compute.{name} {shown}")]
        );
        assert!(!budget(&database, "budget", name).contains("NULL"));
        assert_eq!(
            query(&database, &format!("RESET compute.{name}; {show}")),
            [format!("compute.{name} {default}")]
        );
    }
    assert!(refusal(&database, "SET compute.adapter = 'abacus'").contains("no adapter is called"));
}

#[test]
fn what_does_not_fit_in_memory_is_refused_or_done_in_parts() {
    let database = ring(20_000, 8);
    query(&database, "SET compute.memory_limit = '200KB'");
    assert!(refusal(&database, SUMS).contains("compute.memory_limit of 200.0 kB"));
    assert_eq!(query(&database, &format!("RESET compute.memory_limit; {SUMS}")), ["80000.0"]);

    // The graph that was kept gives way, and 10 MB of products are made a few at a time.
    let products = "SELECT sum(gemm(x, (SELECT stack(zeros(64) + 1) FROM range(8)))[1]) FROM nodes";
    assert_eq!(
        query(&database, &format!("SET compute.memory_limit = '2MB'; {products}")),
        ["160000.0"]
    );
    assert_eq!(budget(&database, "peak BETWEEN 1 AND budget", "memory_limit"), "true");
}

/// The vectors take 16 MB, as do the sums, and sorting the edges would take 6 MB.
#[test]
fn an_aggregation_larger_than_the_memory_limit_streams_and_spills() {
    let database = ring(20_000, 100);
    query(&database, "SET compute.memory_limit = '6MB'");
    assert_eq!(query(&database, SUMS), ["80000.0"]);
    assert!(database.decisions().is_empty());
    assert_eq!(budget(&database, "peak <= budget", "memory_limit"), "true");
}

#[test]
fn after_an_insert_only_the_new_segment_is_uploaded() {
    let database = ring(1000, 64);
    if !has_gpu(database.open_gpu()) {
        return;
    }
    let product = "SELECT sum(gemm(x, (SELECT stack([1.0]) FROM range(64)))) FROM nodes";
    let uploaded = |sql: &str| {
        let before = database.decisions().len();
        let answer = query(&database, sql).concat();
        let decisions = database.decisions().split_off(before);
        assert!(decisions.iter().all(|decision| decision.device == Device::Gpu));
        (
            answer,
            decisions.iter().map(|decision| decision.phases.bytes_uploaded).sum::<usize>()
                > 1000 * 64 * 8,
        )
    };
    query(&database, "SET compute.device = 'gpu'");
    assert_eq!(uploaded(SUMS), ("4000.0".into(), true));
    query(&database, "INSERT INTO nodes VALUES (0, zeros(64) + 2)");
    assert_eq!(
        [SUMS, product].map(uploaded),
        [("4008.0".into(), false), ("[64128.0]".into(), false)]
    );
}

#[test]
fn dropping_a_query_cancels_its_kernel() {
    let database = Database::in_memory().unwrap();
    query(&database, "SET compute.device = 'cpu'; SET compute.threads = 1");
    // Unoptimised, the product would take minutes.
    let ones = gemmdb::Value::matrix(vec![1.0f64; 1 << 24], 1 << 12, 1 << 12).unwrap();
    let rows = database.sql_blocking(
        "SELECT gemm(gemm($1, $1), v) FROM (SELECT zeros(4096) + value AS v FROM range(2))",
        &[ones],
    );
    let mut rows = Box::pin(rows.unwrap().collect());
    while budget(&database, "used > 0", "memory_limit") == "false" {
        assert!(rows.as_mut().now_or_never().is_none());
    }
    drop(rows);
    assert!((0..2000).any(|_| budget(&database, "used", "memory_limit") == "0.0"));
    assert!(database.decisions().is_empty());
}

#[test]
fn sixteen_threads_share_one_device_and_leak_nothing() {
    let database = ring(300, 16);
    let device = if has_gpu(database.open_gpu()) { Device::Gpu } else { Device::Cpu };
    query(
        &database,
        &format!(
            "SET compute.device = '{device}'; SET compute.vram_budget = '300KB'; SET compute.memory_limit = '64MB'"
        ),
    );
    std::thread::scope(|threads| {
        for thread in 0..16 {
            let database = database.clone();
            threads.spawn(move || {
                let own = format!("t{thread}");
                query(&database, &format!("CREATE TABLE {own} AS SELECT x FROM nodes"));
                for round in 1..4 {
                    // This moves the rows of the shared graph, and keeps its sum.
                    query(&database, &format!("UPDATE edges SET src = (src + 1) % 300 WHERE dst = {thread}; UPDATE {own} SET x = x + 1"));
                    assert_eq!(query(&database, SUMS), ["1200.0"]);
                    let product = format!("SELECT sum(gemm(x, eye(16))[1]) FROM {own}");
                    assert_eq!(query(&database, &product), [format!("{}.0", 300 * (round + 1))]);
                }
                query(&database, &format!("DROP TABLE {own}"));
            });
        }
    });
    let decisions = database.decisions();
    assert!(decisions.len() >= 96 && decisions.iter().all(|decision| decision.device == device));
    assert_eq!(query(&database, "SELECT count(*) FROM system.budgets WHERE peak > budget"), ["0"]);

    // Setting the budget frees the buffers that only wait to be used again, and no operand.
    query(&database, "DROP TABLE nodes, edges; SET compute.vram_budget = '1GB'");
    assert!(
        (0..200).any(|_| query(
            &database,
            "SELECT sum(used) FROM system.budgets WHERE peak IS NOT NULL"
        ) == ["0.0"])
    );
}

#[test]
fn kernels_on_the_worker_threads_do_not_starve_a_large_copy() {
    let database = ring(3000, 16);
    if !has_gpu(database.open_gpu()) {
        return;
    }
    query(&database, "SET compute.device = 'gpu'; SET compute.threads = 1");
    let grouped = "SELECT count(*) FROM (SELECT sum(x) AS s FROM edges JOIN nodes ON id = src GROUP BY dst + argmax(gemm(x, eye(16)))) WHERE s[1] = 4";
    std::thread::scope(|threads| {
        for (sql, expected) in
            [(grouped, "3000"), ("SELECT sum(gemm(x + 1, eye(16))[1]) FROM nodes", "6000.0")]
        {
            let database = &database;
            threads
                .spawn(move || (0..8).for_each(|_| assert_eq!(query(database, sql), [expected])));
        }
    });
    assert!(database.decisions().iter().all(|decision| decision.device == Device::Gpu));
}

#[test]
fn explain_analyze_shows_its_own_decisions() {
    let database = ring(10, 2);
    query(&database, SUMS);
    let rows = query(&database, &format!("EXPLAIN ANALYZE {SUMS}"));
    let expected = [
        "Decision spmm of [10, 10]",
        "device=cpu",
        "kernel=spmm_rayon",
        "dtype=f64",
        "predicted=",
        "actual=",
        "reason=",
    ];
    assert!(rows.len() == 2 && expected.iter().all(|part| rows[1].contains(part)), "{rows:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn without_a_gpu_the_cpu_is_listed_and_calibrated() {
    let cache = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| {
        stdout_of(
            command()
                .env("WGPU_BACKEND", "none")
                .env("XDG_CACHE_HOME", cache.path())
                .args(arguments),
        )
    };
    assert!(
        matches!(run(&["devices", "--format", "csv"]).lines().collect::<Vec<_>>()[..], [_, cpu] if cpu.starts_with("cpu,"))
    );
    let families = [
        "--format",
        "csv",
        "-c",
        "SELECT count(DISTINCT op || family || dtype) AS n FROM system.capabilities",
    ];
    assert_eq!(run(&families), "n\n0\n");
    assert!(run(&["calibrate"]).starts_with("Only the CPU was measured"));
    assert_eq!(run(&families), "n\n62\n");
}
