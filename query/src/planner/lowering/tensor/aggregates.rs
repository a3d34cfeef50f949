//! A GROUP BY of vectors becomes a sparse product: each group is a row, and each term an entry.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

use super::formula::is_tensor;
use super::maps::{Formulas, Wanted, finish};
use super::node::{Delivery, Tensor};
use super::pull_up::through_formulas;
use super::push_down::{column_named, with_column};
use super::reduction::Reduction;
use super::{Lowered, Lowering, Wish, Wishes};
use crate::functions::aggregates::ReduceTensors;
use crate::planner::lowering::inspect::{is_call_to, is_exact_key, varies_between_calls};
use crate::planner::lowering::positions::with_inputs;
use crate::planner::lowering::random_sums::has_cells;
use crate::planner::lowering::remark::Remark;
use crate::planner::subqueries::sole::hands_on;

impl Lowering {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, wishes: &Wishes) -> Result<Lowered> {
        let plan = LogicalPlan::Aggregate(aggregate.clone());
        let exprs =
            Vec::from_iter(plan.expressions().into_iter().map(|it| it.unalias_nested().data));
        let (keys, columns) = (aggregate.group_expr.len(), aggregate.input.schema());
        let has_vectors = exprs[keys..]
            .iter()
            .any(|it| Reduction::of(it, columns).is_some_and(|it| it.reduce.is_some()));
        if exprs.iter().any(|it| hands_on(it).is_some() && is_tensor(it, columns)) {
            return self.subquery_value(&plan, &exprs, wishes);
        }
        let mut reason = obstacle(&exprs[..keys], &exprs[keys..], columns).filter(|_| has_vectors);
        if has_vectors && has_cells(&aggregate.input) {
            reason =
                Some("the cells of a random matrix are not stored, so they are added as they come");
        }
        if has_vectors && reason.is_none() {
            match self.group(aggregate, exprs)? {
                Ok(grouped) => return self.materialise(grouped, &plan, wishes),
                Err(cause) => reason = Some(cause),
            }
        }
        let plan = self.step(&plan, Wishes::default())?.plan;
        Ok(match reason.filter(|_| self.is_explained) {
            Some(reason) => Remark::not_lowered(plan, reason),
            None => plan,
        }
        .into())
    }

    /// The aggregate that picks the vector of a scalar subquery can as well pick its reference.
    fn subquery_value(
        &mut self,
        plan: &LogicalPlan,
        exprs: &[Expr],
        wishes: &Wishes,
    ) -> Result<Lowered> {
        let (mut below, mut passed) = (Wishes::default(), Vec::new());
        for (expr, name) in exprs.iter().zip(plan.schema().columns()) {
            let wish = wishes.0.get(&name).filter(|_| hands_on(expr).is_some());
            let column = below.pass(expr, wish.copied().unwrap_or(Wish::Values));
            passed.extend(column.map(|column| (name, column.clone())));
        }
        let input = self.lower(plan.inputs()[0], &below)?;
        Ok(Lowered {
            sources: input.sources_of(passed),
            plan: with_inputs(plan, vec![input.plan])?,
        })
    }

    /// The node that defers the aggregates of vectors among `exprs`, or why there is none.
    fn group(
        &mut self,
        aggregate: &Aggregate,
        mut exprs: Vec<Expr>,
    ) -> Result<Result<Lowered, &'static str>> {
        let rows = through_formulas(self, &aggregate.input, exprs.iter_mut().collect())?;
        let (mut input, mut pushed) = (rows.clone(), Vec::<(Expr, String)>::new());
        for vectors in
            exprs.iter().filter_map(|it| Some(Reduction::of(it, rows.schema())?.terms.vectors))
        {
            if pushed.iter().all(|(known, _)| known != vectors) {
                let name = self.new_column().name;
                let Some(wider) = with_column(&input, vectors, &name)? else {
                    return Ok(Err(
                        "the vectors can only be computed after a join, so a program does that and DataFusion adds them",
                    ));
                };
                input = wider;
                pushed.push((vectors.clone(), name));
            }
        }
        let (mut formulas, mut wishes) = (Formulas::over(&input), Wishes::default());
        for expr in &mut exprs {
            let own = Reduction::of(expr, rows.schema()).map(|it| it.terms.vectors.clone());
            let Some((vectors, name)) =
                pushed.iter().find(|(vectors, _)| Some(vectors) == own.as_ref())
            else {
                *expr = formulas.extract(self, expr.clone())?;
                wishes.read(expr);
                continue;
            };
            let (column, has_filter) = (
                column_named(&input, name)?,
                matches!(expr, Expr::AggregateFunction(it) if it.params.filter.is_some()),
            );
            wishes.add(&column, Wish::Stored);
            let Expr::AggregateFunction(call) = expr else { continue };
            call.params.filter.iter().for_each(|filter| wishes.read(filter));
            let operand = |operand: Expr| {
                let operand = match operand {
                    _ if operand == *vectors => Expr::Column(column.clone()),
                    _ if is_tensor(&operand, rows.schema()) => return Ok(Transformed::no(operand)),
                    _ if has_filter => {
                        wishes.read(&operand);
                        operand
                    }
                    _ => formulas.extract(self, operand).inspect(|scalar| wishes.read(scalar))?,
                };
                Ok(Transformed::new(operand, true, TreeNodeRecursion::Jump))
            };
            let argument = std::mem::take(&mut call.params.args[0]);
            call.params.args[0] = argument.transform_down(operand).data()?;
        }
        let lowered = self.with_formulas(formulas, wishes)?;
        if lowered.sources.is_empty() {
            return Ok(Err(
                "the vectors are neither stored nor joined, so they are added as they come",
            ));
        }
        let mut node =
            Tensor { keys: Some(aggregate.group_expr.len()), ..self.bare_node(lowered, &input)? };
        let delivery =
            |expr: &Expr| match Reduction::of(expr, &node.columns).and_then(|it| it.reduce) {
                Some(_) => Delivery::Deferred,
                None => Delivery::Values,
            };
        node.outputs = exprs.iter().map(|expr| (expr.clone(), delivery(expr))).collect();
        finish(node, aggregate.schema.columns()).map(Ok)
    }

    /// Computes those of the deferred aggregates that are wished for as values.
    fn materialise(
        &mut self,
        grouped: Lowered,
        original: &LogicalPlan,
        wishes: &Wishes,
    ) -> Result<Lowered> {
        let wished = wishes.in_order(original);
        let is_deferred =
            |(name, wish): &(_, Wish)| *wish != Wish::Values && grouped.sources.contains_key(name);
        let needs_values = wished
            .iter()
            .any(|(name, wish)| *wish == Wish::Values && grouped.sources.contains_key(name));
        if !needs_values && wished.iter().any(is_deferred) {
            return Ok(grouped);
        }
        let outputs =
            Vec::from_iter(wished.into_iter().map(|(name, wish)| Wanted::column(name, wish)));
        let lowered = self.node(grouped, original, outputs.clone())?;
        self.with_fallback(lowered, original, outputs)
    }
}

fn obstacle(keys: &[Expr], aggregates: &[Expr], columns: &DFSchema) -> Option<&'static str> {
    let ignores_row_order = |aggregate: &Expr| {
        let known = [
            is_call_to::<Count>,
            is_call_to::<Sum>,
            is_call_to::<Avg>,
            is_call_to::<Min>,
            is_call_to::<Max>,
            is_call_to::<ReduceTensors>,
        ];
        known.iter().any(|is_call| is_call(aggregate))
            && matches!(aggregate, Expr::AggregateFunction(call) if call.params.order_by.is_empty())
    };
    if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        Some("the GROUP BY has grouping sets")
    } else if !keys.iter().all(|key| is_exact_key(key, columns)) {
        Some("a GROUP BY key is a float or a nested value")
    } else if !aggregates.iter().all(ignores_row_order) {
        Some(
            "an aggregate is none of sum, avg, min, max, count, vec_min and vec_max, or has an ORDER BY",
        )
    } else if keys.iter().chain(aggregates).any(varies_between_calls) {
        Some("an expression is volatile")
    } else {
        None
    }
}
