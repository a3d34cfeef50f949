//! Finds the work on vectors in a plan, and moves it into tensor programs.
//!
//! The pass goes from the top down, with a wish for each column. A program wishes for its vectors as
//! references, so that the joins and filters below it work on keys alone. A scan grants that with
//! positions. A projection or a GROUP BY that computes the vectors grants it by deferring to that program.

mod aggregates;
mod compile;
mod fallback;
mod formula;
mod maps;
mod node;
mod operation;
mod pull_up;
mod push_down;
mod reduction;
mod relations;
mod windows;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

use self::formula::{is_formula, is_tensor};
pub(super) use self::node::Tensor;
use crate::exprs::{any_expression, visible_columns};
use crate::functions::aggregates::{ReduceTensors, Statistic};
use crate::operators::tensor::Source;
use crate::planner::lowering::inspect::is_call_to;
use crate::planner::lowering::positions::{ByPosition, StoredColumn};
use crate::planner::subqueries::sole::hands_on;

/// How a node would have a column of its input. The least wish of several wins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Values,
    /// References, if no vector need be held for that.
    Stored,
    /// References in any case, as a join would copy the vectors.
    References,
}

/// A column that has none is not read.
#[derive(Debug, Clone, Default)]
struct Wishes(HashMap<Column, Wish>);

impl Wishes {
    fn all_values(plan: &LogicalPlan) -> Self {
        Self(plan.schema().columns().into_iter().map(|column| (column, Wish::Values)).collect())
    }

    fn add(&mut self, column: &Column, wish: Wish) {
        self.0.entry(column.clone()).and_modify(|known| *known = wish.min(*known)).or_insert(wish);
    }

    /// For what DataFusion evaluates.
    fn read(&mut self, expr: &Expr) {
        expr.column_refs().into_iter().for_each(|column| self.add(column, Wish::Values));
    }

    /// For an output that is `expr`. It gives the column whose references, if any, that output then has.
    fn pass<'e>(&mut self, expr: &'e Expr, wish: Wish) -> Option<&'e Column> {
        let Some((column, others)) = expr.try_as_col().zip(Some(&[][..])).or(hands_on(expr)) else {
            self.read(expr);
            return None;
        };
        others.iter().for_each(|other| self.read(other));
        self.add(column, wish);
        Some(column)
    }

    /// Those for the columns of `plan`, under the names that its schema gives them.
    fn within(&self, plan: &LogicalPlan) -> Self {
        let mut own = Self::default();
        for (column, &wish) in &self.0 {
            if let Ok(field) = plan.schema().qualified_field_from_column(column) {
                own.add(&field.into(), wish);
            }
        }
        own
    }

    /// In the order of the columns of `plan`.
    fn in_order(&self, plan: &LogicalPlan) -> Vec<(Column, Wish)> {
        let wished = |column: Column| self.0.get(&column).map(|&wish| (column, wish));
        plan.schema().columns().into_iter().filter_map(wished).collect()
    }
}

/// A plan, and for each of its columns that holds references, what they refer to.
struct Lowered {
    plan: LogicalPlan,
    sources: HashMap<Column, Source>,
}

impl From<LogicalPlan> for Lowered {
    fn from(plan: LogicalPlan) -> Self {
        Self { plan, sources: HashMap::new() }
    }
}

impl From<ByPosition> for Lowered {
    fn from((plan, stored): ByPosition) -> Self {
        let source = |(name, StoredColumn { table, column })| {
            (name, Source::Stored { table: table.parts().to_vec(), column })
        };
        Self { plan, sources: stored.into_iter().map(source).collect() }
    }
}

impl Lowered {
    /// What those columns of a node above it refer to that hand on one of its own.
    fn sources_of(&self, passed: Vec<(Column, Column)>) -> HashMap<Column, Source> {
        let source = |(name, own)| Some((name, self.sources.get(&own)?.clone()));
        passed.into_iter().filter_map(source).collect()
    }
}

