//! Keeps the graphs that were built from inputs which cannot have changed.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use core_db::{Name, SegmentId, Snapshot, Table};
use datafusion::common::Result;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use parking_lot::Mutex;

use crate::functions::{GemmFunction, as_call};
use crate::tables::StoredTable;

const MOST_ENTRIES: usize = 16;
/// The latest entry stays whatever its size.
const MOST_BYTES: usize = 4 << 30;

/// Some plans, and the segments that each of their scans reads. Together they fix their results.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct CacheKey {
    /// What is built from them, where that can differ.
    variant: String,
    scans: Vec<(Name, Vec<SegmentId>)>,
    plans: Vec<LogicalPlan>,
}

impl CacheKey {
    /// `None` if running `plans` again might read or compute something else. A kernel's result depends
    /// on the device, so that is so of every lowered node but those that `is_exempt`.
    pub fn new(
        plans: &[&LogicalPlan],
        is_exempt: impl Fn(&LogicalPlan) -> bool,
    ) -> Result<Option<Self>> {
        let mut scans = Vec::new();
        for plan in plans {
            let walk = plan.apply_with_subqueries(|part| {
                let is_repeatable = match part {
                    LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan)
                        .map(|table| scans.push((table.name, segment_ids(&table.version))))
                        .is_some(),
                    LogicalPlan::Extension(_) => is_exempt(part),
                    _ => true,
                };
                let is_repeatable =
                    is_repeatable && !part.expressions().iter().any(may_differ_next_time);
                Ok(if is_repeatable {
                    TreeNodeRecursion::Continue
                } else {
                    TreeNodeRecursion::Stop
                })
            })?;
            if walk == TreeNodeRecursion::Stop {
                return Ok(None);
            }
        }
        Ok(Some(Self {
            variant: String::new(),
            scans,
            plans: plans.iter().copied().cloned().collect(),
        }))
    }

    pub fn for_variant(self, variant: String) -> Self {
        Self { variant, ..self }
    }

    fn is_current(&self, tables: &Snapshot) -> bool {
        self.scans
            .iter()
            .all(|(name, ids)| tables.table(name).is_some_and(|table| segment_ids(table) == *ids))
    }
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

#[derive(Debug)]
struct Entry {
    key: CacheKey,
    graph: Arc<dyn Any + Send + Sync>,
    bytes: usize,
}

#[derive(Debug, Default)]
pub(crate) struct GraphCache {
    /// Least recently used first.
    entries: Mutex<Vec<Entry>>,
    is_closed: AtomicBool,
}

impl GraphCache {
    pub fn get<G: Any + Send + Sync>(&self, key: &CacheKey) -> Option<Arc<G>> {
        let mut entries = self.entries.lock();
        let position = entries.iter().position(|entry| entry.key == *key)?;
        entries[position..].rotate_left(1);
        entries.last()?.graph.clone().downcast().ok()
    }

    pub fn insert(&self, key: CacheKey, graph: Arc<dyn Any + Send + Sync>, bytes: usize) {
        let mut entries = self.entries.lock();
        if self.is_closed.load(Ordering::Relaxed) {
            return;
        }
        entries.retain(|entry| entry.key != key);
        entries.push(Entry { key, graph, bytes });
        while entries.len() > MOST_ENTRIES
            || (entries.len() > 1
                && entries.iter().map(|entry| entry.bytes).sum::<usize>() > MOST_BYTES)
        {
            entries.remove(0);
        }
    }

    pub fn clear(&self) {
        self.entries.lock().clear();
    }

    /// Keeps nothing from now on. The functions in a key hold the engine, which holds this cache.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.clear();
    }

    /// Drops what no query can ask for again.
    pub fn retain_current(&self, tables: &Snapshot) {
        self.entries.lock().retain(|entry| entry.key.is_current(tables));
    }
}
