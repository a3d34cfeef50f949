//! Finds the rows of a table that a filter may keep, from the bounds of each zone.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use core_db::{Bounds, Segment, Table, ZONE_ROWS};
use datafusion::arrow::array::{ArrayRef, BooleanArray};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Column, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, TryCast};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;

use crate::compat::files::keeps_order;
use crate::types::OrFail;

/// Neighbouring rows of one segment.
#[derive(Clone)]
pub(crate) struct Stretch {
    pub segment: Arc<Segment>,
    /// The position in the table of the segment's first row.
    pub offset: usize,
    pub rows: Range<usize>,
}

impl Stretch {
    pub fn live_rows(&self) -> usize {
        self.segment.live_rows_in(&self.rows)
    }
}

/// Whether the bounds of a table could spare a scan with `filter` more than they cost.
pub(super) fn can_skip_by(schema: &Schema, rows: usize, filter: &Expr) -> bool {
    let type_of =
        |column: &Column| schema.field_with_name(&column.name).ok().map(|it| it.data_type());
    let has_bounds = |column: &&Column| type_of(column).is_some_and(Bounds::exist_for);
    // DataFusion casts and negates the bounds along with the values, whatever that does to their order.
    let reorders = |part: &Expr| match part {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field }) => {
            let from = expr.try_as_col().and_then(type_of);
            Ok(!from.is_some_and(|from| keeps_order(from, field.data_type())))
        }
        Expr::Negative(expr) => {
            Ok(expr.try_as_col().and_then(type_of).is_none_or(|from| from.is_floating()))
        }
        _ => Ok(false),
    };
    rows > ZONE_ROWS
        && filter.column_refs().iter().all(has_bounds)
        && !filter.exists(reorders).unwrap_or(true)
}

/// In order, all zones with a live row that might pass `filter`. A segment that is kept whole is one stretch.
pub(super) fn stretches(
    table: &Table,
    filter: Option<Arc<dyn PhysicalExpr>>,
) -> Result<Vec<Stretch>> {
    let may_pass = filter.map(|filter| zones_that_may_pass(table, filter)).transpose()?;
    let mut may_pass = may_pass.into_iter().flatten();
    let (mut stretches, mut offset) = (Vec::<Stretch>::new(), 0);
    for segment in table.segments() {
        let starts = (0..segment.rows()).step_by(ZONE_ROWS);
        for start in starts.filter(|_| may_pass.next().unwrap_or(true)) {
            let end = segment.rows().min(start + ZONE_ROWS);
            match stretches.last_mut() {
                _ if segment.live_rows_in(&(start..end)) == 0 => {}
                Some(last) if last.offset == offset && last.rows.end == start => {
                    last.rows.end = end
                }
                _ => stretches.push(Stretch { segment: segment.clone(), offset, rows: start..end }),
            }
        }
        offset += segment.rows();
    }
    Ok(stretches)
}

/// In order, all zones with a live row.
pub(crate) fn live_stretches(table: &Table) -> Result<Vec<Stretch>> {
    stretches(table, None)
}

/// The rows at `positions`, which ascend.
pub(super) fn stretches_at(table: &Table, positions: &[usize]) -> Vec<Stretch> {
    let mut stretches = Vec::new();
    for (segment, offset, own) in table.by_segment(positions, |&it| it) {
        stretches.extend(own.chunk_by(|a, b| a + 1 == *b).map(|run| {
            let first = run[0] - offset;
            Stretch { segment: segment.clone(), offset, rows: first..first + run.len() }
        }));
    }
    stretches
}

/// The `part`th of `parts` runs of `stretches` with about equally many rows.
pub(super) fn share(stretches: Vec<Stretch>, part: usize, parts: usize) -> Vec<Stretch> {
    let cuts = cuts(stretches.iter().map(|it| it.rows.len()), part, parts);
    let cut = |(stretch, cut): (Stretch, Range<usize>)| {
        let rows = stretch.rows.start + cut.start..stretch.rows.start + cut.end;
        (!rows.is_empty()).then_some(Stretch { rows, ..stretch })
    };
    stretches.into_iter().zip(cuts).filter_map(cut).collect()
}

/// For each of `lens`, the range of it that falls to the `part`th of `parts`.
fn cuts(lens: impl Iterator<Item = usize> + Clone, part: usize, parts: usize) -> Vec<Range<usize>> {
    let each = lens.clone().sum::<usize>().div_ceil(parts);
    let cut = |before: &mut usize, len: usize| {
        let within = |row: usize| row.saturating_sub(*before).min(len);
        let own = within(part * each)..within((part + 1) * each);
        *before += len;
        Some(own)
    };
    lens.scan(0, cut).collect()
}

/// Empty if nothing is known.
fn zones_that_may_pass(table: &Table, filter: Arc<dyn PhysicalExpr>) -> Result<Vec<bool>> {
    let mut zones = Zones { table, columns: Vec::new() };
    for column in collect_columns(&filter) {
        let position = column.index();
        let bounds = table.segments().iter().map(|segment| segment.chunks()[position].bounds());
        let bounds = bounds.collect::<core_db::Result<Option<_>>>().or_fail()?;
        zones.columns.extend(bounds.map(|bounds| (column.name().into(), bounds)));
    }
    // The filter still runs on the rows, and reports whatever error is its own.
    let pruned = PruningPredicateBuilder::new()
        .with_file_schema(table.schema().clone())
        .try_build(filter)
        .and_then(|predicate| predicate.prune(&zones));
    Ok(pruned.unwrap_or_default())
}

struct Zones<'a> {
    table: &'a Table,
    /// The bounds of each segment, for the columns that the filter names.
    columns: Vec<(String, Vec<&'a Bounds>)>,
}

impl Zones<'_> {
    fn joined(&self, column: &Column, side: fn(&Bounds) -> ArrayRef) -> Option<ArrayRef> {
        let (_, bounds) = self.columns.iter().find(|(name, _)| *name == column.name)?;
        let sides: Vec<_> = bounds.iter().copied().map(side).collect();
        concat(&sides.iter().map(AsRef::as_ref).collect::<Vec<_>>()).ok()
    }
}

impl PruningStatistics for Zones<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.joined(column, Bounds::least)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.joined(column, Bounds::greatest)
    }

    fn num_containers(&self) -> usize {
        self.table.segments().iter().map(|segment| segment.rows().div_ceil(ZONE_ROWS)).sum()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_cover_each_row_once_and_in_order() {
        let parts = [0, 1, 2].map(|part| cuts([5, 1, 4].into_iter(), part, 3));
        assert_eq!(parts, [[0..4, 0..0, 0..0], [4..5, 0..1, 0..2], [5..5, 1..1, 2..4]]);
    }
}
