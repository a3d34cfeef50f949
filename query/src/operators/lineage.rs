//! Keeps what an operator has built from inputs that cannot have changed.

use std::hash::BuildHasher;
use std::ops::Deref;
use std::sync::Arc;

use core_db::{ChunkId, Deletions, Name, Segment, Snapshot, Table};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{Expr, LogicalPlan, Volatility};
use foldhash::fast::FixedState;
use hashlink::LruCache;
use parking_lot::Mutex;

use super::Task;
use crate::exprs::{Attached, Parameter, any_expression, any_node, as_call};
use crate::functions::GemmFunction;
use crate::runtime::{Derived, Engine, Execution, LARGEST_CONSTANT_BYTES};
use crate::sources::StoredTable;

/// What was built is revised, and not built again, if at most one row in this many has changed.
const ROWS_PER_CHANGE: usize = 8;
const RECENT_ARGUMENTS: usize = 16;

/// How some rows are computed from stored columns and parameters, and from nothing else.
#[derive(Debug, PartialEq)]
pub(crate) struct Lineage {
    /// Each table, and the positions of the columns that are read of it.
    scans: Vec<(Name, Vec<usize>)>,
    parameters: Vec<usize>,
    plans: Vec<LogicalPlan>,
    /// A table that is read but may change, as long as it exists.
    trained: Option<Name>,
    recent: RecentArguments,
}

/// The hashes of the values that the parameters have lately had. They are no part of what a lineage is.
#[derive(Debug)]
struct RecentArguments(Mutex<LruCache<u64, ()>>);

impl PartialEq for RecentArguments {
    fn eq(&self, _: &Self) -> bool {
        true
    }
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
        scans: Vec<(Name, Vec<usize>)>,
        plans: &[&LogicalPlan],
        is_exempt: impl Fn(&LogicalPlan) -> bool,
    ) -> AttachedLineage {
        let multiplies =
            |node: &LogicalPlan| any_expression(node, |it| as_call::<GemmFunction>(it).is_some());
        Self::new(scans, plans, is_exempt)
            .filter(|_| !plans.iter().any(|plan| any_node(plan, multiplies)))
    }

    /// For the program of a loss, in which a product is a step and no result. It leaves out the `trained` table.
    pub fn of_loss(loss: &LogicalPlan, trained: &Name) -> AttachedLineage {
        let mut own = Arc::into_inner(Self::new(Vec::new(), &[loss], |_| false)?.0)?;
        own.scans.retain(|(name, _)| name != trained);
        own.trained = Some(trained.clone());
        Some(Attached(Arc::new(own)))
    }

    fn new(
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
            trained: None,
            recent: RecentArguments(Mutex::new(LruCache::new(RECENT_ARGUMENTS))),
        })))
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
        self.trained.iter().try_for_each(|name| tables.table(name).map(drop))?;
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
    /// If it can be revised, what each scan has read.
    sources: Vec<Table>,
    memory: MemoryReservation,
}

/// How one table has changed.
pub(crate) struct Change {
    pub table: Name,
    pub added: Table,
    pub removed: Table,
}

impl CacheKey {
    pub fn new(lineage: &AttachedLineage, variant: String, execution: &Execution) -> Option<Self> {
        let lineage = lineage.as_ref()?.0.clone();
        let value = |&number: &usize| {
            execution.peek(number).ok().filter(|it| it.size() <= LARGEST_CONSTANT_BYTES)
        };
        let parameters = lineage.parameters.iter().map(value).collect::<Option<_>>()?;
        Some(Self { variant, chunks: lineage.chunks(&execution.snapshot)?, parameters, lineage })
    }

    /// Notes its arguments, and says whether they were seen lately. Keeping what each new one gives
    /// would push something more useful out of the cache.
    pub fn note_recurrence(&self) -> bool {
        let hash = FixedState::default().hash_one(&self.parameters);
        self.parameters.is_empty() || self.lineage.recent.0.lock().insert(hash, ()).is_some()
    }

    fn differs_only_in_rows(&self, other: &Self) -> bool {
        (&self.variant, &self.parameters, &self.lineage)
            == (&other.variant, &other.parameters, &other.lineage)
    }
}

