//! Recognises a sum of products, and finds its variables.

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, TableProvider, source_as_provider};
use datafusion::logical_expr::{Aggregate, BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::SumProduct;
use super::factors::{factorise, has_product};
use super::joins::{Joined, is_inner};
use crate::exprs::any_node;
use crate::operators::SpoolTable;
use crate::operators::sum_product::{Table, Variable};
use crate::planner::lowering::Recognition;
use crate::planner::lowering::flat::{Flat, below_steps};
use crate::planner::lowering::inspect::{is_exact_key, varies_between_calls};
use crate::planner::lowering::planned_input::over_inputs;
use crate::sources::StoredTable;
use crate::sources::files::ParquetFiles;

pub(crate) fn recognise(plan: &LogicalPlan) -> Result<Recognition<SumProduct>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(Recognition::Unrelated) };
    let above = Flat::of(&aggregate.input)?;
    let join = match above.base {
        LogicalPlan::Join(join) if join.join_type == JoinType::Inner => join,
        LogicalPlan::Join(join) if join.join_type.is_outer() => join,
        _ => return Ok(Recognition::Unrelated),
    };
    let Some((joined, top)) = Joined::new(above, join)? else { return Ok(Recognition::Unrelated) };
    let inline = |exprs: &[Expr]| -> Result<Vec<_>> {
        exprs.iter().map(|expr| top.inline(expr.clone())).collect()
    };
    let (keys, aggregates) = (inline(&aggregate.group_expr)?, inline(&aggregate.aggr_expr)?);

    // Most counts and plain sums over joins are better left alone, which only a sample can tell.
    let is_product = aggregates.iter().any(|aggregate| has_product(aggregate, &joined));
    if !is_product && (aggregates.is_empty() || !joined.tables.iter().all(|it| may_be_sampled(it)))
    {
        return Ok(Recognition::Unrelated);
    }
    let found = match is_inner(join) {
        true => analyse(aggregate, &joined, &keys, &aggregates),
        false => Err("the join is an outer one, or matches NULL with NULL"),
    };
    Ok(match found {
        Ok(node) => {
            let plain = over_inputs(plan, &joined.tables)?;
            Recognition::Match(SumProduct { plain, ..node }.with_inner_sums())
        }
        Err(reason) if is_product => Recognition::NearMiss(reason),
        Err(_) => Recognition::Unrelated,
    })
}

fn analyse(
    aggregate: &Aggregate,
    joined: &Joined<'_>,
    keys: &[Expr],
    aggregates: &[Expr],
) -> Result<SumProduct, &'static str> {
    let is_work_table = |node: &LogicalPlan| scans(node, |it| it.is::<CteWorkTable>());
    if keys.iter().any(|key| matches!(key, Expr::GroupingSet(_))) {
        return Err("the GROUP BY has grouping sets");
    } else if keys.iter().chain(aggregates).chain(&joined.conditions).any(varies_between_calls) {
        return Err("an expression is volatile");
    } else if joined.tables.iter().any(|table| any_node(table, is_work_table)) {
        return Err("it is the step of a recursive query");
    }
    let totals = aggregates.iter().map(|it| factorise(it, joined)).collect::<Result<_, _>>()?;
    let table = |plan: &&LogicalPlan| Table {
        filters: Vec::new(),
        keys: Vec::new(),
        may_be_sampled: may_be_sampled(plan),
    };
    let mut tables = Vec::from_iter(joined.tables.iter().map(table));

    let (mut variables, mut between_tables) = (Variables::default(), Vec::new());
    for condition in &joined.conditions {
        match (joined.localise(condition), condition) {
            (Some((table, filter)), _) => tables[table].filters.push(filter),
            (_, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }))
                if joined.table_of(left).and(joined.table_of(right)).is_some()
                    && joined.type_of(left) == joined.type_of(right) =>
            {
                variables.equate(left, right);
            }
            _ => between_tables.push(condition),
        }
    }
    if variables.0.is_empty() {
        return Err("no tables are joined on equal keys");
    }
    let group_keys = Vec::from_iter(keys.iter().map(|key| variables.find_or_add(key)));
    variables.distribute(joined, &mut tables)?;
    let over_result = |it| variables.over_result(it, &group_keys, &aggregate.schema);
    let conditions = between_tables.into_iter().map(over_result).collect::<Option<_>>();
    Ok(SumProduct {
        inputs: joined.tables.iter().copied().cloned().collect(),
        conditions: conditions
            .ok_or("a condition between tables is neither an equality nor on the GROUP BY keys")?,
        tables,
        group_keys,
        totals,
        schema: aggregate.schema.clone(),
        plain: LogicalPlan::default(),
    })
}

