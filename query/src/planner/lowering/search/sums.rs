//! Sums, means and counts over all pairs, grouped by one side or not at all.

use std::sync::Arc;

use compute_bridge::{FloatType, PairFormula};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchemaRef, Result, ScalarValue};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, LogicalPlan, Operator, expr_vec_fmt, lit,
};
use datafusion::physical_plan::ExecutionPlan;

use super::assemble::pair_columns;
use super::conditions::{as_key, is_of, reads_distance};
use super::pair_formula::{Translation, position_in};
use super::pairing::Pairing;
use super::pattern::with_distance;
use super::sides::likely_rows;
use crate::compat::values::canonical;
use crate::exprs::build::Build;
use crate::operators::pair_sums::{PairSumsSpec, PairTotal, SummedSide};
use crate::operators::{Fallback, OperatorExec};
use crate::planner::compiler::Compiler;
use crate::planner::lowering::inspect::{is_call_to, varies_between_calls};
use crate::planner::lowering::node::{Slots, logical_node};
use crate::types::tensor::{Shape, TensorType};

/// The kernel transposes the items, which fewer queries would not repay.
const FEWEST_QUERIES: usize = 4;

/// The logical form of a [`PairSumsSpec`].
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::planner::lowering) struct PairSums {
    inputs: [LogicalPlan; 2],
    sides: [SummedSide<Expr>; 2],
    float: FloatType,
    formula: PairFormula,
    keys: Vec<Expr>,
    totals: Vec<PairTotal>,
    schema: DFSchemaRef,
    /// What gives the same rows from any pairs.
    pub plain: LogicalPlan,
}

logical_node!(PairSums);

/// `exprs` are the keys and the calls of `aggregate`, over the pair columns.
pub(super) fn recognise(
    pairs: &Pairing,
    aggregate: &Aggregate,
    exprs: &[Expr],
) -> Option<PairSums> {
    let (keys, calls) = exprs.split_at(aggregate.group_expr.len());
    let conditions = pairs.conditions.iter().map(|it| with_distance(pairs, it.clone()).ok());
    let conditions: Vec<_> = conditions.collect::<Option<_>>()?;
    let is_plain = !pairs.is_single && pairs.lookups.is_empty() && pairs.spools.is_empty();
    if !is_plain
        || conditions.iter().any(|it| spares_pairs(it, pairs))
        || conditions.iter().chain(&pairs.vectors).any(varies_between_calls)
    {
        return None;
    }
    let has_keys = |&side: &usize| {
        keys.iter().all(|it| !it.any_column_refs() || is_of(it, &pairs.sides[side]))
    };
    let rows = |&side: &usize| likely_rows(&pairs.sides[side]);
    let queries = [0, 1]
        .into_iter()
        .filter(has_keys)
        .min_by_key(rows)
        .filter(|it| rows(it) >= FEWEST_QUERIES)?;
    let vector_type = |side: usize| {
        let data_type = pairs.vectors[side].get_type(pairs.sides[side].schema()).ok()?;
        TensorType::of(&data_type).filter(|it| matches!(it.shape, Shape::Vector(_)))
    };
    let types = [vector_type(0)?, vector_type(1)?];
    (!pairs.is_implied || types[0].dtype == types[1].dtype).then_some(())?;

    let columns = pair_columns(pairs, [0, 1].map(|side| pairs.sides[side].columns())).ok()?;
    let (mut translation, mut sums) = (Translation::new(pairs, &columns, queries), Vec::new());
    let mut sum_of =
        |translation: &mut Translation<'_>, filter: Option<&Expr>, value: Option<&Expr>| {
            let condition = conjunction(conditions.iter().chain(filter).cloned());
            let step = match (condition, value) {
                (Some(condition), Some(value)) => {
                    let holds = translation.value(&condition)?;
                    translation.gated(Some(holds), value)
                }
                (condition, value) => {
                    translation.value(condition.as_ref().or(value).unwrap_or(&lit(1.0)))
                }
            };
            Some(position_in(&mut sums, step?))
        };
    sum_of(&mut translation, None, None)?;
    let mut totals = Vec::new();
    for expr in calls {
        let Expr::AggregateFunction(call) = expr else { return None };
        let ([value], false) = (&call.params.args[..], call.params.distinct) else { return None };
        let filter = call.params.filter.as_deref();
        let count = sum_of(&mut translation, filter, None)?;
        if is_call_to::<Count>(expr) {
            // What has a step is never NULL, but it may fail.
            let condition = conjunction(conditions.iter().chain(filter).cloned());
            let holds = condition.map_or(Some(None), |it| translation.value(&it).map(Some))?;
            if value.as_literal().is_none_or(ScalarValue::is_null) {
                translation.gated(holds, value)?;
            }
            totals.push(PairTotal::Count(count));
            continue;
        }
        (expr.get_type(&columns).ok()? == DataType::Float64 || translation.is_tally(value))
            .then_some(())?;
        let sum = sum_of(&mut translation, filter, Some(value))?;
        totals.push(match is_call_to::<Avg>(expr) {
            true => PairTotal::Mean(count, sum),
            false => is_call_to::<Sum>(expr).then_some(PairTotal::Sum(count, sum))?,
        });
    }

    let Translation { terms: [of_items, of_queries], steps, checks, .. } = translation;
    checks.into_iter().for_each(|check| _ = position_in(&mut sums, check));
    let side = |side: usize, terms| SummedSide { vector: pairs.vectors[side].clone(), terms };
    let key = |key: &Expr| Some(canonical(key.clone(), pairs.sides[queries].schema()).ok()?.data);
    Some(PairSums {
        inputs: [1 - queries, queries].map(|side| pairs.sides[side].clone()),
        sides: [side(1 - queries, of_items), side(queries, of_queries)],
        float: TensorType::widest(types),
        formula: PairFormula {
            metric: pairs.function.metric,
            rounds_differences: pairs.is_implied,
            steps,
            sums,
        },
        keys: keys.iter().map(key).collect::<Option<_>>()?,
        totals,
        schema: aggregate.schema.clone(),
        plain: LogicalPlan::Aggregate(aggregate.clone()),
    })
}