impl<T> Kept<T> {
    /// `None` unless all that has changed in `tables` is a small part of a table that is read once.
    fn change_in(&self, tables: &Snapshot) -> Option<Change> {
        let CacheKey { chunks, lineage, .. } = self.key.as_ref()?;
        let now = lineage.chunks(tables)?;
        let changed = (0..now.len()).find(|&at| now[at] != chunks[at])?;
        let ((name, columns), old) = (&lineage.scans[changed], self.sources.get(changed)?);
        let is_alone = now[changed + 1..] == chunks[changed + 1..]
            && lineage.scans.iter().filter(|(other, _)| other == name).count() == 1;
        // A row's position is no stored column, and may change with other rows.
        let is_stored = !columns.is_empty() && columns.iter().all(|&at| at < old.columns().len());
        let new = tables.table(name).filter(|_| is_alone && is_stored)?;
        let (added, removed) = (new.rows_not_in(old, columns), old.rows_not_in(new, columns));
        ((added.rows() + removed.rows()) * ROWS_PER_CHANGE <= old.rows()).then(|| Change {
            table: name.clone(),
            added,
            removed,
        })
    }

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
            || self.change_in(tables).is_some()
    }
}

impl Task {
    pub(super) fn cache_key(&self, lineage: &AttachedLineage, variant: String) -> Option<CacheKey> {
        CacheKey::new(lineage, variant, &self.kernels.slot.get())
    }

    pub(super) fn find_kept<T: Send + Sync + 'static>(
        &self,
        key: &Option<CacheKey>,
    ) -> Option<Arc<Kept<T>>> {
        Kept::find(&self.engine, key)
    }

    pub(super) fn keep<T: Send + Sync + 'static>(
        &self,
        key: Option<CacheKey>,
        value: T,
        memory: MemoryReservation,
    ) -> Arc<Kept<T>> {
        Kept::keep(&self.engine, key, value, memory)
    }

    /// Like [`keep`](Self::keep), for a value that [`find_outdated`](Self::find_outdated) may give after a change.
    pub(super) fn keep_revisable<T: Send + Sync + 'static>(
        &self,
        key: Option<CacheKey>,
        value: T,
        memory: MemoryReservation,
    ) -> Arc<Kept<T>> {
        let tables = &self.kernels.slot.get().snapshot;
        let scans = key.iter().flat_map(|key| &key.lineage.scans);
        let read =
            |(name, columns): &(_, Vec<_>)| Some(tables.table(name)?.with_only_columns(columns));
        let sources = scans.map_while(read).collect();
        Kept { value, key, sources, memory }.insert(&self.engine)
    }

    /// What was built for `key` before a small change, and that change.
    pub(super) fn find_outdated<T: Send + Sync + 'static>(
        &self,
        key: &CacheKey,
    ) -> Option<(Arc<Kept<T>>, Change)> {
        let is_alike = |kept: &Kept<T>| kept.key.iter().any(|it| it.differs_only_in_rows(key));
        let kept = self.engine.cache.find(is_alike).pop()?;
        kept.change_in(&self.kernels.slot.get().snapshot).map(|change| (kept, change))
    }
}

impl<T: Send + Sync + 'static> Kept<T> {
    pub fn find(engine: &Engine, key: &Option<CacheKey>) -> Option<Arc<Self>> {
        engine.cache.find(|kept: &Self| kept.key == *key).pop()
    }

    /// Puts `value` in the cache, if it has a key.
    pub fn keep(
        engine: &Engine,
        key: Option<CacheKey>,
        value: T,
        memory: MemoryReservation,
    ) -> Arc<Self> {
        Self { value, key, sources: Vec::new(), memory }.insert(engine)
    }

    fn insert(self, engine: &Engine) -> Arc<Self> {
        let kept = Arc::new(self);
        if let Some(key) = &kept.key {
            let is_replaced = |other: &Kept<T>| match &other.key {
                Some(own) if other.sources.is_empty() => own == key,
                own => own.iter().any(|own| own.differs_only_in_rows(key)),
            };
            engine.cache.insert(kept.clone(), is_replaced);
            // A write may have come while it was being built.
            engine.release_stale();
        }
        kept
    }
}