/// For each variable, the keys that are equal to it.
#[derive(Default)]
struct Variables(Vec<Vec<Expr>>);

impl Variables {
    fn find(&self, key: &Expr) -> Option<Variable> {
        self.0.iter().position(|keys| keys.contains(key))
    }

    fn find_or_add(&mut self, key: &Expr) -> Variable {
        self.find(key).unwrap_or_else(|| {
            self.0.push(vec![key.clone()]);
            self.0.len() - 1
        })
    }

    fn equate(&mut self, a: &Expr, b: &Expr) {
        let (a, b) = (self.find_or_add(a), self.find_or_add(b));
        if a != b {
            let later = self.0.remove(a.max(b));
            self.0[a.min(b)].extend(later);
        }
    }

    /// Gives each table one key for each of its variables, and filters for the rows that cannot join.
    fn distribute(
        &self,
        joined: &Joined<'_>,
        tables: &mut [Table<Expr>],
    ) -> Result<(), &'static str> {
        for (variable, equals) in self.0.iter().enumerate() {
            for key in equals {
                if !is_exact_key(key, &joined.schema) {
                    return Err("a key is a float, an interval or a nested value");
                }
                let (table, own) =
                    joined.localise(key).ok_or("a GROUP BY key depends on more than one table")?;
                let Table { filters, keys, .. } = &mut tables[table];
                if let Some((_, first)) = keys.iter().find(|(known, _)| *known == variable) {
                    filters.push(first.clone().eq(own));
                    continue;
                }
                if equals.len() > 1 && key.nullable(&joined.schema).unwrap_or(true) {
                    filters.push(own.clone().is_not_null());
                }
                keys.push((variable, own));
            }
        }
        Ok(())
    }

    /// `condition` over the columns of `result`, if it reads nothing but the `group_keys`.
    fn over_result(
        &self,
        condition: &Expr,
        group_keys: &[Variable],
        result: &DFSchema,
    ) -> Option<Expr> {
        let mut reads_more = false;
        let replace = |part: Expr| {
            let variable = self.find(&part);
            let Some(at) = group_keys.iter().position(|&key| Some(key) == variable) else {
                reads_more |= matches!(part, Expr::Column(_));
                return Ok(Transformed::no(part));
            };
            let column = Expr::Column(result.qualified_field(at).into());
            Ok(Transformed::new(column, true, TreeNodeRecursion::Jump))
        };
        let condition = condition.clone().transform_down(replace).ok()?.data;
        (!reads_more).then_some(condition)
    }
}

/// Whether the first rows of `table` come cheaply, and can be read again.
fn may_be_sampled(table: &LogicalPlan) -> bool {
    scans(below_steps(table), |it| {
        it.is::<StoredTable>()
            || it.is::<MemTable>()
            || it.is::<SpoolTable>()
            || it.is::<ListingTable>()
            || it.is::<ParquetFiles>()
    })
}

fn scans(plan: &LogicalPlan, is_wanted: impl Fn(&dyn TableProvider) -> bool) -> bool {
    let LogicalPlan::TableScan(scan) = plan else { return false };
    source_as_provider(&scan.source).is_ok_and(|table| is_wanted(&*table))
}
