//! DataFusion's faults with memory and cancellation.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use gemmdb::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, UInt32Array};
use gemmdb::arrow::compute::take;
use gemmdb::datafusion::common::Result;
use gemmdb::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use gemmdb::datafusion::execution::{DiskManager, SpillFile, TempFileFactory};
use gemmdb::datafusion::physical_plan::SpillManager;
use gemmdb::datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use gemmdb::datafusion::physical_plan::spill::spill_pool::{SpillPoolSink, mpsc_channel};

use super::Upstream;
use crate::memory::long_column;

fn numbers(rows: i64) -> RecordBatch {
    let column: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows));
    RecordBatch::try_from_iter([("n", column)]).unwrap()
}

fn limited_to(limit: &str) -> Upstream {
    let upstream = Upstream::new();
    upstream.query(&format!("SET datafusion.runtime.memory_limit = '{limit}'")).unwrap();
    upstream.query("SET datafusion.execution.sort_spill_reservation_bytes = 0").unwrap();
    upstream
}

fn panics(sql: &str) -> bool {
    let outcome = catch_unwind(AssertUnwindSafe(|| Upstream::new().query(sql)));
    outcome.map_or(true, |rows| rows.is_err_and(|cause| cause.to_string().contains("panic")))
}

/// Whether `sql` comes to its first batch, or its end, without once giving up its thread.
fn never_yields(sql: &str) -> bool {
    let upstream = Upstream::new();
    upstream.query("SET datafusion.execution.target_partitions = 1").unwrap();
    upstream.runtime.block_on(async {
        let mut rows = upstream.context.sql(sql).await.unwrap().execute_stream().await.unwrap();
        futures::poll!(rows.next()).is_ready()
    })
}

/// The rows in the largest batch of `sql`.
fn largest_batch(sql: &str) -> usize {
    let upstream = Upstream::new();
    let batches =
        upstream.runtime.block_on(async { upstream.context.sql(sql).await?.collect().await });
    batches.unwrap().iter().map(RecordBatch::num_rows).max().unwrap()
}

#[test]
fn busy_joins() {
    assert!(never_yields(
        "SELECT 1 FROM range(2000) a JOIN range(8000) b ON a.value + b.value < 0"
    ));
}

#[test]
fn busy_windows() {
    let frame = "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING";
    assert!(never_yields(&format!("SELECT sum(value) OVER ({frame}) FROM range(30000)")));
}

#[test]
fn centroids() {
    assert!(panics("SELECT approx_percentile_cont(value, 0.5, 9223372036854775807) FROM range(9)"));
}

#[test]
fn joined_vectors() {
    let sql = "SELECT a.value, b.value FROM range(20000) a LEFT JOIN range(-30000, 0) b ON a.value = b.value";
    assert!(largest_batch(sql) > 8192);
}

#[test]
fn large_limits() {
    assert!(panics(
        "SELECT DISTINCT value % 2 k FROM range(3) ORDER BY k LIMIT 900000000000000000"
    ));
}

#[test]
fn nested_loop_spill() {
    let sql = "SELECT * FROM range(9000) a WHERE NOT EXISTS
        (SELECT 1 FROM (SELECT * FROM range(3) UNION ALL SELECT * FROM range(3, 6)) b WHERE a.value + b.value < 0)";
    let upstream = limited_to("10K");
    upstream.query("SET datafusion.optimizer.join_reordering = false").unwrap();
    assert_ne!(upstream.query(sql).unwrap().len(), 9000);
}

/// Has a second writer spill its batch just as the first is opening a file.
struct Overtaken(Mutex<Option<SpillPoolSink>>, Mutex<Option<SpillPoolSink>>);

impl TempFileFactory for Overtaken {
    fn create_temp_file(&self, description: &str) -> Result<Arc<dyn SpillFile>> {
        let second = self.0.lock().unwrap().take();
        if let Some(second) = second {
            second.push_batch(&numbers(1))?;
            *self.1.lock().unwrap() = Some(second);
        }
        Arc::new(DiskManager::builder().build()?).create_tmp_file(description)
    }
}

#[test]
fn repartition_spill() {
    let both_batches_are_read = |file_bytes| {
        let files = Arc::new(Overtaken(Mutex::default(), Mutex::default()));
        let disk = DiskManager::builder().with_temp_file_factory(files.clone());
        let runtime = RuntimeEnvBuilder::new().with_disk_manager_builder(disk).build_arc().unwrap();
        let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
        let manager = SpillManager::new(runtime, metrics, numbers(1).schema());
        let (writer, reader) = mpsc_channel(file_bytes, Arc::new(manager));
        *files.0.lock().unwrap() = Some(writer.new_sink());
        writer.push_batch(&numbers(1)).unwrap();
        let patience = Duration::from_millis(if file_bytes == 1 { 20_000 } else { 200 });
        let both = async { tokio::time::timeout(patience, reader.take(2).count()).await };
        Upstream::new().runtime.block_on(both).is_ok()
    };
    assert_eq!([1 << 20, 1].map(both_batches_are_read), [false, true]);
}

#[test]
fn size_arguments() {
    let lengths = limited_to("1M").query("SELECT length(repeat('a', 4000000))");
    assert_eq!(lengths.unwrap(), [["4000000"]]);
}

#[test]
fn sliced_batches() {
    let upstream = limited_to("1M");
    upstream.context.register_batch("t", numbers(200_000).slice(0, 10)).unwrap();
    let refusal = upstream.query("SELECT n FROM t ORDER BY -n").unwrap_err();
    assert!(refusal.to_string().contains("Resources exhausted"), "{refusal}");
}

#[test]
fn window_memory() {
    let sql = "SELECT max(s) FROM (SELECT sum(value) OVER () AS s FROM range(100000))";
    assert_eq!(limited_to("100K").query(sql).unwrap(), [["4999950000"]]);
}

#[test]
fn wrapping_take() {
    let last = take(&long_column(), &UInt32Array::from(vec![4096]), None).unwrap();
    assert!(!last.as_fixed_size_list().values().as_boolean().value(0));
}

#[test]
fn constant_lists() {
    // The result alone has 8 MB, and is not reserved.
    let sql = "SELECT sum(cardinality(array_append((SELECT range(1000)), value))) FROM range(1000)";
    assert_eq!(limited_to("1M").query(sql).unwrap(), [["1001000"]]);
}

#[test]
fn long_unnest() {
    let sql =
        "SELECT count(l[x + 1]) FROM (SELECT l, unnest(l) AS x FROM (SELECT range(1000) AS l))";
    assert_eq!(limited_to("1M").query(sql).unwrap(), [["1000"]]);
}

#[test]
fn list_keys() {
    // The keys have 2 MB, and decoding them takes 16 MB more.
    let sql = "SELECT DISTINCT array_append(array_repeat(1::TINYINT, 1000), (value % 100)::TINYINT), value FROM range(1000)";
    let upstream = limited_to("12M");
    upstream.query("SET datafusion.execution.target_partitions = 1").unwrap();
    let plan = upstream.query(&format!("EXPLAIN ANALYZE {sql}")).unwrap().concat().concat();
    assert!(plan.contains("spill_count=0"), "{plan}");
}
