use std::sync::Arc;

use futures::TryStreamExt;
use gemmdb::arrow::array::{
    ArrayRef, FixedSizeListArray, Float64Array, Int64Array, LargeListArray, ListArray, RecordBatch,
};
use gemmdb::arrow::datatypes::Float32Type;
use gemmdb::datafusion::prelude::SessionContext;
use gemmdb::{Csr, Database, Device, Matrix, Placement, Reduce, Value};

use crate::support::{Way, lines, query, refusal, try_query};

#[test]
fn parameters_keep_their_types_and_stay_values() {
    let database = Database::in_memory().unwrap();
    let one =
        |sql, parameters: &[Value]| try_query(&database, sql, parameters).map(|rows| rows.concat());
    let vector = Value::vector(vec![1.0f32, 2.0]).unwrap();
    let scaled =
        |factor: Value| one("SELECT arrow_typeof($1 * $2)", &[factor, vector.clone()]).unwrap();
    assert_eq!(scaled(0.5f32.into()), "FixedSizeList(2 x Float32)");
    assert_eq!(scaled(2i64.into()), "FixedSizeList(2 x Float32)");
    assert_eq!(scaled(0.5f64.into()), "FixedSizeList(2 x Float64)");
    assert_eq!(
        one(
            "SELECT $1, '$2', $2 FROM range(5) LIMIT $3",
            &["'; DROP".into(), Value::NULL, 1i64.into()]
        )
        .unwrap(),
        "'; DROP $2 NULL"
    );

    query(&database, "CREATE TABLE t (f FLOAT, v FLOAT[2])");
    one("INSERT INTO t VALUES ($1, $2)", &[0.5f32.into(), vector]).unwrap();
    let refusal = one("INSERT INTO t (f) VALUES ($1)", &[0.1f64.into()]).unwrap_err().to_string();
    assert!(refusal.contains("CAST($1 AS FLOAT)"), "{refusal}");
    assert_eq!(query(&database, "SELECT * FROM t"), ["0.5 [1.0, 2.0]"]);

    assert!(
        one("SELECT $2", &[1i64.into()]).unwrap_err().to_string().contains("takes 2 parameter(s)")
    );
    assert!(Value::matrix(vec![1.0f32; 5], 2, 3).unwrap_err().to_string().contains("do not fill"));
}

#[test]
fn a_column_times_a_large_parameter_is_one_product() {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t AS SELECT one_hot(1 + value % 2, 2) AS v FROM range(9000)");
    let wide = Value::matrix((0..10_000).map(f64::from).collect(), 2, 5000).unwrap();
    let narrow = Value::matrix(vec![1.0; 5000], 5000, 1).unwrap();
    assert_eq!(
        try_query(&database, "SELECT sum(gemm(v, gemm($1, $2))) FROM t", &[wide, narrow]).unwrap(),
        ["[224977500000.0]"]
    );
    let shapes: Vec<_> = database.decisions().into_iter().map(|decision| decision.shape).collect();
    assert_eq!(
        shapes,
        ["[2, 5000] · [5000, 1]", "[9000, 2] · [2, 1]", "[1, 9000] with 9000 entries · [9000, 1]"]
    );
}

#[test]
fn sliced_lists_of_every_layout_are_read_from_their_offset() {
    let rows = || [[70.0, 70.0], [2.0, 3.0], [4.0, 5.0]].map(|row| Some(row.map(Some)));
    let layouts: [ArrayRef; 3] = [
        Arc::new(ListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(LargeListArray::from_iter_primitive::<Float32Type, _, _>(rows())),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(rows(), 2)),
    ];
    let database = Database::in_memory().unwrap();
    let types = ["List(Float32)", "LargeList(Float32)", "FixedSizeList(2, Float32)"];
    for (lists, stored_as) in
        layouts.iter().flat_map(|lists| types.map(|stored_as| (lists, stored_as)))
    {
        query(
            &database,
            &format!(
                "CREATE OR REPLACE TABLE t AS SELECT arrow_cast([1, 2], '{stored_as}') AS v WHERE false"
            ),
        );
        database
            .append("t", [RecordBatch::try_from_iter([("v", lists.slice(1, 2))]).unwrap()])
            .unwrap();
        for way in Way::available(&database) {
            query(&database, &way.settings());
            assert_eq!(
                query(&database, "SELECT gemm(v, [[1], [10]]), v + 1 FROM t"),
                ["[32.0] [3.0, 4.0]", "[54.0] [5.0, 6.0]"]
            );
            assert_eq!(database.decisions().pop().unwrap().device, way.device());
        }
    }
}