struct Lowering {
    /// The last number that was given to a node or to a column of its own.
    last_id: usize,
    is_explained: bool,
    /// The inputs and aggregates that were lowered in vain. Trying again would double the work at each level of nesting.
    unstored: HashSet<(LogicalPlan, Vec<Expr>)>,
}

pub(super) fn lower(plan: LogicalPlan, is_explained: bool) -> Result<LogicalPlan> {
    let mut lowering = Lowering { last_id: 0, is_explained, unstored: HashSet::new() };
    let plan = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Subquery(_) => lowering.inputs_as_values(plan).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    });
    let plan = plan.data()?;
    Ok(lowering.lower(&plan, &Wishes::all_values(&plan))?.plan)
}

impl Lowering {
    fn next_id(&mut self) -> usize {
        self.last_id += 1;
        self.last_id
    }

    /// A name that no user's column has.
    fn new_column(&mut self) -> Column {
        Column::new_unqualified(format!("__tensor_{}", self.next_id()))
    }

    /// The rows of `plan` with just the columns that are wished for, if any of that is vectors' work.
    fn lower(&mut self, plan: &LogicalPlan, wishes: &Wishes) -> Result<Lowered> {
        let (wishes, columns) = (&wishes.within(plan), plan.schema().columns());
        let is_as_it_is = |column: &Column| {
            wishes.0.get(column) == Some(&Wish::Values)
                || !is_tensor(&Expr::Column(column.clone()), plan.schema())
        };
        if columns.iter().all(is_as_it_is) && !has_work(plan) {
            return Ok(plan.clone().into());
        }
        let lowered = match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, wishes),
            LogicalPlan::SubqueryAlias(alias) => self.alias(alias, wishes),
            LogicalPlan::Projection(projection) => self.projection(projection, wishes),
            LogicalPlan::Filter(filter) => self.filter(filter, wishes),
            LogicalPlan::Join(join) => self.join(join, wishes),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate, wishes),
            LogicalPlan::Window(window) => self.window(window, wishes),
            LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => self.step(plan, wishes.clone()),
            _ => self.inputs_as_values(plan.clone()).map(Lowered::from),
        }?;
        self.grant(lowered, plan, wishes)
    }

    fn inputs_as_values(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let lower = |input: LogicalPlan| {
            Ok(Transformed::yes(self.lower(&input, &Wishes::all_values(&input))?.plan))
        };
        plan.map_children(lower).data()
    }

    /// Leaves `lowered` just the columns of `original` that are wished for, and holds the vectors that must be references.
    fn grant(
        &mut self,
        lowered: Lowered,
        original: &LogicalPlan,
        wishes: &Wishes,
    ) -> Result<Lowered> {
        let wished = wishes.in_order(original);
        let must_hold = |(column, wish): &(Column, Wish)| {
            *wish == Wish::References && !lowered.sources.contains_key(column)
        };
        if wished.iter().any(must_hold) {
            let outputs =
                wished.into_iter().map(|(column, wish)| maps::Wanted::column(column, wish));
            return self.node(lowered, original, outputs.collect());
        } else if lowered.plan.schema().columns().iter().eq(wished.iter().map(|(column, _)| column))
        {
            return Ok(lowered);
        }
        let columns = wished.into_iter().map(|(column, _)| Expr::Column(column)).collect();
        let plan = LogicalPlan::Projection(Projection::try_new(columns, Arc::new(lowered.plan))?);
        Ok(Lowered { plan, ..lowered })
    }
}

fn has_work(plan: &LogicalPlan) -> bool {
    let is_work = |node: &LogicalPlan| {
        let columns = std::cell::LazyCell::new(|| visible_columns(node));
        let is_work = |part: &Expr| match part {
            Expr::ScalarFunction(_) => is_formula(part, &columns),
            Expr::WindowFunction(_) => is_tensor(part, &columns),
            _ => is_call_to::<ReduceTensors>(part) || is_call_to::<Statistic>(part),
        };
        Ok(!matches!(node, LogicalPlan::Extension(_)) && any_expression(node, is_work))
    };
    plan.exists(is_work).unwrap_or(false)
}
