//! How wishes go down through each kind of node, and references come back up.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, JoinType, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{
    Expr, Filter, Join, LogicalPlan, Projection, SubqueryAlias, TableScan,
};

use super::formula::tensor_type;
use super::maps::{Formulas, has_formula};
use super::{Lowered, Lowering, Wish, Wishes};
use crate::exprs::build::{Build, named};
use crate::operators::tensor::Source;
use crate::planner::lowering::positions::{scan_by_position, with_inputs};
use crate::types::tensor::Shape;

impl Lowering {
    pub(super) fn scan(&mut self, scan: &TableScan, wishes: &Wishes) -> Result<Lowered> {
        let wanted = wishes
            .0
            .iter()
            .filter(|(_, wish)| **wish != Wish::Values)
            .map(|(column, _)| column.clone());
        let wanted = Vec::from_iter(wanted);
        if wanted.is_empty() {
            return Ok(LogicalPlan::TableScan(scan.clone()).into());
        }
        scan_by_position(scan, &wanted).map(Lowered::from)
    }

    pub(super) fn alias(&mut self, alias: &SubqueryAlias, wishes: &Wishes) -> Result<Lowered> {
        let names = alias.input.schema().columns().into_iter().zip(alias.schema.columns());
        let below = names.filter_map(|(below, name)| Some((below, *wishes.0.get(&name)?)));
        let Lowered { plan, sources } = self.lower(&alias.input, &Wishes(below.collect()))?;
        let renamed = |(below, source): (Column, Source)| {
            (Column::new(Some(alias.alias.clone()), below.name), source)
        };
        let plan = LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(
            Arc::new(plan),
            alias.alias.clone(),
        )?);
        Ok(Lowered { plan, sources: sources.into_iter().map(renamed).collect() })
    }

    pub(super) fn projection(
        &mut self,
        projection: &Projection,
        wishes: &Wishes,
    ) -> Result<Lowered> {
        let mut formulas = Formulas::over(&projection.input);
        let (mut below, mut outputs, mut passed) = (Wishes::default(), Vec::new(), Vec::new());
        for (expr, name) in projection.expr.iter().zip(projection.schema.columns()) {
            let Some(&wish) = wishes.0.get(&name) else { continue };
            let expr = formulas.extract(self, expr.clone().unalias_nested().data)?;
            passed.extend(below.pass(&expr, wish).map(|column| (name.clone(), column.clone())));
            outputs.push(named(expr, &name));
        }
        let input = self.with_formulas(formulas, below)?;
        Ok(Lowered { sources: input.sources_of(passed), plan: input.plan.project(outputs)? })
    }

    /// A condition with a formula gets a filter of its own, so that it sees only the rows that passed those before it.
    pub(super) fn filter(&mut self, filter: &Filter, wishes: &Wishes) -> Result<Lowered> {
        let conditions = split_conjunction(&filter.predicate);
        let last =
            conditions.iter().rposition(|it| has_formula(it, filter.input.schema())).unwrap_or(0);
        let over = |conditions: &[&Expr], input: Arc<LogicalPlan>| match conjunction(
            conditions.iter().copied().cloned(),
        ) {
            Some(condition) => {
                Filter::try_new(condition, input).map(LogicalPlan::Filter).map(Arc::new)
            }
            None => Ok(input),
        };
        let stacked = over(&conditions[last..], over(&conditions[..last], filter.input.clone())?)?;
        self.step(&stacked, wishes.clone())
    }

    /// For a node of one input, whose columns it passes on as `wishes` say.
    pub(super) fn step(&mut self, plan: &LogicalPlan, mut wishes: Wishes) -> Result<Lowered> {
        let (mut formulas, names) = (Formulas::over(plan.inputs()[0]), NamePreserver::new(plan));
        let plan = plan.clone().map_expressions(|expr| {
            let name = names.save(&expr);
            let expr = formulas.extract(self, expr)?;
            wishes.read(&expr);
            Ok(Transformed::yes(if matches!(expr, Expr::GroupingSet(_)) {
                expr
            } else {
                name.restore(expr)
            }))
        })?;
        let input = self.with_formulas(formulas, wishes)?;
        Ok(Lowered { plan: with_inputs(&plan.data, vec![input.plan])?, ..input })
    }

    pub(super) fn join(&mut self, join: &Join, wishes: &Wishes) -> Result<Lowered> {
        let conditions = join.filter.iter().flat_map(split_conjunction).cloned();
        let is_inner = join.join_type == JoinType::Inner;
        let (late, early): (Vec<_>, Vec<_>) =
            conditions.partition(|it| is_inner && has_formula(it, &join.schema));
        if let Some(condition) = conjunction(late) {
            let join = LogicalPlan::Join(Join { filter: conjunction(early), ..join.clone() });
            return self.filter(&Filter::try_new(condition, Arc::new(join))?, wishes);
        }

        let is_matrix = |column: &Column| {
            tensor_type(&Expr::Column(column.clone()), &join.schema)
                .is_some_and(|it| matches!(it.shape, Shape::Matrix(..)))
        };
        let has_model = |side: &LogicalPlan| {
            wishes.within(side).0.iter().any(|(it, wish)| *wish != Wish::Values && is_matrix(it))
        };
        let mut read = Wishes::default();
        join.on
            .iter()
            .flat_map(|(a, b)| [a, b])
            .chain(&join.filter)
            .for_each(|expr| read.read(expr));
        let mut lower = |side: &LogicalPlan, other: &LogicalPlan| {
            // Rows that are joined to the weights of a model are not repeated, and need not be held.
            let repeats = matches!(
                join.join_type,
                JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
            ) && !(join.on.is_empty() && has_model(other) && !has_model(side));
            let mut own = read.within(side);
            for (column, wish) in wishes.within(side).0 {
                own.add(
                    &column,
                    if repeats && wish == Wish::Stored { Wish::References } else { wish },
                );
            }
            self.lower(side, &own)
        };
        let (left, right) = (lower(&join.left, &join.right)?, lower(&join.right, &join.left)?);
        let plan = with_inputs(&LogicalPlan::Join(join.clone()), vec![left.plan, right.plan])?;
        Ok(Lowered { plan, sources: left.sources.into_iter().chain(right.sources).collect() })
    }
}
