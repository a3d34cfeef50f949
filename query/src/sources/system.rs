//! The tables of the `system` schema, which are made afresh for each scan.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use compute_bridge::{Budget, Capability, Decision, DeviceStatus};
use core_db::{Index, Method, Name, Snapshot, Table};
use datafusion::arrow::array::{
    Array, ArrayRef, BooleanArray, Float64Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{MemorySchemaProvider, SchemaProvider, Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::join_all;
use tokio::runtime::Handle;

use super::manual;
use crate::cluster::{Status, Traffic, Worker};
use crate::functions::Entry;
use crate::runtime::{Engine, Execution, Progress, Settings, in_background};

/// The engine, and the tables and workers as a query sees them.
pub(crate) struct Moment(Arc<Engine>, Snapshot, Arc<[Arc<Worker>]>);

impl Deref for Moment {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.0
    }
}

/// Without an engine it gives no rows, and so shows the columns alone.
pub(crate) type Contents = fn(Option<&Moment>) -> Result<RecordBatch>;

pub(crate) const TABLES: [(&str, Contents); 8] = [
    ("budgets", budgets),
    ("capabilities", capabilities),
    ("decisions", decisions),
    ("devices", devices),
    ("functions", functions),
    ("indexes", indexes),
    ("progress", progress),
    ("workers", workers),
];

pub(crate) fn system_schema(engine: &Arc<Engine>) -> Result<MemorySchemaProvider> {
    let schema = MemorySchemaProvider::new();
    for (name, contents) in TABLES {
        let table =
            SystemTable { engine: engine.clone(), schema: contents(None)?.schema(), contents };
        schema.register_table(name.into(), Arc::new(table))?;
    }
    Ok(schema)
}

fn decisions(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<Decision>::of(engine.map(|engine| engine.bridge.decisions()))
        .count("id", |row| row.id as usize)
        .text("op", |row| row.op)
        .text("device", |row| row.device)
        .text("kernel", |row| row.kernel)
        .text("dtype", |row| row.dtype)
        .text("reason", |row| row.reason.clone())
        .milliseconds("predicted_ms", |row| row.predicted)
        .milliseconds("actual_ms", |row| Some(row.actual))
        .count("bytes_uploaded", |row| row.phases.bytes_uploaded)
        .count("bytes_downloaded", |row| row.phases.bytes_downloaded)
        .text("shape", |row| row.shape.clone())
        .milliseconds("upload_ms", |row| Some(row.phases.upload))
        .milliseconds("kernel_ms", |row| Some(row.phases.kernel))
        .milliseconds("download_ms", |row| Some(row.phases.download))
        .milliseconds("paced_ms", |row| Some(row.phases.paced))
        .number("joules", |row| row.joules)
        .add::<StringArray, _>("worker", |row| row.worker.clone())
        .finish()
}

/// It asks each worker.
fn workers(moment: Option<&Moment>) -> Result<RecordBatch> {
    let ask =
        async |worker: &Arc<Worker>| (worker.to_string(), worker.status().await, worker.traffic());
    let rows = moment.map(|it| Handle::current().block_on(join_all(it.2.iter().map(ask))));
    Columns::<(String, Result<Status, String>, Traffic)>::of(rows)
        .text("address", |row| row.0.clone())
        .text("status", |row| row.1.as_ref().err().map_or("ready".into(), String::clone))
        .add::<StringArray, _>("adapter", |row| row.1.as_ref().ok()?.adapter.clone())
        .add::<Int64Array, _>("threads", |row| Some(row.1.as_ref().ok()?.threads as i64))
        .number("vram_used", |row| row.1.as_ref().ok()?.vram_used)
        .add::<Int64Array, _>("running_tasks", |row| {
            Some(row.1.as_ref().ok()?.running_tasks as i64)
        })
        .count("tasks", |row| row.2.tasks)
        .count("bytes_sent", |row| row.2.bytes_sent)
        .count("bytes_received", |row| row.2.bytes_received)
        .finish()
}

fn functions(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<(&str, &Entry)>::of(engine.map(|_| manual::entries().collect()))
        .text("name", |(_, entry)| entry.name())
        .text("topic", |&(topic, _)| topic)
        .text("call", |(_, entry)| entry.call)
        .text("description", |(_, entry)| entry.about)
        .text("example", |(_, entry)| entry.example)
        .finish()
}

fn indexes(moment: Option<&Moment>) -> Result<RecordBatch> {
    let tables = moment.into_iter().flat_map(|it| it.1.tables());
    let rows = tables
        .flat_map(|(name, table)| table.indexes.iter().map(move |index| (index, name, &**table)));
    let indexed_rows = |&(index, _, table): &(&Index, &Name, &Table)| {
        let segments = table.segments().iter();
        segments
            .filter(|it| !index.parts_of(&it.chunks()[index.definition.column]).is_empty())
            .map(|it| it.live_rows())
            .sum()
    };
    Columns::<(&Index, &Name, &Table)>::of(Some(rows.collect()))
        .text("name", |row| row.0.definition.name.clone())
        .text("schema_name", |row| row.1.parent().last().to_owned())
        .text("table_name", |row| row.1.last().to_owned())
        .text("column_name", |row| row.2.schema().field(row.0.definition.column).name().clone())
        .text("method", |row| {
            if let Method::Ivf { .. } = row.0.definition.method { "ivf" } else { "text" }
        })
        .add::<StringArray, _>("metric", |row| {
            if let Method::Ivf { metric, .. } = &row.0.definition.method {
                Some(metric.clone())
            } else {
                None
            }
        })
        .add::<Int64Array, _>("lists", |row| row.0.model().map(|it| it.rows() as i64))
        .add::<StringArray, _>("language", |row| {
            if let Method::Text { language } = &row.0.definition.method {
                Some(language.clone())
            } else {
                None
            }
        })
        .count("indexed_rows", indexed_rows)
        .count("bytes", |row| row.0.bytes())
        .finish()
}

fn progress(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<Progress>::of(engine.map(|engine| engine.progress.rows()))
        .count("run", |row| row.run)
        .count("epoch", |row| row.epoch)
        .count("epochs", |row| row.epochs)
        .number("loss", |row| Some(row.loss))
        .finish()
}

fn devices(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<DeviceStatus>::of(engine.map(|engine| engine.bridge.devices()))
        .text("device", |row| row.device)
        .text("name", |row| row.adapter.name.clone())
        .text("driver", |row| row.adapter.driver.clone())
        .flag("is_software", |row| row.adapter.is_software)
        .flag("has_f64", |row| row.adapter.has_f64)
        .flag("is_open", |row| row.is_open)
        .add::<StringArray, _>("sensor", |row| row.sensor)
        .number("watts", |row| row.watts.map(f64::round))
        .number("celsius", |row| row.celsius)
        .finish()
}

fn capabilities(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<Capability>::of(engine.map(|engine| engine.bridge.capabilities()))
        .text("op", |row| row.op.clone())
        .add::<StringArray, _>("family", |row| row.dtype.map(|_| row.family.clone()))
        .add::<StringArray, _>("dtype", |row| row.dtype.map(|dtype| dtype.to_string()))
        .text("device", |row| row.device)
        .add::<StringArray, _>("kernel", |row| row.dtype.map(|_| row.kernel.clone()))
        .count("size", |row| row.size as usize)
        .number("ms", |row| Some(row.seconds * 1e3))
        .finish()
}

fn budgets(engine: Option<&Moment>) -> Result<RecordBatch> {
    Columns::<Budget>::of(engine.map(|engine| engine.budgets()))
        .text("name", |row| row.name)
        .text("device", |row| row.device)
        .number("budget", |row| row.limit)
        .number("used", |row| row.used)
        .number("peak", |row| row.peak)
        .text("status", |row| row.status.clone())
        .finish()
}

struct Columns<Row> {
    rows: Vec<Row>,
    columns: Vec<(&'static str, ArrayRef, bool)>,
}

impl<Row> Columns<Row> {
    fn of(rows: Option<Vec<Row>>) -> Self {
        Self { rows: rows.unwrap_or_default(), columns: Vec::new() }
    }

    fn add<A: Array + FromIterator<Option<V>> + 'static, V>(
        mut self,
        name: &'static str,
        value: impl Fn(&Row) -> Option<V>,
    ) -> Self {
        self.columns.push((name, Arc::new(self.rows.iter().map(value).collect::<A>()), true));
        self
    }

    fn text<V: ToString>(self, name: &'static str, value: fn(&Row) -> V) -> Self {
        self.add::<StringArray, _>(name, |row| Some(value(row).to_string()))
    }

    fn flag(self, name: &'static str, value: fn(&Row) -> bool) -> Self {
        self.add::<BooleanArray, _>(name, |row| Some(value(row)))
    }

    fn count(self, name: &'static str, value: fn(&Row) -> usize) -> Self {
        self.add::<Int64Array, _>(name, |row| Some(value(row) as i64))
    }

    fn number(self, name: &'static str, value: fn(&Row) -> Option<f64>) -> Self {
        self.add::<Float64Array, _>(name, value)
    }

    fn milliseconds(self, name: &'static str, value: fn(&Row) -> Option<Duration>) -> Self {
        self.add::<Float64Array, _>(name, |row| Some(value(row)?.as_nanos() as f64 / 1e6))
    }

    fn finish(self) -> Result<RecordBatch> {
        Ok(RecordBatch::try_from_iter_with_nullable(self.columns)?)
    }
}

#[derive(Debug)]
struct SystemTable {
    engine: Arc<Engine>,
    schema: SchemaRef,
    contents: Contents,
}

#[async_trait]
impl TableProvider for SystemTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let tables = Execution::of(session.config_options()).snapshot.clone();
        let (engine, contents) = (
            Moment(self.engine.clone(), tables, Settings::workers(session.config_options())),
            self.contents,
        );
        let rows = in_background(move || contents(Some(&engine))).await?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![rows]], self.schema(), projection.cloned())?)
    }
}
