//! Keeps the CSRs of aggregations whose inputs cannot have changed.

use std::sync::Arc;

use core_db::{Name, SegmentId, Snapshot, Table};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use parking_lot::Mutex;

use super::NeighbourAggregate;
use super::execute::Prepared;
use super::layers::peel;
use crate::functions::{GemmFunction, as_call};
use crate::lowering::extension;
use crate::tables::StoredTable;

const MOST_ENTRIES: usize = 16;
/// The latest entry stays whatever its size.
const MOST_BYTES: usize = 4 << 30;

/// A plan, and the segments that each of its scans reads. Together they fix its result.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct CacheKey {
    scans: Vec<(Name, Vec<SegmentId>)>,
    plan: LogicalPlan,
}

impl CacheKey {
    /// `None` if running `node` again might read or compute something else.
    pub fn new(node: &NeighbourAggregate) -> Result<Option<Self>> {
        let plan = extension(NeighbourAggregate {
            outputs: Vec::new(),
            schema: node.aggregated.clone(),
            ..without_layers(node)
        });
        let mut scans = Vec::new();
        let walk = plan.apply_with_subqueries(|part| {
            let is_repeatable = match part {
                LogicalPlan::TableScan(scan) => match StoredTable::scanned_by(scan) {
                    Some(StoredTable { name, version: table, .. }) => {
                        scans.push((name, segment_ids(&table)));
                        true
                    }
                    _ => false,
                },
                // A kernel's result depends on the device, unless it is fed on and so not kept.
                LogicalPlan::Extension(_) => {
                    std::iter::successors(Some(&plan), |link| fed_by(link)).any(|link| link == part)
                }
                _ => true,
            };
            let is_repeatable =
                is_repeatable && !part.expressions().iter().any(may_differ_next_time);
            Ok(if is_repeatable { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })?;
        Ok((walk != TreeNodeRecursion::Stop).then_some(Self { scans, plan }))
    }

    fn is_current(&self, tables: &Snapshot) -> bool {
        self.scans
            .iter()
            .all(|(name, ids)| tables.table(name).is_some_and(|table| segment_ids(table) == *ids))
    }
}

/// Weights may change from run to run, and the same graphs still serve.
fn without_layers(node: &NeighbourAggregate) -> NeighbourAggregate {
    let mut bare = node.clone();
    for output in &mut bare.outputs {
        if let Some((position, _)) = peel(output, &node.aggregated) {
            *output = Expr::Column(node.aggregated.qualified_field(position).into());
        }
    }
    if let Some(inner) =
        NeighbourAggregate::at(&node.sides.nodes).filter(|_| node.fed_column().is_some())
    {
        bare.sides.nodes = extension(without_layers(inner));
    }
    bare
}

fn fed_by(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    NeighbourAggregate::at(plan)
        .filter(|node| node.fed_column().is_some())
        .map(|node| &node.sides.nodes)
}

fn segment_ids(table: &Table) -> Vec<SegmentId> {
    table.segments().iter().map(|segment| segment.id()).collect()
}

fn may_differ_next_time(expr: &Expr) -> bool {
    let differs = |part: &Expr| match part {
        Expr::ScalarFunction(call) => {
            call.func.signature().volatility != Volatility::Immutable
                || as_call::<GemmFunction>(part).is_some()
        }
        other => other.is_volatile_node() || matches!(other, Expr::ScalarVariable(..)),
    };
    expr.exists(|part| Ok(differs(part))).unwrap_or(true)
}

/// Least recently used first.
#[derive(Debug, Default)]
pub(crate) struct GraphCache(Mutex<Vec<(CacheKey, Arc<Prepared>)>>);

impl GraphCache {
    pub(super) fn get(&self, key: &CacheKey) -> Option<Arc<Prepared>> {
        let mut entries = self.0.lock();
        let position = entries.iter().position(|(known, _)| known == key)?;
        entries[position..].rotate_left(1);
        entries.last().map(|(_, prepared)| prepared.clone())
    }

    pub(super) fn insert(&self, key: CacheKey, prepared: Arc<Prepared>) {
        let mut entries = self.0.lock();
        entries.retain(|(known, _)| *known != key);
        entries.push((key, prepared));
        while entries.len() > MOST_ENTRIES
            || (entries.len() > 1
                && entries.iter().map(|(_, prepared)| prepared.memory.size()).sum::<usize>()
                    > MOST_BYTES)
        {
            entries.remove(0);
        }
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }

    /// Drops what no query can ask for again.
    pub fn retain_current(&self, tables: &Snapshot) {
        self.0.lock().retain(|(key, _)| key.is_current(tables));
    }
}
