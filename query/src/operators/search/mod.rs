//! All pairs of some items and some queries, scored by a distance, with an ending.
//!
//! The kernel screens the pairs. What it cannot rule out is tested and scored here, by DataFusion's
//! own expressions over the *pair columns*: the outputs of the items, those of the queries, the
//! distance, a mark for each lookup, and then the columns of the lookups.

mod approximate;
mod call;
mod execute;
mod indexes;
mod items;
mod lookups;
mod merge;
mod pairs;
mod positions;
mod progress;
mod sides;

use compute_bridge::{FloatType, Leaders, Order, Score};
use datafusion::arrow::datatypes::SchemaRef;
use serde::Serialize;

pub(crate) use self::lookups::Lookup;
pub(crate) use self::sides::{KeyTest, Side, SortKey};
use super::AttachedLineage;
use crate::exprs::{Attached, AttachedExpr, BoundExpr};
use crate::functions::Distance;

const ITEMS: usize = 0;
const QUERIES: usize = 1;
const FIRST_LOOKUP: usize = 2;

/// Its inputs are the items, the queries, each lookup's rows, and any stored vectors. Its columns are
/// those that it emits of the pair columns, and then any number or mark.
#[derive(Debug, Serialize)]
pub(crate) struct AllPairsSpec {
    pub items: Side<BoundExpr>,
    pub queries: Side<BoundExpr>,
    pub function: Distance,
    /// Of the items' vectors.
    pub dtype: FloatType,
    pub key_test: KeyTest,
    pub lookups: Vec<Lookup<BoundExpr>>,
    /// Each sees only the pairs that passed the one before.
    pub conditions: Vec<BoundExpr>,
    /// How many of the first conditions do not read the distance.
    pub plain_conditions: usize,
    /// No pair passes the conditions if this is above zero.
    pub cutoff: Option<Score>,
    pub ending: PairEnding<BoundExpr>,
    pub emitted: Vec<usize>,
    /// The schema of those.
    pub emitted_schema: Attached<SchemaRef>,
    /// The column of the items that holds positions in the last input, in place of its vectors.
    pub positions: Option<usize>,
    /// Of the items, if they are worth keeping.
    pub lineage: AttachedLineage,
    /// The order of its rows, over its own columns.
    pub sorted_by: Vec<AttachedExpr>,
}

/// What becomes of the pairs that pass. `E` is a logical expression or a compiled one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum PairEnding<E> {
    All,
    First(Box<First<E>>),
    /// An outer, semi, anti or mark join, which keeps the rows of one side.
    Matches {
        of_items: bool,
        kind: MatchKind,
    },
}

/// At least the first k pairs of each partition.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct First<E> {
    pub k: usize,
    pub order: Order,
    /// What is screened and, as a DOUBLE, what is ranked. `None` for the distance itself.
    pub score: Option<(Score, E)>,
    /// Whether the kernel must leave the pairs that tie on the score to be told apart later.
    pub keeps_ties: bool,
    /// Whether the distance is read for more than its order.
    pub shows_distance: bool,
    /// Whether an index may stand in for the search.
    pub is_approximate: bool,
    /// The only groups of cells whose rows are read, if the kernel can tell.
    pub leaders: Option<Leaders>,
    /// `None` if an aggregate above takes its pick of the pairs.
    pub numbering: Option<Numbering<E>>,
}

/// Ranks and numbers the pairs, over the emitted columns, and keeps exactly the first k.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
pub(crate) struct Numbering<E> {
    pub partition: Vec<SortKey<E>>,
    pub ranking: Vec<SortKey<E>>,
    pub counting: Counting,
}

/// As the window functions of these names number their rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum Counting {
    RowNumber,
    Rank,
    DenseRank,
}

impl Counting {
    /// Whether pairs that tie share a number.
    pub fn has_peers(self) -> bool {
        self != Self::RowNumber
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub(crate) enum MatchKind {
    Outer,
    Semi,
    Anti,
    Mark,
}

impl AllPairsSpec {
    fn first(&self) -> Option<&First<BoundExpr>> {
        if let PairEnding::First(first) = &self.ending { Some(first) } else { None }
    }

    fn numbering(&self) -> Option<&Numbering<BoundExpr>> {
        self.first()?.numbering.as_ref()
    }
}
