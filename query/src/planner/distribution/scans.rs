//! The scans of a plan that a worker could make too, and how much each reads.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::{LogicalPlan, TableScan};

use crate::exprs::any_node;
use crate::planner::parameters::with_parameter_calls;
use crate::planner::subqueries::has_subquery;
use crate::sources::files::ParquetFiles;
use crate::sources::{SegmentScanExec, StoredTable};

pub(super) struct Scans(Vec<(TableScan, Scan)>);

pub(super) struct Scan {
    pub source: Source,
    pub bytes: usize,
    /// `None` for files.
    pub rows: Option<usize>,
}

pub(super) enum Source {
    Stored(StoredTable),
    Parquet(Arc<ParquetFiles>),
}

impl Scans {
    pub async fn of(plan: &LogicalPlan, session: &dyn Session) -> Result<Self> {
        let (mut all, mut readable) = (Vec::new(), Vec::new());
        any_node(plan, |node| {
            // Under a LIMIT, each worker might read other rows.
            if let LogicalPlan::TableScan(scan @ TableScan { fetch: None, .. }) = node {
                all.push(scan.clone());
            }
            false
        });
        for scan in all {
            readable.extend(measure(&scan, session).await?.map(|measured| (scan, measured)));
        }
        Ok(Self(readable))
    }

    pub fn get(&self, wanted: &TableScan) -> Option<&Scan> {
        let is_it = |scan: &TableScan| Arc::ptr_eq(&scan.source, &wanted.source) && scan == wanted;
        self.0.iter().find(|(scan, _)| is_it(scan)).map(|(_, measured)| measured)
    }

    /// About the most rows that `plan` gives, if no join multiplies them.
    pub fn rows_of(&self, plan: &LogicalPlan) -> usize {
        let inputs = || plan.inputs().into_iter().map(|input| self.rows_of(input)).max();
        match plan {
            LogicalPlan::TableScan(scan) => self.get(scan).and_then(|it| it.rows),
            other => other.max_rows().or_else(inputs),
        }
        .unwrap_or(1)
    }
}

/// What is left after zones, keys and partition folders have been skipped.
async fn measure(scan: &TableScan, session: &dyn Session) -> Result<Option<Scan>> {
    let table = source_as_provider(&scan.source).ok();
    let Some(table) = table.filter(|it| it.is::<StoredTable>() || it.is::<ListingTable>()) else {
        return Ok(None);
    };
    let filters = with_parameter_calls(LogicalPlan::TableScan(scan.clone()))?.expressions();
    // Such a filter may be one that only the listing applies.
    if table.is::<ListingTable>() && filters.iter().any(has_subquery) {
        return Ok(None);
    }
    let plan =
        table.scan(session, scan.projection.as_ref(), &unnormalize_cols(filters), None).await?;
    if let Some((stored, plan)) =
        StoredTable::scanned_by(scan).zip(plan.downcast_ref::<SegmentScanExec>())
    {
        let (rows, bytes) =
            (plan.size().rows, plan.size().rows.saturating_mul(plan.size().row_bytes));
        return Ok(Some(Scan { source: Source::Stored(stored), bytes, rows: Some(rows) }));
    }
    Ok(ParquetFiles::of(&plan).map(|files| {
        let is_read = !scan.projected_schema.fields().is_empty();
        let bytes = files.spans().last().filter(|_| is_read).map_or(0, |(_, span)| span.end);
        Scan { source: Source::Parquet(Arc::new(files)), bytes, rows: None }
    }))
}
