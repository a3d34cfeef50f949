use std::sync::Arc;

use async_trait::async_trait;
use core_db::{Table, TableName};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::engine::{Engine, OrFail};

/// A table of the catalog.
///
/// Views and prepared statements keep their plans, so a plan at first holds only the table's name.
/// [`PinTables`] adds the rows each time that it is run.
#[derive(Debug, Clone)]
pub(crate) struct StoredTable {
    pub name: TableName,
    schema: SchemaRef,
    pub version: Option<Arc<Table>>,
}

impl StoredTable {
    pub fn new(name: TableName, table: &Table) -> Self {
        Self { name, schema: table.schema().clone(), version: None }
    }

    pub fn scanned_by(scan: &TableScan) -> Option<Self> {
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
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

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(table) = &self.version else {
            return internal_err!("table {} was scanned before it was pinned", self.name);
        };
        let segments = table.segments().iter().map(|segment| segment.rows().clone()).collect();
        Ok(MemorySourceConfig::try_new_exec(&[segments], self.schema(), projection.cloned())?)
    }
}

/// Points every scan of a query at one snapshot of the catalog.
#[derive(Debug)]
pub(crate) struct PinTables(pub Arc<Engine>);

impl AnalyzerRule for PinTables {
    fn name(&self) -> &str {
        "pin_tables"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let snapshot = self.0.catalog.snapshot();
        plan.transform_up_with_subqueries(|mut plan| {
            let LogicalPlan::TableScan(scan) = &mut plan else { return Ok(Transformed::no(plan)) };
            let Some(stored) = StoredTable::scanned_by(scan) else {
                return Ok(Transformed::no(plan));
            };
            let table = snapshot.table(&stored.name).or_fail()?;
            if *table.schema() != stored.schema {
                return Err(core_db::Error::ColumnsChanged(stored.name)).or_fail();
            }
            scan.source = provider_as_source(Arc::new(StoredTable {
                version: Some(table.clone()),
                ..stored
            }));
            Ok(Transformed::yes(plan))
        })
        .data()
    }
}
