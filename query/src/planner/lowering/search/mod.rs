//! All pairs: items and queries that meet under some conditions, scored by a distance, with an ending.
//!
//! Whatever the spelling, `ranking` says which rows the step above the pairs needs, and `pairing`
//! brings the joins below it to one form. `pattern` puts the two together, and `steps` rebuilds that step over the node.

mod assemble;
mod compile;
mod conditions;
mod ending;
mod leaders;
mod pair_formula;
mod pairing;
mod pattern;
mod ranking;
mod score;
mod sides;
mod steps;
mod sums;

use compute_bridge::Score;
use datafusion::common::DFSchemaRef;
use datafusion::logical_expr::{Expr, LogicalPlan, expr_vec_fmt};

pub(super) use self::leaders::name_leaders;
pub(crate) use self::pattern::has_distance;
pub(super) use self::pattern::{near_miss, recognise};
pub(crate) use self::ranking::Ranking;
pub(super) use self::sums::PairSums;
use super::node::{Slots, as_node, logical_node};
use crate::functions::Distance;
use crate::operators::search::{First, KeyTest, Lookup, PairEnding, Side};

/// The name of the distance among the pair columns.
const DISTANCE: &str = "distance that was searched";

/// The logical form of an [`AllPairsSpec`](crate::operators::search::AllPairsSpec).
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct AllPairs {
    inputs: Vec<LogicalPlan>,
    /// The items, and the queries.
    sides: [Side<Expr>; 2],
    /// What the expressions of each see. The items' input may hold positions for its vectors.
    visible: [DFSchemaRef; 2],
    positions: Option<usize>,
    function: Distance,
    key_test: KeyTest,
    lookups: Vec<Lookup<Expr>>,
    conditions: Vec<Expr>,
    cutoff: Option<Score>,
    ending: PairEnding<Expr>,
    /// Why all pairs are scored, if the step above might have been expected to spare that.
    remark: Option<&'static str>,
    /// Whether it computes something for rows that the plain plan would have dropped by then.
    pub is_eager: bool,
    pair_columns: DFSchemaRef,
    emitted: Vec<usize>,
    schema: DFSchemaRef,
}

logical_node!(AllPairs);

/// Whether `plan` has only the first few rows of a search for one query, and any that tie with them.
pub(super) fn is_shortlist(plan: &LogicalPlan) -> bool {
    const MOST_ROWS: usize = 1000;
    match (plan, as_node::<AllPairs>(plan)) {
        (_, Some(AllPairs { ending: PairEnding::First(first), inputs, sides, .. })) => {
            first.k <= MOST_ROWS
                && matches!(inputs[1].max_rows(), Some(0 | 1))
                && sides[0].partition.is_empty()
        }
        (
            LogicalPlan::Projection(_) | LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_),
            _,
        ) => is_shortlist(plan.inputs()[0]),
        _ => false,
    }
}

impl AllPairs {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        let mut exprs = Vec::from_iter(&mut self.conditions);
        for Side { filters, vector, keys, terms, partition, ties, required, outputs } in
            &mut self.sides
        {
            let lists = [filters, keys, terms, partition, required, outputs].into_iter().flatten();
            exprs.extend(lists.chain([vector]).chain(ties.iter_mut().map(|key| &mut key.expr)));
        }
        for Lookup { keys, own_keys, filter, .. } in &mut self.lookups {
            exprs.extend(keys.iter_mut().chain(own_keys).chain(filter));
        }
        if let PairEnding::First(first) = &mut self.ending {
            let First { score, numbering, .. } = &mut **first;
            let keys =
                numbering.iter_mut().flat_map(|it| it.partition.iter_mut().chain(&mut it.ranking));
            exprs.extend(
                score.iter_mut().map(|(_, exact)| exact).chain(keys.map(|key| &mut key.expr)),
            );
        }
        (self.inputs.iter_mut().collect(), exprs)
    }

    fn description(&self) -> String {
        let Self { sides: [items, queries], function, .. } = self;
        let wanted = match &self.ending {
            PairEnding::First(first) => {
                let end = if first.order.descending { "largest" } else { "smallest" };
                let ties = if first.keeps_ties { " with ties" } else { "" };
                let score = if first.score.is_some() { " scores of" } else { "" };
                let about = if first.is_approximate { "approximately " } else { "" };
                format!("{about}the {} {end}{ties}{score}", first.k)
            }
            _ if self.cutoff.is_some() => "a threshold on".into(),
            _ => "every".into(),
        };
        let mut text = format!("kernel=topk, {wanted} {} from {}", function.name, items.vector);
        let test = match self.key_test {
            KeyTest::Equal => "=",
            KeyTest::NotDistinct => "IS NOT DISTINCT FROM",
            KeyTest::Unequal => "<>",
            KeyTest::Ordered { is_greater, or_equal } => {
                [["<", "<="], [">", ">="]][usize::from(is_greater)][usize::from(or_equal)]
            }
        };
        let keys = items.keys.iter().zip(&queries.keys).map(|(a, b)| format!("{a} {test} {b}"));
        let parts = [
            ("filter", expr_vec_fmt!(items.filters)),
            ("keys", Vec::from_iter(keys).join(", ")),
            ("conditions", expr_vec_fmt!(self.conditions)),
            ("for each", expr_vec_fmt!(items.partition)),
            ("ties", expr_vec_fmt!(Vec::from_iter(items.ties.iter().map(|key| &key.expr)))),
        ];
        for (name, values) in parts.iter().filter(|(_, values)| !values.is_empty()) {
            text += &format!(", {name}=[{values}]");
        }
        if let PairEnding::First(first) = &self.ending
            && let Some(leaders) = first.leaders
        {
            text += &format!(", for the first {} groups by their sums", leaders.k);
        }
        if let PairEnding::Matches { kind, .. } = self.ending {
            text += &format!(", join={kind:?}");
        }
        text + &self.remark.map(|reason| format!(", because {reason}")).unwrap_or_default()
    }
}
