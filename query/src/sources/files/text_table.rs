//! A CSV or JSON Lines file as a table. One thread cuts it into cells, and others give them types.

use std::collections::HashSet;
use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt64Type};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DataFusionError, Result, exec_err};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

use super::fault_at;
use super::stream::{self, Batches};
use crate::runtime::in_background;

/// Turns the raw cells of one column into its type.
pub(super) type Conversion = Box<dyn Fn(&ArrayRef) -> Result<ArrayRef> + Send + Sync>;

pub(super) trait TextFile: Debug + Send + Sync {
    /// The name of each column, and the type that its contents suggest.
    fn columns(&self) -> Vec<(String, DataType)>;

    /// Batches of up to `rows` that are made by [`raw_batch`], for `columns` that will be `targets`.
    fn raw_batches(&self, columns: &[usize], targets: &Schema, rows: usize) -> Result<Batches>;

    fn conversion(&self, column: usize, target: &DataType) -> Result<Conversion>;
}

/// The raw cells of some columns, and last the line on which each row starts.
pub(super) fn raw_batch(cells: Vec<ArrayRef>, lines: Vec<u64>) -> Result<RecordBatch> {
    let columns = cells.into_iter().chain([Arc::new(UInt64Array::from(lines)) as _]);
    Ok(RecordBatch::try_from_iter(columns.map(|column| ("", column)))?)
}

#[derive(Debug, Clone)]
pub(super) struct TextTable {
    path: Arc<Path>,
    file: Arc<dyn TextFile>,
    schema: SchemaRef,
}

impl TextTable {
    /// A heading that SQL could write without quotes goes to lower case, as it would there.
    pub fn new(path: &Path, file: Arc<dyn TextFile>, keeps_case: impl Fn(&str) -> bool) -> Self {
        let columns = file.columns();
        let headings: HashSet<_> = columns.iter().map(|(heading, _)| heading.clone()).collect();
        let mut taken = HashSet::new();
        let field = |(position, (heading, data_type)): (usize, (String, DataType))| {
            let is_plain = heading.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
            let folded = heading.to_ascii_lowercase();
            let mut name = match heading {
                _ if heading.is_empty() => format!("column_{}", position + 1),
                _ if is_plain && !keeps_case(&heading) && !headings.contains(&folded) => folded,
                _ => heading,
            };
            while !taken.insert(name.clone()) {
                name = format!("{name}_{}", position + 1);
            }
            Field::new(name, data_type, true)
        };
        let fields: Vec<_> = columns.into_iter().enumerate().map(field).collect();
        Self { path: path.into(), file, schema: Arc::new(Schema::new(fields)) }
    }

    /// This table, with some columns read straight into the types of the fields that they will fill.
    pub fn read_as(&self, targets: impl Fn(&str) -> Option<FieldRef>) -> Self {
        let field = |own: &FieldRef| match targets(own.name()) {
            Some(target) => {
                Field::new(own.name(), target.data_type().clone(), target.is_nullable()).into()
            }
            None => own.clone(),
        };
        let fields: Vec<_> = self.schema.fields().iter().map(field).collect();
        Self { schema: Arc::new(Schema::new(fields)), ..self.clone() }
    }
}

#[async_trait]
impl TableProvider for TextTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns =
            projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let conversion =
            |&column: &usize| self.file.conversion(column, self.schema.field(column).data_type());
        let scan = Arc::new(Scan {
            schema: Arc::new(self.schema.project(&columns)?),
            conversions: columns.iter().map(conversion).collect::<Result<_>>()?,
            table: self.clone(),
            columns,
        });
        let (rows, threads) = (session.config().batch_size(), session.config().target_partitions());
        stream::scan(&scan.schema.clone(), [move || scan.start(rows, threads)], None, limit)
    }
}

struct Scan {
    table: TextTable,
    columns: Vec<usize>,
    schema: SchemaRef,
    conversions: Vec<Conversion>,
}

impl Scan {
    fn start(self: &Arc<Self>, rows: usize, threads: usize) -> SendableRecordBatchStream {
        let (reader, typist) = (self.clone(), self.clone());
        let raw = stream::read_ahead(&self.schema, move || {
            reader.table.file.raw_batches(&reader.columns, &reader.schema, rows)
        });
        let typed = raw.map_ok(move |raw| {
            let typist = typist.clone();
            in_background(move || typist.typed(&raw))
        });
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            typed.try_buffered(threads.max(1)),
        ))
    }

    fn typed(&self, raw: &RecordBatch) -> Result<RecordBatch> {
        let column = |position| {
            self.convert(position, raw.column(position))
                .map_err(|cause| self.locate(raw, position).unwrap_or(cause))
        };
        let columns = (0..self.columns.len()).map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(raw.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns, &options)?)
    }

    fn convert(&self, position: usize, cells: &ArrayRef) -> Result<ArrayRef> {
        let values = self.conversions[position](cells)?;
        if !self.schema.field(position).is_nullable() && values.logical_null_count() > 0 {
            return exec_err!("a value is missing, but the column is NOT NULL");
        }
        Ok(values)
    }

    /// The first cell of a column that fails by itself, as an error with its line.
    fn locate(&self, raw: &RecordBatch, position: usize) -> Option<DataFusionError> {
        let lines = raw.column(self.columns.len()).as_primitive::<UInt64Type>().values();
        lines.iter().enumerate().find_map(|(row, &line)| {
            let cause = self.convert(position, &raw.column(position).slice(row, 1)).err()?;
            let name = self.schema.field(position).name();
            Some(fault_at(
                &self.table.path,
                line,
                format_args!("column {name:?}: {}", cause.message()),
            ))
        })
    }
}
