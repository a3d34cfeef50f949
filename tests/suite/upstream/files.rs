//! DataFusion's faults with files.

use std::fs::{self, File};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use gemmdb::Database;
use gemmdb::arrow::array::{ArrayRef, RecordBatch, StringArray};
use gemmdb::datafusion::execution::object_store::ObjectStoreUrl;
use gemmdb::datafusion::object_store::memory::InMemory;
use gemmdb::datafusion::parquet::arrow::ArrowWriter;
use gemmdb::datafusion::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use gemmdb::datafusion::parquet::file::metadata::{ParquetMetaDataWriter, SortingColumn};
use gemmdb::datafusion::parquet::file::properties::WriterProperties;
use gemmdb::datafusion::parquet::file::statistics::Statistics;
use tempfile::TempDir;

use super::Upstream;
use crate::support::{query, refusal, try_query};

/// gemmdb and DataFusion alone, with a folder that SQL calls `@`.
struct Both {
    folder: TempDir,
    ours: Database,
    theirs: Upstream,
}

impl Both {
    fn new() -> Self {
        let (folder, ours) = (tempfile::tempdir().unwrap(), Database::in_memory().unwrap());
        Self { folder, ours, theirs: Upstream::new() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn spelled(&self, sql: &str) -> String {
        sql.replace('@', self.folder.path().to_str().unwrap())
    }

    fn ours(&self, sql: &str) -> String {
        query(&self.ours, &self.spelled(sql)).join("|")
    }

    fn theirs(&self, sql: &str) -> Option<String> {
        let rows = self.theirs.query(&self.spelled(sql)).ok()?;
        Some(Vec::from_iter(rows.iter().map(|row| row.join(" "))).join("|"))
    }

    /// A Parquet file with Bloom filters, and with two rows in each row group.
    fn write(&self, name: &str, rows: &str) {
        let options = "'format.max_row_group_size' 2, 'format.bloom_filter_on_write' true";
        self.ours(&format!("COPY ({rows}) TO '@/{name}' OPTIONS ({options})"));
    }

    fn assert_repaired(&self, sql: &str, right: &str) {
        assert_eq!(self.ours(sql), right, "{sql}");
        assert_ne!(self.theirs(sql).as_deref(), Some(right), "DataFusion is right about {sql}");
    }

    /// What the scan of `sql` reports of its row groups.
    fn row_groups(&self, sql: &str) -> String {
        let plan = self.ours(&format!("EXPLAIN ANALYZE {sql}"));
        let (_, rest) = plan.split_once("row_groups_pruned_statistics=").expect(&plan);
        rest.split(" matched").next().unwrap().into()
    }
}

#[test]
fn nan_bounds() {
    let both = Both::new();
    let numbers = "VALUES ('4'), ('NaN'), ('4'), ('4'), ('-0'), ('7'), ('8'), ('9')";
    for (name, kind) in [("d.parquet", "DOUBLE"), ("f.parquet", "FLOAT")] {
        both.write(name, &format!("SELECT column1::{kind} AS x FROM ({numbers})"));
        let count = |filter: &str| format!("SELECT count(*) FROM '@/{name}' WHERE {filter}");
        both.assert_repaired(&count("x <> 4"), "5");
        both.assert_repaired(&count("x > 100"), "1");
        both.assert_repaired(&count("x = 0"), "1");
        both.assert_repaired(&format!("SELECT max(x) FROM '@/{name}'"), "NaN");
        assert_eq!(both.ours(&count(&format!("x = 'NaN'::{kind}"))), "1");
        assert_eq!(both.ours(&format!("SELECT x FROM '@/{name}' ORDER BY x DESC LIMIT 1")), "NaN");
        let probe = format!("SELECT 'NaN'::{kind} AS x UNION ALL SELECT 9::{kind}");
        let join = format!("SELECT count(*) FROM ({probe}) p JOIN '@/{name}' f ON p.x = f.x");
        assert_eq!(both.ours(&join), "2");
        assert_eq!(both.row_groups(&count("x < 1")), "4 total → 1");
    }
    both.write("c.parquet", "SELECT column1::DOUBLE AS x FROM (VALUES ('4'), ('NaN'), ('4'))");
    both.assert_repaired("SELECT * FROM '@/c.parquet'", "4.0|NaN|4.0");
}

#[test]
fn file_statistics() {
    let both = Both::new();
    let write = |name: &str, texts: [&str; 4]| {
        let texts: ArrayRef = Arc::new(StringArray::from(texts.to_vec()));
        let rows = RecordBatch::try_from_iter([("s", texts)]).unwrap();
        let order = SortingColumn { column_idx: 0, descending: false, nulls_first: false };
        let properties = WriterProperties::builder()
            .set_max_row_group_row_count(Some(2))
            .set_sorting_columns(Some(vec![order]));
        let file = File::create(both.path(name)).unwrap();
        let mut writer =
            ArrowWriter::try_new(file, rows.schema(), Some(properties.build())).unwrap();
        writer.write(&rows).unwrap();
        writer.close().unwrap();
    };
    write("groups.parquet", ["b", "d", "a", "c"]);
    both.assert_repaired("SELECT s FROM '@/groups.parquet' ORDER BY s", "a|b|c|d");

    // A later footer replaces the first. Its second row group has no bounds, as if its texts were long.
    write("k.parquet", ["k", "k", "x", "y"]);
    let mut file = File::options().read(true).append(true).open(both.path("k.parquet")).unwrap();
    let reader = ParquetRecordBatchReaderBuilder::try_new(file.try_clone().unwrap()).unwrap();
    let mut groups = reader.metadata().row_groups().to_vec();
    let chunk = &mut groups[1].columns_mut()[0];
    let unbounded = Statistics::byte_array(None, None, None, Some(0), false);
    *chunk = chunk.clone().into_builder().set_statistics(unbounded).build().unwrap();
    let footer = reader.metadata().as_ref().clone().into_builder().set_row_groups(groups).build();
    ParquetMetaDataWriter::new(&mut file, &footer).finish().unwrap();
    both.assert_repaired("SELECT s FROM '@/k.parquet'", "k|k|x|y");
    both.assert_repaired("SELECT max(s) FROM '@/k.parquet'", "y");
    assert_eq!(both.ours("SELECT s FROM '@/k.parquet' WHERE s > 'x'"), "y");
}

#[test]
fn aggregates_from_statistics() {
    let both = Both::new();
    both.write("n.parquet", "VALUES ('5'), ('40'), ('300'), ('9')");
    let texts = "(SELECT '5' AS column1 UNION ALL SELECT '40' UNION ALL SELECT '300')";
    for source in ["'@/n.parquet'", texts] {
        let numbers = format!("SELECT CAST(column1 AS INT) AS n FROM {source}");
        assert_eq!(both.ours(&format!("SELECT min(n), max(n) FROM ({numbers})")), "5 300");
    }
    let extremes = "SELECT min(n), max(n) FROM (SELECT column1::INT AS n FROM '@/n.parquet')";
    both.assert_repaired(extremes, "5 300");
    assert!(!both.ours("EXPLAIN SELECT count(*) FROM '@/n.parquet'").contains("DataSourceExec"));
}

#[test]
fn aggregate_filter() {
    let both = Both::new();
    let rows = "SELECT value AS a, value AS b FROM range(40) ORDER BY a";
    for name in ["q/1.parquet", "q/2.parquet"] {
        both.write(name, rows);
    }
    both.assert_repaired("SELECT min(a), max(b + 1) FROM '@/q/*.parquet'", "0 40");
}

#[test]
fn pruning_through_casts() {
    let both = Both::new();
    both.ours("COPY (SELECT value AS n FROM range(-1, 2)) TO '@/n.parquet'");
    both.assert_repaired("SELECT n FROM '@/n.parquet' WHERE n::BOOLEAN < true", "0");
    assert_eq!(both.ours("SELECT n::BOOLEAN FROM '@/n.parquet'"), "true|false|true");

    let times = "VALUES ('2024-01-01 22:00:00'), ('2024-01-02 05:00:00')";
    both.write("t.parquet", &format!("SELECT column1::TIMESTAMP AS t FROM ({times})"));
    both.assert_repaired("SELECT count(*) FROM '@/t.parquet' WHERE t::TIME < '06:00:00'", "1");

    both.write("i.parquet", "SELECT value::INT AS n FROM range(8) ORDER BY n");
    assert_eq!(both.row_groups("SELECT * FROM '@/i.parquet' WHERE n > 5.5"), "4 total → 1");
}

#[test]
fn stale_listings() {
    let both = Both::new();
    both.write("q/1.parquet", "SELECT 1 AS n");
    both.ours("CREATE EXTERNAL TABLE q STORED AS PARQUET LOCATION '@/q/'");
    let sum = "SELECT sum(n) FROM '@/q/*.parquet' WHERE n > 0";
    assert_eq!((both.ours(sum), both.theirs(sum)), ("1".into(), Some("1".into())));
    both.write("q/2.parquet", "SELECT 2 AS n");
    both.assert_repaired(sum, "3");

    let find = "SELECT n FROM '@/q/2.parquet' WHERE n = 5";
    both.write("five.parquet", "SELECT 5 AS n");
    assert_eq!((both.ours(find), both.theirs(find)), ("".into(), Some("".into())));
    assert_eq!(both.ours("SELECT max(n) FROM q"), "2");
    let path = both.path("q/2.parquet");
    let changed = path.metadata().unwrap().modified().unwrap();
    fs::copy(both.path("five.parquet"), &path).unwrap();
    File::options().write(true).open(path).unwrap().set_modified(changed).unwrap();
    both.assert_repaired(find, "5");
    assert_eq!(both.ours("SELECT n FROM q WHERE n > 2"), "5");
}

#[test]
fn paths_as_patterns() {
    let both = Both::new();
    both.write("run1.parquet", "SELECT 1");
    assert_eq!(both.ours("SELECT * FROM '@/run[1].parquet'"), "1");
    both.write("run[1].parquet", "SELECT 2");
    both.assert_repaired("SELECT * FROM '@/run[1].parquet'", "2");

    let odd = if cfg!(windows) { "set [a] #%20" } else { "set [a] #%20?*" };
    for format in ["parquet", "arrow", "csv", "json"] {
        let folder = format!("@/{odd}{format}");
        both.ours(&format!("COPY (SELECT 3 AS n) TO '{folder}/' STORED AS {format}"));
        both.ours(&format!("COPY (SELECT 4 AS n) TO '{folder}/[x].{format}'"));
        for (rest, sum) in
            [("".into(), "7"), (format!("*.{format}"), "7"), (format!("[x].{format}"), "4")]
        {
            let location = format!("'{folder}/{rest}'");
            assert_eq!(both.ours(&format!("SELECT sum(n) FROM {location}")), sum, "{location}");
            let table = format!("CREATE OR REPLACE EXTERNAL TABLE e STORED AS {format}");
            let read = format!("{table} LOCATION {location}; SELECT sum(n) FROM e");
            assert_eq!(both.ours(&read), sum, "{location}");
        }
    }
    assert_eq!(both.folder.path().read_dir().unwrap().count(), 6);
}

#[test]
fn partition_spelling() {
    let both = Both::new();
    both.write("year/month=01/a.parquet", "SELECT 7 AS n");
    both.write("year/month=02/a.parquet", "SELECT 8 AS n");
    let table = "CREATE EXTERNAL TABLE e (n BIGINT, month INT) STORED AS PARQUET \
        PARTITIONED BY (month) LOCATION '@/year/'";
    both.ours(table);
    both.theirs(table).unwrap();
    both.assert_repaired("SELECT n FROM e WHERE month = 1 AND n > 0", "7");
}

#[test]
fn arrow_column_order() {
    let both = Both::new();
    both.ours("COPY (SELECT 1 AS a, 2 AS b) TO '@/1.arrow'");
    both.ours("COPY (SELECT 2 AS b, 1 AS a) TO '@/2.arrow'");
    let sum = "SELECT sum(a) FROM '@/*.arrow'";
    assert!(refusal(&both.ours, &both.spelled(sum)).contains("in the same order"));
    assert_eq!(both.theirs(sum).unwrap(), "3");
}

/// `object_storage::a_web_server_is_read_by_ranges` has gemmdb read such a file.
#[test]
fn padded_arrow_objects() {
    let theirs = Upstream::new();
    let url = ObjectStoreUrl::parse("s3://bucket").unwrap();
    theirs.context.register_object_store(url.as_ref(), std::sync::Arc::new(InMemory::new()));
    theirs.query("COPY (SELECT 1 AS n) TO 's3://bucket/t.arrow'").unwrap();
    let refusal =
        theirs.query("CREATE EXTERNAL TABLE t STORED AS ARROW LOCATION 's3://bucket/t.arrow'");
    assert!(refusal.unwrap_err().to_string().contains("Unable to read IPC message schema"));
}

#[test]
fn empty_files() {
    let both = Both::new();
    for format in ["parquet", "arrow"] {
        both.ours(&format!("COPY (SELECT 1 AS n) TO '@/{format}/whole.{format}'"));
        fs::write(both.path(&format!("{format}/_SUCCESS")), "").unwrap();
        let table = format!("CREATE EXTERNAL TABLE {format}s (n BIGINT) STORED AS {format}");
        both.ours(&format!("{table} LOCATION '@/{format}/'"));
        fs::write(both.path(&format!("{format}/torn.{format}")), "").unwrap();
        let pattern = format!("'@/{format}/*.{format}'");
        for source in [&format!("'@/{format}/torn.{format}'"), &pattern, &format!("{format}s")] {
            let message = refusal(&both.ours, &both.spelled(&format!("SELECT * FROM {source}")));
            assert!(message.contains(&format!("torn.{format} is empty")), "{message}");
        }
        assert_eq!(both.theirs(&format!("SELECT n FROM {pattern}")).unwrap(), "1");
    }
}

/// Writes a small file of `format`, and gives it with a byte changed, for every `step`th byte.
fn damaged(both: &Both, format: &str, step: usize) -> Vec<Vec<u8>> {
    let rows =
        "SELECT value AS n, nullif(repeat('ab', value), 'ab') AS s, [value] AS v FROM range(9)";
    both.ours(&format!("COPY ({rows}) TO '@/t.{format}'"));
    let whole = fs::read(both.path(&format!("t.{format}"))).unwrap();
    let change = |at: usize| [&whole[..at], &[whole[at] ^ 0x7f], &whole[at + 1..]].concat();
    (0..whole.len()).step_by(step).map(change).collect()
}

#[test]
fn reader_panics() {
    let both = Both::new();
    let mut caught = None;
    for format in ["parquet", "arrow"] {
        let sql = both.spelled(&format!("SELECT * FROM '@/t.{format}'"));
        for bytes in damaged(&both, format, 7) {
            fs::write(both.path(&format!("t.{format}")), &bytes).unwrap();
            let failure = try_query(&both.ours, &sql, &[]).err().map(|it| it.to_string());
            let failure = failure.unwrap_or_default();
            assert!(!failure.contains("panicked"), "{failure}");
            if format == "arrow" && failure.contains("may be damaged") {
                caught = Some(bytes);
            }
        }
    }
    fs::write(both.path("t.arrow"), caught.unwrap()).unwrap();
    assert!(catch_unwind(AssertUnwindSafe(|| both.theirs("SELECT * FROM '@/t.arrow'"))).is_err());
}

#[test]
fn arrow_lengths() {
    let both = Both::new();
    both.ours("COPY (SELECT 0 * value AS n FROM range(777)) TO '@/t.arrow'");
    let whole = fs::read(both.path("t.arrow")).unwrap();
    let count = "SELECT count(*) FROM '@/t.arrow'";
    // The length of the values once decompressed, and then the number of rows.
    for (length, byte) in [(777 * 8i64, 6), (777, 2)] {
        let mut bytes = whole.clone();
        let at = bytes.windows(8).position(|word| word == length.to_le_bytes()).unwrap();
        bytes[at + byte] = 0x7f;
        fs::write(both.path("t.arrow"), bytes).unwrap();
        assert!(refusal(&both.ours, &both.spelled(count)).contains("t.arrow is damaged"));
    }
    assert_eq!(both.theirs(count), Some((777 + (0x7f << 16)).to_string()));
}

#[test]
fn inlined_projections() {
    let both = Both::new();
    both.ours("COPY (SELECT value AS n FROM range(500)) TO '@/n.parquet'");
    let filter_as_read = "SET datafusion.execution.parquet.pushdown_filters = true";
    both.ours(filter_as_read);
    both.theirs(filter_as_read);
    let drawn = "SELECT n, random() AS r FROM '@/n.parquet'";
    both.assert_repaired(&format!("SELECT max(r) < 0.5 FROM ({drawn}) WHERE r < 0.5"), "true");
}

#[test]
fn subfolders() {
    let both = Both::new();
    let names = ["a", "deep/b", "deep/er/c", "_temporary/d", ".e"];
    for (x, name) in names.iter().enumerate() {
        both.write(&format!("sub/{name}.parquet"), &format!("SELECT {} AS x", 1 << x));
    }
    fs::write(both.path("sub/_SUCCESS"), "").unwrap();
    for (source, sum) in
        [("", "7"), ("*.parquet", "1"), ("d*/*.parquet", "2"), ("deep/**/*.parquet", "6")]
    {
        both.assert_repaired(&format!("SELECT sum(x) FROM '@/sub/{source}'"), sum);
    }
    both.ours("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '@/sub/'");
    assert_eq!(both.ours("SELECT sum(x) FROM t"), "7");

    both.write("hive/m=1/a.parquet", "SELECT 5 AS x");
    fs::write(both.path("hive/_SUCCESS"), "").unwrap();
    for source in ["", "*.parquet", "*/*.parquet", "m=*/*.parquet"] {
        assert_eq!(both.ours(&format!("FROM '@/hive/{source}'")), "5 1", "{source}");
    }
}

#[test]
fn partitioned_copy() {
    let both = Both::new();
    let copy = |key: &str, folder: &str| {
        format!(
            "COPY (SELECT 1 AS x, {key} AS k) TO '@/{folder}/' STORED AS PARQUET PARTITIONED BY (k)"
        )
    };
    both.ours(&copy("'a'", "once"));
    for (sql, cause) in
        [(copy("'a'", "once"), "is not empty"), (copy("NULL::TEXT", "null"), "holds a NULL")]
    {
        assert!(refusal(&both.ours, &both.spelled(&sql)).contains(cause), "{sql}");
        assert!(both.theirs(&sql).is_some(), "{sql}");
    }
}

#[test]
fn interval_months() {
    let both = Both::new();
    both.write("t.parquet", "SELECT 1 AS x, arrow_cast('2 days', 'Interval(DayTime)') AS i");
    assert!(refusal(&both.ours, &both.spelled("FROM '@/t.parquet'")).contains("INTERVAL column i"));
    assert_eq!(both.ours("SELECT x FROM '@/t.parquet'"), "1");

    // A value is its months, days and milliseconds.
    both.ours("COPY (SELECT arrow_cast('77 days', 'Interval(DayTime)')) TO '@/t.parquet' OPTIONS (compression uncompressed)");
    let mut bytes = fs::read(both.path("t.parquet")).unwrap();
    let value = bytes.windows(12).position(|it| it == [0, 0, 0, 0, 77, 0, 0, 0, 0, 0, 0, 0]);
    bytes[value.unwrap()] = 1;
    fs::write(both.path("t.parquet"), bytes).unwrap();
    assert_eq!(both.theirs("SELECT * FROM '@/t.parquet'").unwrap(), "77 days");
}

#[test]
fn a_time_finer_than_its_column_skips_no_rows() {
    let both = Both::new();
    both.write("t.parquet", "SELECT CAST('2024-01-01' AS TIMESTAMP(3)) AS t");
    let sql = "SELECT count(*) FROM '@/t.parquet' WHERE t < TIMESTAMP '2024-01-01 00:00:00.0005'";
    both.assert_repaired(sql, "1");
}

#[test]
fn join_filter() {
    let both = Both::new();
    both.write("a.parquet", "SELECT value AS k FROM range(9)");
    both.write("b.parquet", "SELECT value AS k FROM range(9)");
    let table = "CREATE TABLE t AS SELECT value AS k FROM range(9)";
    let sql = "SELECT * FROM t JOIN '@/*.parquet' p ON t.k = p.k";
    both.ours(table);
    both.theirs(table).unwrap();
    assert!(!both.ours(&format!("EXPLAIN {sql}")).contains("DynamicFilter"));

    // One partition alone never ends.
    let Upstream { context, runtime } = &both.theirs;
    both.theirs("SET datafusion.optimizer.join_reordering = false").unwrap();
    both.theirs("SET datafusion.optimizer.hash_join_single_partition_threshold_rows = 0").unwrap();
    both.theirs("SET datafusion.optimizer.hash_join_single_partition_threshold = 0").unwrap();
    runtime.block_on(async {
        let rows = context.sql(&both.spelled(sql)).await.unwrap();
        let mut partitions = rows.execute_stream_partitioned().await.unwrap();
        let first = futures::StreamExt::next(&mut partitions[0]);
        assert!(tokio::time::timeout(std::time::Duration::from_millis(500), first).await.is_err());
    });
}

#[test]
fn union_constants() {
    let both = Both::new();
    both.write("t.parquet", "SELECT 7::INT AS k");
    let table = "CREATE TABLE u AS SELECT 7::SMALLINT AS k";
    both.ours(table);
    both.theirs(table).unwrap();
    let sql = "SELECT max(k + 0::INT) AS k, 1 AS part FROM '@/t.parquet'
        UNION ALL SELECT k, 2 FROM u ORDER BY k DESC NULLS FIRST, part LIMIT 1";
    // Which part sets the threshold is a race, so only the plan shows the fault each time.
    assert!((0..20).all(|_| both.ours(sql) == "7 1"));
    let plan = both.theirs(&format!("EXPLAIN {sql}")).unwrap();
    assert!(plan.contains("expr=[k@0 DESC], preserve_partitioning=[true]"), "{plan}");
}
