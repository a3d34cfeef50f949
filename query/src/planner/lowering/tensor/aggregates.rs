//! A GROUP BY of vectors becomes a sparse product: each group is a row, and each term an entry.

use compute_bridge::SMALL_SIDE;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlan};

use super::formula::{is_tensor, tensor_type};
use super::maps::{Formulas, Wanted, finish};
use super::node::{Delivery, Tensor};
use super::pull_up::through_formulas;
use super::push_down::{column_named, with_column};
use super::reduction::{Reduction, Summarising, vectors_of};
use super::{Lowered, Lowering, Wish, Wishes};
use crate::exprs::build::Build;
use crate::functions::aggregates::ReduceTensors;
use crate::planner::lowering::flat::below_steps;
use crate::planner::lowering::inspect::{is_call_to, is_exact_key, varies_between_calls};
use crate::planner::lowering::positions::with_inputs;
use crate::planner::lowering::random_sums::has_cells;
use crate::planner::lowering::remark::Remark;
use crate::planner::subqueries::sole::hands_on;
use crate::types::tensor::Shape;

impl Lowering {
    pub(super) fn aggregate(&mut self, aggregate: &Aggregate, wishes: &Wishes) -> Result<Lowered> {
        let plan = LogicalPlan::Aggregate(aggregate.clone());
        let exprs =
            Vec::from_iter(plan.expressions().into_iter().map(|it| it.unalias_nested().data));
        let (keys, columns) = (aggregate.group_expr.len(), aggregate.input.schema());
        let has_vectors = exprs[keys..].iter().any(|it| {
            Reduction::of(it, columns).is_some_and(|it| it.reduce.is_some())
                || Summarising::of(it, columns).is_some()
        });
        if exprs.iter().any(|it| hands_on(it).is_some() && is_tensor(it, columns)) {
            return self.subquery_value(&plan, &exprs, wishes);
        }
        let mut reason = obstacle(&exprs[..keys], &exprs[keys..], columns).filter(|_| has_vectors);
        if has_vectors && has_cells(&aggregate.input) {
            reason =
                Some("the cells of a random matrix are not stored, so they are added as they come");
        }
        if has_vectors && reason.is_none() {
            match self.group(&aggregate.input, exprs, vec![Wish::Values; keys])? {
                Ok(node) => {
                    return self.materialise(finish(node, plan.schema().columns())?, &plan, wishes);
                }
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

    /// The node for the aggregates of vectors among `exprs`, or why there is none. The first of
    /// those are its keys, each with a wish.
    pub(super) fn group(
        &mut self,
        input: &LogicalPlan,
        mut exprs: Vec<Expr>,
        keys: Vec<Wish>,
    ) -> Result<Result<Tensor, &'static str>> {
        const UNSTORED: &str =
            "the vectors are neither stored nor joined, so they are added as they come";
        let attempt = (input.clone(), exprs[keys.len()..].to_vec());
        if self.unstored.contains(&attempt) {
            return Ok(Err(UNSTORED));
        }
        let rows = through_formulas(self, input, exprs.iter_mut().collect())?;
        let (mut input, mut pushed) = (rows.clone(), Vec::<(Expr, String)>::new());
        for expr in &exprs {
            for vectors in vectors_of(expr, rows.schema()) {
                if pushed.iter().any(|(known, _)| known == vectors) {
                    continue;
                }
                let name = self.new_column().name;
                input = match with_column(&input, vectors, &name)? {
                    Some(wider) => wider,
                    // A vector for each row is less than the matrix that DataFusion would make.
                    None if Summarising::of(expr, rows.schema()).is_some() => {
                        input.extend([vectors.clone().alias(&name)])?
                    }
                    None => {
                        return Ok(Err(
                            "the vectors can only be computed after a join, so a program does that and DataFusion adds them",
                        ));
                    }
                };
                pushed.push((vectors.clone(), name));
            }
        }
        let (mut formulas, mut wishes) = (Formulas::over(&input), Wishes::default());
        let is_scanned = matches!(below_steps(&rows), LogicalPlan::TableScan(_));
        for (at, expr) in exprs.iter_mut().enumerate() {
            let own = Vec::from_iter(vectors_of(expr, rows.schema()).into_iter().cloned());
            let Expr::AggregateFunction(call) = expr else {
                let is_stored = is_scanned && expr.try_as_col().is_some();
                *expr = formulas.extract(self, expr.clone())?;
                wishes
                    .pass(expr, if is_stored { keys[at].min(Wish::Stored) } else { Wish::Values });
                continue;
            };
            if own.is_empty() {
                *expr = formulas.extract(self, expr.clone())?;
                wishes.read(expr);
                continue;
            }
            let has_filter = call.params.filter.is_some();
            call.params.filter.iter().for_each(|filter| wishes.read(filter));
            let mut operand = |operand: Expr| {
                let operand = match pushed.iter().find(|it| it.0 == operand && own.contains(&it.0))
                {
                    Some((_, name)) => {
                        let column = column_named(&input, name)?;
                        wishes.add(&column, Wish::Stored);
                        Expr::Column(column)
                    }
                    _ if is_tensor(&operand, rows.schema()) => return Ok(Transformed::no(operand)),
                    _ if has_filter => {
                        wishes.read(&operand);
                        operand
                    }
                    _ => formulas.extract(self, operand).inspect(|scalar| wishes.read(scalar))?,
                };
                Ok(Transformed::new(operand, true, TreeNodeRecursion::Jump))
            };
            for argument in &mut call.params.args {
                *argument = std::mem::take(argument).transform_down(&mut operand).data()?;
            }
        }
        let lowered = self.with_formulas(formulas, wishes)?;
        if lowered.sources.is_empty() {
            self.unstored.insert(attempt);
            return Ok(Err(UNSTORED));
        }
        let mut node = Tensor { keys: Some(keys.len()), ..self.bare_node(lowered, &input)? };
        let delivery =
            |expr: &Expr| match Reduction::of(expr, &node.columns).and_then(|it| it.reduce) {
                Some(_) => Delivery::Deferred,
                None if Summarising::of(expr, &node.columns).is_some_and(|it| it.is_deferred()) => {
                    Delivery::Deferred
                }
                None if node.source_of(expr).is_some() => Delivery::References,
                None => Delivery::Values,
            };
        node.outputs = exprs.iter().map(|expr| (expr.clone(), delivery(expr))).collect();
        Ok(Ok(node))
    }

    /// Computes those of the deferred aggregates that are wished for as values.
    pub(super) fn materialise(
        &mut self,
        grouped: Lowered,
        original: &LogicalPlan,
        wishes: &Wishes,
    ) -> Result<Lowered> {
        let mut wished = wishes.in_order(original);
        // No program does much with a large matrix for each row.
        let is_large = |(name, _): &(Column, _)| {
            let shape = tensor_type(&name.clone().into(), original.schema()).map(|it| it.shape);
            matches!(shape, Some(Shape::Matrix(rows, columns)) if rows.max(columns) > Some(SMALL_SIDE))
        };
        // Only a node that ends all references has a fallback, and a summary may fail.
        if Tensor::at(&grouped.plan).is_some_and(Tensor::checks_summaries)
            || wished.iter().any(is_large)
        {
            wished.iter_mut().for_each(|(_, wish)| *wish = Wish::Values);
        }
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
        (known.iter().any(|is_call| is_call(aggregate))
            || Summarising::of(aggregate, columns).is_some())
            && matches!(aggregate, Expr::AggregateFunction(call) if call.params.order_by.is_empty())
    };
    if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        Some("the GROUP BY has grouping sets")
    } else if !keys.iter().all(|key| is_exact_key(key, columns)) {
        Some("a GROUP BY key is a float or a nested value")
    } else if !aggregates.iter().all(ignores_row_order) {
        Some(
            "an aggregate is none of sum, avg, min, max, count, vec_min, vec_max, covar_matrix, lstsq and ridge, or has an ORDER BY",
        )
    } else if keys.iter().chain(aggregates).any(varies_between_calls) {
        Some("an expression is volatile")
    } else {
        None
    }
}