#[test]
fn append_matches_names_and_stores_all_or_nothing() {
    let database = Database::in_memory().unwrap();
    query(&database, "CREATE TABLE t (f FLOAT, id INT NOT NULL)");
    let batch = |name, values: ArrayRef| RecordBatch::try_from_iter([(name, values)]).unwrap();
    let ids = |ids: Vec<Option<i64>>| batch("id", Arc::new(Int64Array::from(ids)));
    assert_eq!(database.append("t", [ids(vec![Some(1)]), ids(vec![Some(2)])]).unwrap(), 2);
    for (bad, cause) in [
        (ids(vec![None]), "NOT NULL"),
        (ids(vec![Some(1 << 40)]), "column \"id\""),
        (batch("f", Arc::new(Float64Array::from(vec![0.5]))), "CAST(f AS FLOAT)"),
        (batch("g", Arc::new(Float64Array::from(vec![0.5]))), "no column \"g\""),
    ] {
        let refusal = database.append("t", [ids(vec![Some(3)]), bad]).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    assert_eq!(query(&database, "SELECT * FROM t"), ["NULL 1", "NULL 2"]);
}

#[tokio::test]
async fn results_stream_from_a_snapshot_and_blocking_calls_work_inside_a_runtime() {
    let database = Database::in_memory().unwrap();
    let creating = database.clone();
    let create = async move {
        creating.sql("CREATE TABLE t AS SELECT * FROM range(20000)", &[]).await.map(drop)
    };
    tokio::spawn(create).await.unwrap().unwrap();
    let mut rows = database.sql("SELECT * FROM t", &[]).await.unwrap();
    let first = rows.try_next().await.unwrap().unwrap().num_rows();
    assert_eq!(
        query(&database, "INSERT INTO t SELECT * FROM t; SELECT count(*) FROM t WHERE value >= 0"),
        ["40000"]
    );
    assert_eq!((first, first + lines(&rows.collect().await.unwrap()).len()), (8192, 20000));
}

#[test]
fn files_keep_vector_lengths_and_only_their_text_numbers_may_be_narrowed() {
    let database = Database::in_memory().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = |name| format!("'{}'", folder.path().join(name).display());
    let (parquet, csv) = (path("t.parquet"), path("t.csv"));
    query(
        &database,
        &format!(
            "COPY (SELECT 0.1 AS d, CAST([1, 2] AS VECTOR(2)) AS v) TO {parquet}; COPY (SELECT 0.1 AS d, '[3, 4]' AS v) TO {csv}"
        ),
    );
    assert_eq!(
        query(&database, &format!("SELECT arrow_typeof(2 * v) FROM {parquet}")),
        ["FixedSizeList(2 x Float32)"]
    );
    query(
        &database,
        &format!("CREATE TABLE t (f FLOAT, v VECTOR(2)); INSERT INTO t SELECT * FROM {csv}"),
    );
    assert!(
        try_query(&database, &format!("INSERT INTO t SELECT * FROM {parquet}"), &[])
            .unwrap_err()
            .to_string()
            .contains("CAST(d AS FLOAT)")
    );
    assert_eq!(query(&database, "SELECT * FROM t"), ["0.1 [3.0, 4.0]"]);
}

#[test]
fn products_on_slices_report_where_they_ran() {
    let database = Database::in_memory().unwrap();
    let x = Matrix::new(&[1.0, 2.0, 3.0, 4.0], 2, 2).unwrap();
    let csr = Csr::new([0, 2, 2], [0, 1], Some(vec![1.0, -1.0]), 2).unwrap();
    for way in Way::available(&database) {
        let placement = if way.device() == Device::Gpu { Placement::Gpu } else { Placement::Cpu };
        let dense = database.gemm(x.transposed(), x, placement).unwrap();
        assert_eq!(
            (&*dense.values, dense.decision.device),
            (&[10.0, 14.0, 14.0, 20.0][..], way.device())
        );
        let sparse = database.spmm(&csr, x, Reduce::Min, placement).unwrap();
        assert_eq!(
            (&*sparse.values, sparse.decision.device),
            (&[-3.0, -4.0, 0.0, 0.0][..], way.device())
        );
    }
}

async fn answer(context: &SessionContext, sql: &str) -> Option<Vec<RecordBatch>> {
    context.sql(sql).await.ok()?.collect().await.ok()
}

#[tokio::test]
async fn someones_own_session_gains_the_rules_and_keeps_its_answers() {
    let (stock, extended) = (SessionContext::new(), SessionContext::new());
    for context in [&stock, &extended] {
        answer(context, "CREATE TABLE t AS VALUES (1, 2.5, [1.0, 2.0]), (1, NULL, [3.0, 4.0])")
            .await
            .unwrap();
    }
    gemmdb::extend_session(&extended).unwrap();
    for sql in [
        "SELECT sum(column1), avg(column1), mean(column2), sum(CAST(column2 AS FLOAT)), sum(CAST(column2 AS DECIMAL(5, 2))) FROM t",
        "SELECT sum(DISTINCT column1), sum(column1 + 1), sum(INTERVAL '1' DAY) FROM t",
        "SELECT avg(column2) OVER (ORDER BY column2 ROWS 1 PRECEDING), column3 || column3 FROM t",
        "SELECT (SELECT sum(u.column1) FROM t u WHERE u.column1 = t.column1) AS total FROM t",
        "SELECT sum(NULL)",
        "SELECT avg(NULL)",
    ] {
        assert_eq!(answer(&extended, sql).await, answer(&stock, sql).await, "{sql}");
    }
    answer(&extended, "SET compute.device = 'cpu'").await.unwrap();
    let sums = answer(
        &extended,
        "SELECT sum(2 * n.column3) FROM t e JOIN t n USING (column1) GROUP BY e.column1",
    )
    .await
    .unwrap();
    assert_eq!(lines(&sums), ["[16.0, 24.0]"]);
    let decisions = answer(&extended, "SELECT op, reason FROM system.decisions").await.unwrap();
    assert_eq!(lines(&decisions), ["spmm the device is set to cpu"]);
}

#[test]
fn an_endless_chain_of_operators_is_refused_but_a_long_list_is_not() {
    let database = Database::in_memory().unwrap();
    let nested = "(".repeat(20) + "1" + &(" + 1".repeat(900) + ")").repeat(20);
    let chains = [" + 1", " | 1", " = 1", " IS NULL", " OR 1", "[1]"]
        .map(|link| format!("1{}", link.repeat(50_000)));
    for chain in chains.iter().chain([&nested]) {
        assert!(
            refusal(&database, &format!("SELECT {chain}")).contains("more than 1000 operators")
        );
    }
    assert!(
        refusal(&database, &vec!["SELECT 1, 2"; 6000].join(" UNION ")).contains("set operations")
    );
    assert_eq!(query(&database, &format!("SELECT shape([{}0])", "-1, ".repeat(2000))), ["[2001]"]);
}

#[test]
fn registered_rows_can_be_read_but_not_changed() {
    let database = Database::in_memory().unwrap();
    let lend = |name, sql| {
        let rows = database.sql_blocking(sql, &[]).unwrap();
        database.register(name, rows.schema(), rows.collect_blocking().unwrap())
    };
    lend("Lent", "SELECT 1 AS a").unwrap();
    lend("lent", "SELECT 2 AS a").unwrap();
    assert_eq!(
        query(&database.clone(), "CREATE TABLE kept AS SELECT * FROM lent; SELECT * FROM kept"),
        ["2"]
    );
    assert!(query(&database, "SHOW TABLES")[1].contains("lent"));
    for write in ["DELETE FROM lent", "DROP TABLE lent", "CREATE TABLE lent (a INT)"] {
        assert!(refusal(&database, write).contains("registered data"), "{write}");
    }
    assert!(lend("kept", "SELECT 3 AS a").unwrap_err().to_string().contains("already exists"));
    database.unregister("lent").unwrap();
    assert!(refusal(&database, "SELECT * FROM lent").contains("not found"));
    assert!(database.unregister("lent").is_err());
}

#[test]
fn a_query_that_goes_row_by_row_keeps_its_tables_order() {
    let database = Database::in_memory().unwrap();
    // A permutation, so that no sort could restore it.
    let ids: Vec<i64> = (0..50_000).map(|row| row * 7919 % 50_000).collect();
    let column = Arc::new(Int64Array::from(ids.clone())) as ArrayRef;
    let rows = RecordBatch::try_from_iter([("id", column)]).unwrap();
    database.register("registered", rows.schema(), vec![rows]).unwrap();
    query(
        &database,
        "SET datafusion.execution.target_partitions = 8; SET datafusion.execution.batch_size = 512;
         CREATE TABLE stored AS SELECT * FROM registered",
    );
    let kept: Vec<_> = ids.iter().filter(|&id| id % 3 == 0).map(i64::to_string).collect();
    for table in ["registered", "stored"] {
        for column in ["id", "abs(-id)", "CAST(gemm(CAST([id, 0] AS DOUBLE[2]), $1)[1] AS BIGINT)"]
        {
            let sql = format!("SELECT {column} FROM {table} WHERE id % 3 = 0");
            let identity = [Value::matrix(vec![1.0f64, 0.0, 0.0, 1.0], 2, 2).unwrap()];
            let parameters = if column.contains('$') { &identity[..] } else { &[] };
            let found = |sql: &str| try_query(&database, sql, parameters).unwrap();
            assert!(found(&sql) == kept, "{sql}");
            assert!(found(&format!("{sql} LIMIT 2000")) == kept[..2000], "{sql}");
            assert_eq!(found(&format!("{sql} LIMIT 3 OFFSET 9000")), kept[9000..9003], "{sql}");
        }
    }
}

#[test]
fn question_marks_count_through_a_script_and_do_not_mix() {
    let database = Database::in_memory().unwrap();
    let run = |sql| crate::support::try_query(&database, sql, &[1.into(), 2.into()]);
    assert_eq!(run("SELECT ?; SELECT ?").unwrap(), ["2"]);
    assert_eq!(run("SELECT ? - ?, '?'").unwrap(), ["-1 ?"]);
    assert_eq!(run("SELECT :b - $a, [10, 20, 30][$b:2], $b").unwrap(), ["-1 [10, 20] 1"]);
    assert!(run("SELECT ?, $1").unwrap_err().to_string().contains("in one way"));
}

#[test]
fn show_create_table_makes_the_table_again() {
    let create = r#"CREATE TABLE "my table" (id SERIAL PRIMARY KEY, "order" VARCHAR(3) NOT NULL DEFAULT 'i''s',
        "At" TIMESTAMP(6) UNIQUE, s STRUCT(a UBIGINT, "B" BLOB), m MATRIX(2, 3), v HALF[4], CHECK (id > 0));
        CREATE INDEX near ON "my table" USING ivf (v) WITH (metric = 'l2')"#;
    let definition = |sql: &str| {
        let database = Database::in_memory().unwrap();
        query(&database, sql);
        let shown = database.sql_blocking("SHOW CREATE TABLE \"my table\"", &[]).unwrap();
        crate::support::cells(&shown.collect_blocking().unwrap()).remove(0).remove(3)
    };
    let first = definition(create);
    for part in [
        "IDENTITY",
        "'i''s'",
        "TIMESTAMP(6)",
        "UNIQUE (\"At\")",
        "DOUBLE[3][2]",
        "CHECK (id > 0)",
        "'l2'",
    ] {
        assert!(first.contains(part), "{first}");
    }
    assert_eq!(definition(&first), first);
}
