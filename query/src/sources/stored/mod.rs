//! Stored tables. A plan names its table, and reads whichever version the execution's snapshot has.

pub(crate) mod keys;
mod scan;
mod spec;
mod steps;
mod zones;

use async_trait::async_trait;
use std::sync::Arc;

use core_db::{Constraint, Name, Table};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;

pub(crate) use self::scan::SegmentScanExec;
pub(crate) use self::spec::InputRows;
use self::spec::{ScanSize, ScanSpec};
pub(crate) use self::zones::live_stretches;
use crate::exprs::Attached;
use crate::runtime::Settings;

/// The column by which a change learns which rows it found.
pub(crate) const POSITION_COLUMN: &str = "position of the row";

/// What planning knows of a table of the catalog.
#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub name: Name,
    /// At the time of planning.
    pub rows: usize,
    schema: SchemaRef,
    constraints: Arc<[Constraint]>,
}

impl StoredTable {
    pub fn new(name: &Name, table: &Table) -> Self {
        let (schema, constraints) = (table.schema().clone(), table.constraints.clone());
        Self { name: name.clone(), rows: table.rows(), schema, constraints }
    }

    /// Whether no two rows agree in all of `columns`, even if NULL counts as a value.
    pub fn is_key(&self, columns: &[usize]) -> bool {
        let is_given = |at: &usize| columns.contains(at) && !self.schema.field(*at).is_nullable();
        self.constraints.iter().any(|it| it.is_key() && it.columns.iter().all(is_given))
    }

    pub fn has_positions(&self) -> bool {
        self.schema.column_with_name(POSITION_COLUMN).is_some()
    }

    /// Adds [`POSITION_COLUMN`] as the last column, unless it is there.
    pub fn with_positions(self) -> Self {
        if self.has_positions() {
            return self;
        }
        let position = Arc::new(Field::new(POSITION_COLUMN, DataType::UInt64, false));
        let fields = [&self.schema.fields()[..], &[position]].concat();
        Self { schema: Arc::new(Schema::new(fields)), ..self }
    }

    pub fn scanned_by(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    /// The positions of the columns in `projection`, which is `None` for all.
    pub fn columns(&self, projection: Option<&Vec<usize>>) -> Vec<usize> {
        projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect())
    }
}

#[async_trait]
impl TableProvider for StoredTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match zones::can_skip_by(&self.schema, self.rows, filter) {
            true => TableProviderFilterPushDown::Inexact,
            false => TableProviderFilterPushDown::Unsupported,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (columns, whole) = (self.columns(projection), DFSchema::try_from(self.schema.clone())?);
        let batch_rows = session.config().batch_size();
        // The filter still runs on the rows, and reports whatever error is its own.
        let compile = |filter| session.create_physical_expr(filter, &whole).ok();
        let mut spec = ScanSpec {
            table: self.name.parts().to_vec(),
            stored_schema: Attached(Arc::new(self.schema.project(&columns)?)),
            columns,
            zone_filter: conjunction(filters.iter().cloned()).and_then(compile).map(Attached),
            limit: limit.filter(|_| filters.is_empty() && self.rows > batch_rows),
            steps: Vec::new(),
            size: ScanSize::default(),
            partitions: 1,
            slot: Attached(Settings::slot(session.config_options())),
        };
        spec.size = spec.measure(batch_rows)?;
        Ok(SegmentScanExec::plan(spec))
    }
}