/// Whether `condition` is a key or a fixed threshold. A search passes most pairs over for either.
fn spares_pairs(condition: &Expr, pairs: &Pairing) -> bool {
    let is_key = |test| as_key(condition, test, pairs.sides.each_ref()).is_some();
    let is_threshold = matches!(condition, Expr::BinaryExpr(it)
        if reads_distance(condition) && !(it.left.any_column_refs() && it.right.any_column_refs()));
    is_key(Operator::Eq) || is_key(Operator::IsNotDistinctFrom) || is_threshold
}

impl PairSums {
    pub(super) fn with_fallback(self, plain: LogicalPlan) -> Self {
        Self { plain, ..self }
    }

    fn children(&self) -> Vec<&LogicalPlan> {
        self.inputs.iter().collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        let sides =
            self.sides.iter_mut().flat_map(|it| it.terms.iter_mut().chain([&mut it.vector]));
        (self.inputs.iter_mut().collect(), sides.chain(&mut self.keys).collect())
    }

    fn description(&self) -> String {
        let totals =
            Vec::from_iter(self.schema.fields()[self.keys.len()..].iter().map(|it| it.name()));
        let (keys, totals) = (expr_vec_fmt!(self.keys), expr_vec_fmt!(totals));
        format!("kernel=pair_sums, group_by=[{keys}], totals=[{totals}]")
    }

    pub fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
        fallback: Fallback,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let side = |at: usize| -> Result<_> {
            let (SummedSide { vector, terms }, columns) =
                (&self.sides[at], self.inputs[at].schema());
            Ok(SummedSide {
                vector: compiler.bind(vector, columns)?,
                terms: compiler.bind_all(terms, columns)?,
            })
        };
        let spec = PairSumsSpec {
            sides: [side(0)?, side(1)?],
            float: self.float,
            formula: self.formula.clone(),
            keys: compiler.bind_all(&self.keys, self.inputs[1].schema())?,
            totals: self.totals.clone(),
            fallback,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
