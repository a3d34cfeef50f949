//! Keeps what an operator has built from inputs that cannot have changed.

use datafusion::common::tree_node::TreeNode;
use std::ops::Deref;
use std::sync::Arc;

use core_db::{ChunkId, Deletions, Name, Segment, Snapshot};
use datafusion::common::ScalarValue;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};

use super::Task;
use crate::exprs::{Attached, Parameter, any_node, as_call};
use crate::functions::GemmFunction;
use crate::runtime::{Derived, LARGEST_CONSTANT_BYTES};
use crate::sources::StoredTable;

/// How some rows are computed from stored columns and parameters, and from nothing else.
#[derive(Debug, PartialEq)]
pub(crate) struct Lineage {
    /// Each table, and the positions of the columns that are read of it.
    scans: Vec<(Name, Vec<usize>)>,
    parameters: Vec<usize>,
    plans: Vec<LogicalPlan>,
}

pub(crate) type AttachedLineage = Option<Attached<Arc<Lineage>>>;

impl Lineage {
    /// `None` if running `plans` again might read or compute something else. A kernel's result depends
    /// on the device, so any lowered node also gives `None`, unless it `is_exempt`.
    pub fn of(plans: &[&LogicalPlan], is_exempt: impl Fn(&LogicalPlan) -> bool) -> AttachedLineage {
        Self::with_columns(Vec::new(), plans, is_exempt)
    }

    /// Like [`Self::of`], for rows that also depend on the stored columns of `scans`, which they hold positions in.
    pub fn with_columns(
        mut scans: Vec<(Name, Vec<usize>)>,
        plans: &[&LogicalPlan],
        is_exempt: impl Fn(&LogicalPlan) -> bool,
    ) -> AttachedLineage {
        let mut parameters = Vec::new();
        let mut may_differ = |node: &LogicalPlan| {
            let is_repeatable = match node {
                LogicalPlan::TableScan(scan) => StoredTable::scanned_by(scan)
                    .map(|table| {
                        scans.push((table.name.clone(), table.columns(scan.projection.as_ref())))
                    })
                    .is_some(),
                LogicalPlan::Extension(_) => is_exempt(node),
                _ => true,
            };
            let mut differs = |part: &Expr| match (part, as_call::<Parameter>(part)) {
                (_, Some((parameter, _))) => {
                    parameters.push(parameter.number);
                    false
                }
                (Expr::ScalarFunction(call), _) => {
                    call.func.signature().volatility != Volatility::Immutable
                        || as_call::<GemmFunction>(part).is_some()
                }
                (other, _) => other.is_volatile_node() || matches!(other, Expr::ScalarVariable(..)),
            };
            !is_repeatable
                || node
                    .expressions()
                    .iter()
                    .any(|expr| expr.exists(|part| Ok(differs(part))).unwrap_or(true))
        };
        if plans.iter().any(|plan| any_node(plan, &mut may_differ)) {
            return None;
        }
        Some(Attached(Arc::new(Self {
            scans,
            parameters,
            plans: plans.iter().copied().cloned().collect(),
        })))
    }

    pub fn has_parameters(&self) -> bool {
        !self.parameters.is_empty()
    }

    /// For each scan, and each segment of it in `tables`, its rows, its deletions and the chunks that are read.
    fn chunks(&self, tables: &Snapshot) -> Option<Vec<Vec<SegmentChunks>>> {
        let of_scan = |(name, columns): &(Name, Vec<usize>)| {
            let of_segment = |segment: &Arc<Segment>| {
                let read = columns.iter().filter_map(|&column| segment.chunks().get(column));
                (
                    segment.rows(),
                    segment.deletions().map(Deletions::id),
                    read.map(|chunk| chunk.id()).collect(),
                )
            };
            Some(tables.table(name)?.segments().iter().map(of_segment).collect())
        };
        self.scans.iter().map(of_scan).collect()
    }
}

type SegmentChunks = (usize, Option<u64>, Vec<ChunkId>);

/// A lineage with the very chunks and values that it read. Together they fix its rows.
#[derive(PartialEq)]
pub(crate) struct CacheKey {
    /// What is built from the rows, where that can differ.
    variant: String,
    chunks: Vec<Vec<SegmentChunks>>,
    parameters: Vec<ScalarValue>,
    lineage: Arc<Lineage>,
}

/// What was built, with its memory.
pub(crate) struct Kept<T> {
    value: T,
    key: Option<CacheKey>,
    memory: MemoryReservation,
}

impl<T> Kept<T> {
    /// Its account, for what is added to it later.
    pub fn memory(&self) -> &MemoryReservation {
        &self.memory
    }
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: Send + Sync + 'static> Derived for Kept<T> {
    fn bytes(&self) -> usize {
        self.memory.size()
    }

    fn is_current(&self, tables: &Snapshot) -> bool {
        self.key
            .as_ref()
            .is_some_and(|key| key.lineage.chunks(tables).as_ref() == Some(&key.chunks))
    }
}

impl Task {
    pub(super) fn cache_key(&self, lineage: &AttachedLineage, variant: String) -> Option<CacheKey> {
        let (lineage, execution) = (lineage.as_ref()?.0.clone(), self.kernels.slot.get());
        let value = |&number: &usize| {
            execution.peek(number).ok().filter(|it| it.size() <= LARGEST_CONSTANT_BYTES)
        };
        let parameters = lineage.parameters.iter().map(value).collect::<Option<_>>()?;
        Some(CacheKey {
            variant,
            chunks: lineage.chunks(&execution.snapshot)?,
            parameters,
            lineage,
        })
    }

    pub(super) fn find_kept<T: Send + Sync + 'static>(
        &self,
        key: &Option<CacheKey>,
    ) -> Option<Arc<Kept<T>>> {
        self.engine.cache.find(|kept: &Kept<T>| kept.key == *key).pop()
    }

    /// Puts `value` in the cache, if it has a key.
    pub(super) fn keep<T: Send + Sync + 'static>(
        &self,
        key: Option<CacheKey>,
        value: T,
        memory: MemoryReservation,
    ) -> Arc<Kept<T>> {
        let kept = Arc::new(Kept { value, key, memory });
        if kept.key.is_some() {
            self.engine.cache.insert(kept.clone(), |other| other.key == kept.key);
            // A write may have come while it was being built.
            self.engine.release_stale();
        }
        kept
    }
}
