//! Decides which side of the pairs is searched for which, and what the kernel keeps for a ranking.

use compute_bridge::Order;
use datafusion::logical_expr::{Expr, LogicalPlan, SortExpr};

use super::conditions::{is_of, reads_distance};
use super::pairing::Pairing;
use super::ranking::Ranking;
use super::score::{Scorer, as_signed_distance};
use super::sides::likely_rows;
use crate::operators::search::{First, Side, SortKey};

/// With more queries than this, each row's best is found by searching the queries for it.
const MOST_QUERIES_FOR_CELLS: usize = 1 << 16;

/// Which of the two sides are the items, and whether they are gathered in cells.
#[derive(Clone, Copy)]
pub(super) struct Roles {
    pub items: usize,
    pub has_cells: bool,
}

fn is_within(expr: &Expr, side: &LogicalPlan) -> bool {
    !expr.any_column_refs() || is_of(expr, side)
}

impl Roles {
    /// Either way round is right, but the larger input is the better one to keep on the device.
    pub fn by_size(pairs: &Pairing, later_keys: &[SortExpr]) -> Self {
        let merit = |side: &LogicalPlan| {
            (likely_rows(side), later_keys.iter().any(|key| is_of(&key.expr, side)))
        };
        let items =
            usize::from(!pairs.is_single && merit(&pairs.sides[1]) > merit(&pairs.sides[0]));
        Self { items, has_cells: false }
    }

    /// A partition usually belongs to the queries. One that the items have a part in needs cells.
    pub fn for_ranking(pairs: &Pairing, ranking: &Ranking) -> Result<Self, &'static str> {
        let larger = Self::by_size(pairs, &ranking.order[1..]).items;
        let [large, small] = [larger, 1 - larger].map(|side| &pairs.sides[side]);
        let all_within = |side| ranking.partition.iter().all(|key| is_within(key, side));
        let suits_cells = ranking.k == 1
            && pairs.conditions.is_empty()
            && as_signed_distance(&ranking.order[0].expr, pairs.function.metric).is_some()
            && ranking.partition.iter().all(|key| is_within(key, large) || is_within(key, small));
        let are_few = likely_rows(small) < likely_rows(large).min(MOST_QUERIES_FOR_CELLS);
        let can_swap = all_within(large) && !pairs.is_single;
        match () {
            _ if all_within(small) => Ok(Self { items: larger, has_cells: false }),
            _ if suits_cells && (are_few || !can_swap) => {
                Ok(Self { items: larger, has_cells: true })
            }
            _ if can_swap => Ok(Self { items: 1 - larger, has_cells: false }),
            _ => Err(
                "a partition by the items takes only each one's best, by the distance alone and with no condition",
            ),
        }
    }
}

pub(super) fn sort_key(key: &SortExpr) -> SortKey<Expr> {
    SortKey { expr: key.expr.clone(), descending: !key.asc, nulls_first: key.nulls_first }
}

/// The ending for `ranking`, without a numbering. `sides` get what it reads of each.
pub(super) fn first(
    pairs: &Pairing,
    ranking: &Ranking,
    has_cells: bool,
    scorer: &mut Scorer<'_>,
    sides: &mut [Side<Expr>; 2],
) -> Result<First<Expr>, &'static str> {
    let (key, later_keys) = (&ranking.order[0], &ranking.order[1..]);
    let side_of =
        |expr: &Expr| [1, 0].into_iter().find(|&side| is_within(expr, &pairs.sides[side]));
    let required: Option<Vec<_>> =
        ranking.required().map(|value| Some((side_of(value)?, value.clone()))).collect();
    let required = required.ok_or("the value of arg_min or arg_max reads both sides")?;
    let falls = as_signed_distance(&key.expr, pairs.function.metric);
    let score = match falls {
        Some(_) => None,
        None if !reads_distance(&key.expr) => {
            return Err("the first key does not read the distance");
        }
        None => Some(
            scorer
                .score(&key.expr)
                .ok_or("the score is not made of arithmetic, casts and element-wise functions")?,
        ),
    };

    // The kernel compares the keys of the one side that varies within a query's list, or within a cell.
    let keys_of = |side| later_keys.iter().filter(move |key| side_of(&key.expr) == Some(side));
    let is_comparable =
        |key: &SortExpr| side_of(&key.expr).is_some_and(|side| side == 1 || !has_cells);
    let keeps_ties = ranking.counting.has_peers() || !later_keys.iter().all(is_comparable);
    if !keeps_ties {
        let varying = usize::from(has_cells);
        sides[varying].ties = keys_of(varying).map(sort_key).collect();
    }
    for key in ranking.partition.iter().filter(|key| has_cells && key.any_column_refs()) {
        sides[side_of(key).unwrap_or(0)].partition.push(key.clone());
    }
    required.into_iter().for_each(|(side, value)| sides[side].required.push(value));
    let falls = falls.unwrap_or(false);
    Ok(First {
        k: ranking.k,
        order: Order {
            descending: key.asc == falls,
            nulls_first: key.nulls_first,
            nan_is_least: falls,
        },
        score,
        keeps_ties,
        shows_distance: ranking.picked.iter().any(|(value, _)| reads_distance(value)),
        is_approximate: false,
        leaders: None,
        numbering: None,
    })
}
