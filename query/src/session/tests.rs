//! What only shows from inside: whether a statement was planned.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, ScalarValue};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use futures::TryStreamExt;

use super::Session;
use crate::runtime::{Argument, Engine};

type Plan = Arc<dyn ExecutionPlan>;

/// Counts plans.
#[derive(Debug, Default)]
struct Observer {
    plans: AtomicUsize,
}

impl PhysicalOptimizerRule for Observer {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        self.plans.fetch_add(1, Relaxed);
        Ok(plan)
    }

    fn name(&self) -> &str {
        "observer"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

const TABLES: &str = "
    CREATE TABLE n AS SELECT value AS id, CAST([value, value % 3] AS FLOAT[2]) AS x FROM range(20);
    CREATE TABLE e AS SELECT value % 20 AS src, value % 7 AS dst, 0.5 AS w FROM range(50)";

async fn session(observer: &Arc<Observer>) -> Session {
    let session = Session::new(Engine::new(Default::default(), Default::default())).unwrap();
    let state = session.shared.context.state_ref();
    let mut builder =
        datafusion::execution::SessionStateBuilder::new_from_existing(state.read().clone());
    builder.physical_optimizers().get_or_insert_default().rules.insert(0, observer.clone());
    *state.write() = builder.build();
    run(&session, TABLES, &[]).await;
    session
}

async fn run(session: &Session, sql: &str, values: &[i64]) -> String {
    let argument = |&value: &i64| Argument { value: ScalarValue::from(value), is_typed: true };
    let mut script = session.script(sql, values.iter().map(argument).collect()).unwrap();
    let mut batches: Vec<RecordBatch> = Vec::new();
    while !script.is_finished() {
        batches = session.run_next(&mut script).await.unwrap().rows.try_collect().await.unwrap();
    }
    let table = pretty_format_batches(&batches).unwrap().to_string();
    let cells = table.lines().skip(3).flat_map(|line| line.split('|').skip(1));
    Vec::from_iter(cells.map(str::trim).filter(|cell| !cell.is_empty())).join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_is_planned_again_only_when_its_plan_no_longer_fits() {
    let observer = Arc::default();
    let session = session(&observer).await;
    let search = "SELECT id FROM n WHERE id > $1 ORDER BY l2_distance(x, [$1 + 5, 0]), id LIMIT $2";
    let steps = [
        ("", [1, 1], "6", true),
        ("", [4, 1], "9", false),
        ("", [4, 2], "9 10", true),
        ("", [7, 1], "12", false),
        ("DELETE FROM n WHERE id = 12", [7, 1], "13", false),
        ("BEGIN; INSERT INTO n VALUES (99, [12, 0])", [7, 1], "99", false),
        ("ROLLBACK; CREATE TABLE other (a INT)", [7, 1], "13", false),
        ("SET compute.device = 'cpu'", [7, 1], "13", true),
        ("ALTER TABLE n ADD COLUMN z INT", [7, 1], "13", true),
        ("INSERT INTO n SELECT 50, [12, 0], 0 FROM range(100)", [7, 1], "50", true),
    ];
    for (change, values, expected, is_planned) in steps {
        run(&session, change, &[]).await;
        let before = observer.plans.load(Relaxed);
        assert_eq!(run(&session, search, &values).await, expected, "{change} {values:?}");
        assert_eq!(observer.plans.load(Relaxed) > before, is_planned, "{change} {values:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_serves_any_list_but_not_a_far_larger_share_of_its_table() {
    let observer = Arc::default();
    let session = session(&observer).await;
    run(&session, "CREATE TABLE big AS SELECT value AS id FROM range(100000)", &[]).await;
    let among = "SELECT count(*) FROM big WHERE id IN ($1, $1 + 1, -1, -2, NULL)";
    let above = "SELECT count(*) FROM big WHERE id >= $1";
    let steps = [
        (among, 5, "2", true),
        (among, 99_999, "1", false),
        (above, 200_000, "0", true),
        (above, 0, "100000", true),
        (above, 10, "99990", false),
        (above, 300_000, "0", false),
    ];
    for (sql, value, expected, is_planned) in steps {
        let before = observer.plans.load(Relaxed);
        assert_eq!(run(&session, sql, &[value]).await, expected, "{sql} {value}");
        assert_eq!(observer.plans.load(Relaxed) > before, is_planned, "{sql} {value}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_execute_of_a_prepared_query_shares_one_plan() {
    let observer = Arc::default();
    let session = session(&observer).await;
    run(&session, "PREPARE f(BIGINT) AS SELECT id FROM n WHERE id = $1; EXECUTE f(3)", &[]).await;
    let before = observer.plans.load(Relaxed);
    assert_eq!(run(&session, "EXECUTE f(4)", &[]).await, "4");
    // The one plan is that of the argument.
    assert_eq!(observer.plans.load(Relaxed), before + 1);
}
