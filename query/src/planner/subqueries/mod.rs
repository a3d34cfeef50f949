//! Turns every subquery into joins, whatever it refers to and wherever it stands.
//!
//! The method is Neumann and Kemper's, from "Unnesting Arbitrary Queries" (2015). A correlated
//! subquery is rewritten to answer for all distinct values of the outer columns at once, and is then
//! joined back on them. Where it only equates those columns with its own, it needs no list of them,
//! and becomes a plain join. Inner subqueries go first, so each step meets a plan with none.
//!
//! Only a scalar subquery that depends on nothing stays, for DataFusion to compute once.

mod clauses;
mod domain;
mod flatten;
mod limits;
mod numbered;
mod products;
mod push_down;
mod quantified;
pub(crate) mod rows;
mod scalar;
pub(crate) mod sole;

use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, Subquery, TableScan};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;

pub(super) use self::domain::is_row_number;
use super::spool::{With, spool_of};
use crate::exprs::build::holds;
use crate::exprs::{any_node, any_part};

/// DataFusion's rules for the same job, which know few shapes and answer some of those wrongly.
pub(crate) const REPLACED_RULES: [&str; 3] =
    ["rewrite_set_comparison", "decorrelate_predicate_subquery", "decorrelate_lateral_join"];

const DEEPEST_KEPT: usize = 6;

#[derive(Debug)]
pub(crate) struct UnnestSubqueries;

impl AnalyzerRule for UnnestSubqueries {
    fn name(&self) -> &str {
        "unnest_subqueries"
    }

    fn analyze(&self, plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
        if !any_node(&plan, |node| matches!(node, LogicalPlan::Subquery(_))) {
            return Ok(plan);
        }
        Unnester { options, names: 0 }.all(plan)
    }
}

/// Subqueries go first, as they hold the types that the outer columns had before coercion.
pub(crate) fn with_final_types(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    TypeCoercion::new().analyze(UnnestSubqueries.analyze(plan, options)?, options)
}

struct Unnester<'a> {
    options: &'a ConfigOptions,
    /// How many names have been made up.
    names: usize,
}

impl Unnester<'_> {
    fn all(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut unnest = |node: LogicalPlan| match With::of(&node) {
            // What read it from a subquery is now a join, so it can sink below a sort.
            Some(With { name, definition, body }) => With::around(name, definition, body.clone()),
            None => self.node(node),
        };
        plan.transform_up_with_subqueries(|node| unnest(node).map(Transformed::yes)).data()
    }

    fn fresh(&mut self, role: &str) -> Column {
        self.names += 1;
        Column::from_name(format!("__{role}{}", self.names))
    }
}

pub(crate) fn subquery_of(expr: &Expr) -> Option<&Subquery> {
    match expr {
        Expr::ScalarSubquery(subquery) => Some(subquery),
        Expr::Exists(exists) => Some(&exists.subquery),
        Expr::InSubquery(membership) => Some(&membership.subquery),
        Expr::SetComparison(comparison) => Some(&comparison.subquery),
        _ => None,
    }
}

pub(crate) fn has_subquery(expr: &Expr) -> bool {
    any_part(expr, |part| subquery_of(part).is_some())
}

/// The columns of enclosing queries that `plan` refers to, at any depth.
pub(crate) fn outer_columns(plan: &LogicalPlan) -> Vec<Column> {
    let mut columns = Vec::new();
    let mut add = |column: &Column| {
        if !columns.contains(column) {
            columns.push(column.clone());
        }
    };
    let mut pending = vec![plan];
    while let Some(node) = pending.pop() {
        let mut inputs = node.inputs();
        let mut nested = Vec::new();
        if let LogicalPlan::Join(join) = node
            && clauses::is_lateral(&join.right)
        {
            let columns = outer_columns(&join.right).into_iter();
            columns.filter(|column| !holds(join.left.schema(), column)).for_each(|it| add(&it));
            inputs.pop();
        }
        let _ = node.apply_expressions(|expr| {
            expr.apply(|part| {
                if let Expr::OuterReferenceColumn(_, column) = part {
                    add(column);
                }
                nested.extend(subquery_of(part).map(|it| outer_columns(&it.subquery)));
                Ok(TreeNodeRecursion::Continue)
            })
        });
        let is_own =
            |column: &Column| node.inputs().iter().any(|input| holds(input.schema(), column));
        nested.iter().flatten().filter(|column| !is_own(column)).for_each(&mut add);
        pending.extend(inputs);
    }
    columns
}

/// The name of the spool or the recursive CTE that `scan` reads, whose rows an enclosing node makes.
fn bound_table(scan: &TableScan) -> Option<&str> {
    let is_work_table = || source_as_provider(&scan.source).is_ok_and(|it| it.is::<CteWorkTable>());
    spool_of(scan).or_else(|| is_work_table().then(|| scan.table_name.table()))
}

/// Whether `plan` can be computed before the rest of the query, and once.
fn is_closed(plan: &LogicalPlan) -> bool {
    let makes = |name: &str| {
        any_node(plan, |node| match node {
            LogicalPlan::RecursiveQuery(query) => query.name == name,
            other => With::of(other).is_some_and(|with| with.name == name),
        })
    };
    let reads_from_outside = any_node(
        plan,
        |node| matches!(node, LogicalPlan::TableScan(scan) if bound_table(scan).is_some_and(|name| !makes(name))),
    );
    !reads_from_outside && outer_columns(plan).is_empty()
}

/// Whether DataFusion may keep `plan` as a subquery. Its checks take twice as long for each level of those.
fn can_stay(plan: &LogicalPlan) -> bool {
    is_closed(plan) && nesting(plan) < DEEPEST_KEPT
}

/// How many levels of subqueries `plan` has.
fn nesting(plan: &LogicalPlan) -> usize {
    let mut deepest = plan.inputs().into_iter().map(nesting).fold(0, usize::max);
    let _ = plan.apply_subqueries(|subquery| {
        deepest = deepest.max(1 + nesting(subquery));
        Ok(TreeNodeRecursion::Continue)
    });
    deepest
}
