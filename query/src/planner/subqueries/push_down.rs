//! Rewrites a subquery, operator by operator, to answer for all bindings at once.

use std::mem::take;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, NullEquality, Result, TableReference, internal_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::functions_aggregate::expr_fn::{count, grouping};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::utils::{conjunction, grouping_set_to_exprlist};
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, GroupingSet, Join, JoinType, Limit, LogicalPlan, LogicalPlanBuilder,
    Operator, RecursiveQuery, TableScan, binary_expr, lit,
};

use super::bound_table;
use super::clauses::values_as_union;
use super::domain::{Bound, Domain};
use crate::compat::optimizer::is_barrier;
use crate::compat::values::union;
use crate::exprs::build::{Build, as_exprs, column_of, named};
use crate::planner::spool::{Spool, With};

const NO_OUTER_ROW: &str = "bm25, kmeans and the graph functions cannot read the outer \
    row; call the function once, and join. For a distance on each row, join with \
    shortest_path(edges, pairs => (SELECT a, b FROM …)), and for the nearest of many, give bfs or \
    sssp sources => (SELECT …)";

pub(super) fn conditions_of(join: &Join) -> Vec<Expr> {
    let operator = match join.null_equality {
        NullEquality::NullEqualsNothing => Operator::Eq,
        NullEquality::NullEqualsNull => Operator::IsNotDistinctFrom,
    };
    let keys = join.on.iter().map(|(a, b)| binary_expr(a.clone(), operator, b.clone()));
    keys.chain(join.filter.clone()).collect()
}

impl Domain<'_, '_> {
    /// The result has the columns of `plan` under their names, and those of the binding.
    pub fn push(&mut self, plan: LogicalPlan) -> Result<Bound> {
        if !self.occurs_in(&plan) {
            let bindings = self.read()?;
            return match plan {
                LogicalPlan::EmptyRelation(it)
                    if it.produce_one_row && it.schema.fields().is_empty() =>
                {
                    Ok(bindings)
                }
                other => bindings.map(|bindings| bindings.join(JoinType::Inner, other, [])),
            };
        }
        if let Some(with) = With::of(&plan) {
            return self.with(with.clone());
        }
        if let LogicalPlan::Filter(filter) = &plan
            && let Some(rows) = self.substitute(&filter.input, &filter.predicate)?
        {
            return Ok(rows);
        }
        let columns = plan.columns();
        let plan = match plan {
            LogicalPlan::Subquery(it) => Arc::unwrap_or_clone(it.subquery),
            LogicalPlan::Repartition(it) => Arc::unwrap_or_clone(it.input),
            LogicalPlan::Values(values) => values_as_union(values)?,
            // It only keeps filters out, which it does as well for all bindings at once.
            LogicalPlan::Limit(limit) if is_barrier(&limit) => {
                let rows = self.push(LogicalPlan::clone(&limit.input))?;
                return rows
                    .map(|rows| Ok(LogicalPlan::Limit(Limit { input: Arc::new(rows), ..limit })));
            }
            LogicalPlan::Limit(limit) => self.unnester.limit_as_filter(limit)?,
            LogicalPlan::Distinct(Distinct::On(it)) => self.unnester.distinct_on_as_filter(it)?,
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let keys = self.fresh_keys();
                let rows = self.in_order(Arc::unwrap_or_clone(input), &columns, &keys)?;
                return Ok(self.keyed(rows.distinct(), keys));
            }
            LogicalPlan::Union(it) => {
                let (keys, names) = (self.fresh_keys(), it.schema.columns());
                let inputs = it
                    .inputs
                    .into_iter()
                    .map(|it| self.in_order(Arc::unwrap_or_clone(it), &names, &keys));
                let rows = union(inputs.collect::<Result<_>>()?)?
                    .rename(&[columns, keys.clone()].concat())?;
                return Ok(self.keyed(rows, keys));
            }
            LogicalPlan::SubqueryAlias(it) => {
                let mut rows = self.push(Arc::unwrap_or_clone(it.input))?;
                for column in rows.keys.iter_mut().chain(rows.values.iter_mut().flatten()) {
                    column.relation = Some(it.alias.clone());
                }
                return rows.map(|rows| LogicalPlanBuilder::from(rows).alias(it.alias)?.build());
            }
            LogicalPlan::Join(join) => return self.join(join),
            LogicalPlan::TableScan(scan) => return self.widened_scan(&scan),
            LogicalPlan::RecursiveQuery(query) => return self.recursion(query),
            LogicalPlan::Aggregate(_) => return self.aggregate(plan, true),
            LogicalPlan::Filter(_)
            | LogicalPlan::Projection(_)
            | LogicalPlan::Sort(_)
            | LogicalPlan::Window(_)
            | LogicalPlan::Unnest(_) => return self.row_by_row(plan),
            LogicalPlan::Extension(_) => return plan_err!("{NO_OUTER_ROW}"),
            other => return internal_err!("{} stands in a subquery", other.display()),
        };
        self.push(plan)
    }

    /// Just the columns of `plan` under `names`, and then its keys under `keys`.
    fn in_order(
        &mut self,
        plan: LogicalPlan,
        names: &[Column],
        keys: &[Column],
    ) -> Result<LogicalPlan> {
        let columns = plan.columns();
        let rows = self.push(plan)?;
        rows.plan.keep(&[columns, rows.keys].concat())?.rename(&[names, keys].concat())
    }

    /// Pushes into the one input of `node`, and binds the outer columns in its expressions.
    fn below(&mut self, node: LogicalPlan) -> Result<(LogicalPlan, Bound)> {
        let rows = self.push(node.inputs()[0].clone())?;
        if !self.binds_node(&node) {
            return Ok((node, rows));
        }
        let (rows, values) = self.with_values(rows)?;
        let names = NamePreserver::new(&node);
        let node = node.map_expressions(|expr| match self.binds(&expr) {
            true => Ok(Transformed::yes(names.save(&expr).restore(self.bind(expr, &values)?))),
            false => Ok(Transformed::no(expr)),
        })?;
        Ok((node.data, rows))
    }

    fn row_by_row(&mut self, node: LogicalPlan) -> Result<Bound> {
        let (mut node, rows) = self.below(node)?;
        match &mut node {
            LogicalPlan::Projection(projection) => {
                projection.expr.extend(as_exprs(&rows.carried()))
            }
            LogicalPlan::Window(window) => {
                for call in &mut window.window_expr {
                    change_call(call, |call| {
                        if let Expr::WindowFunction(call) = call {
                            call.params.partition_by.splice(..0, as_exprs(&rows.keys));
                        }
                    });
                }
            }
            _ => {}
        }
        rows.map(|mut input| {
            node.map_children(|_| Ok(Transformed::yes(take(&mut input))))?.data.recompute_schema()
        })
    }

    /// An aggregate with no key gives a row even for no input. Unless `is_complete`, that row is
    /// left for the caller to make.
    pub fn aggregate(&mut self, node: LogicalPlan, is_complete: bool) -> Result<Bound> {
        let mut columns = node.columns();
        columns.retain(|column| column.name != Aggregate::INTERNAL_GROUPING_ID);
        let (node, Bound { plan: mut input, mut keys, .. }) = self.below(node)?;
        let LogicalPlan::Aggregate(Aggregate { group_expr, aggr_expr: mut calls, .. }) = node
        else {
            return internal_err!("{} is no aggregate", node.display());
        };
        let own_keys: Vec<_> =
            grouping_set_to_exprlist(&group_expr)?.into_iter().cloned().collect();
        let mut sets = match &group_expr[..] {
            [Expr::GroupingSet(GroupingSet::GroupingSets(sets))] => sets.clone(),
            [Expr::GroupingSet(GroupingSet::Rollup(all))] => {
                (0..=all.len()).map(|n| all[..n].to_vec()).collect()
            }
            [Expr::GroupingSet(GroupingSet::Cube(all))] => {
                all.iter().fold(vec![Vec::new()], |sets, key| {
                    sets.into_iter()
                        .flat_map(|set| [[&set[..], std::slice::from_ref(key)].concat(), set])
                        .collect()
                })
            }
            plain => vec![plain.to_vec()],
        };

        let mut is_wanted = None;
        if is_complete && sets.iter().any(Vec::is_empty) {
            // A binding with no rows gets one of NULLs, which the aggregates skip.
            let (bindings, is_real) = (self.read()?, self.unnester.fresh("is_real"));
            let same = self.same(&bindings.keys, &keys);
            input = bindings.plan.join(
                JoinType::Left,
                input.extend([named(lit(true), &is_real)])?,
                same,
            )?;
            keys = bindings.keys;
            for call in &mut calls {
                change_call(call, |call| {
                    if let Expr::AggregateFunction(call) = call
                        && call.func.name() != "grouping"
                    {
                        let own = call.params.filter.take().map(|filter| *filter);
                        let is_real = Expr::from(is_real.clone()).is_not_null();
                        call.params.filter =
                            conjunction([is_real].into_iter().chain(own)).map(Box::new);
                    }
                });
            }
            // That row must make no group but the grand total.
            let is_absent: Vec<_> = own_keys.into_iter().map(grouping).collect();
            if let Some(is_total) =
                conjunction(is_absent.iter().map(|it| Expr::from(column_of(it)).eq(lit(1))))
            {
                let size = count(is_real.into());
                is_wanted = Some(is_total.or(Expr::from(column_of(&size)).gt(lit(0))));
                calls.extend(
                    is_absent
                        .into_iter()
                        .filter(|it| !columns.contains(&column_of(it)))
                        .chain([size]),
                );
            }
        }
        sets.iter_mut().for_each(|set| set.extend(as_exprs(&keys)));
        let group_by = if sets.len() == 1 {
            sets.remove(0)
        } else {
            vec![Expr::GroupingSet(GroupingSet::GroupingSets(sets))]
        };
        let plan = input
            .aggregate(group_by, calls)?
            .filter(is_wanted)?
            .keep(&[columns, keys.clone()].concat())?;
        Ok(self.keyed(plan, keys))
    }

    fn join(&mut self, join: Join) -> Result<Bound> {
        use JoinType::{Full, Inner, Right, RightAnti, RightMark, RightSemi};
        let (kind, mut on, columns) = (join.join_type, conditions_of(&join), join.schema.columns());
        let (left, right) = (Arc::unwrap_or_clone(join.left), Arc::unwrap_or_clone(join.right));
        // The side whose rows the join keeps says which binding a result is for.
        let is_right_led = matches!(kind, Right | RightSemi | RightAnti | RightMark)
            || kind == Inner && !self.occurs_in(&left) && self.occurs_in(&right);
        let (leader, mut other) = if is_right_led { (right, left) } else { (left, right) };
        let mut rows = self.push(leader)?;
        if on.iter().any(|condition| self.binds(condition)) {
            let values;
            (rows, values) = self.with_values(rows)?;
            on = on
                .into_iter()
                .map(|condition| self.bind(condition, &values))
                .collect::<Result<_>>()?;
        }
        let mut other_keys = Vec::new();
        if kind == Full || self.occurs_in(&other) {
            Bound { plan: other, keys: other_keys, .. } = self.push(other)?;
            on.extend(self.same(&rows.keys, &other_keys));
        }
        let rows = rows.map(|leader| {
            if is_right_led { other.join(kind, leader, on) } else { leader.join(kind, other, on) }
        })?;
        if kind != Full {
            let columns = [columns, rows.carried()].concat();
            return rows.map(|joined| joined.keep(&columns));
        }
        let keys = self.fresh_keys();
        let either = as_exprs(&rows.keys)
            .into_iter()
            .zip(as_exprs(&other_keys))
            .map(|(a, b)| coalesce(vec![a, b]));
        let exprs =
            as_exprs(&columns).into_iter().chain(either.zip(&keys).map(|(it, key)| named(it, key)));
        Ok(self.keyed(rows.plan.project(exprs.collect())?, keys))
    }

    fn with(&mut self, With { name, definition, body }: With) -> Result<Bound> {
        if !self.occurs_in(&definition) {
            return self.push(body)?.map(|body| With::around(&name, &definition, body));
        }
        let (columns, keys) = (definition.columns(), self.fresh_keys());
        let spool = Spool::new(self.in_order(definition, &columns, &keys)?, self.unnester.options)?;
        let keys = spool.scan().columns()[columns.len()..][..keys.len()].to_vec();
        self.widened.push((name, self.keyed(spool.scan().clone(), keys)));
        let rows = self.push(body);
        self.widened.pop();
        rows?.map(|body| spool.around(body))
    }

    fn recursion(&mut self, query: RecursiveQuery) -> Result<Bound> {
        let (columns, keys) = (query.schema.columns(), self.fresh_keys());
        let anchor = self.in_order(Arc::unwrap_or_clone(query.static_term), &columns, &keys)?;
        let schema = anchor.final_schema(self.unnester.options)?;
        let fields =
            schema.fields().iter().map(|it| Field::new(it.name(), it.data_type().clone(), true));
        let table =
            CteWorkTable::new(&query.name, Arc::new(Schema::new(fields.collect::<Vec<_>>())));
        let source = provider_as_source(Arc::new(table));
        let scan =
            LogicalPlanBuilder::scan(TableReference::bare(&*query.name), source, None)?.build()?;
        let scan_keys = scan.columns().split_off(columns.len());
        self.widened.push((query.name.clone(), self.keyed(scan, scan_keys)));
        let step = self.in_order(Arc::unwrap_or_clone(query.recursive_term), &columns, &keys);
        self.widened.pop();
        let query = RecursiveQuery::try_new(
            query.name,
            Arc::new(anchor),
            Arc::new(step?),
            query.is_distinct,
        )?;
        Ok(self.keyed(LogicalPlan::RecursiveQuery(query), keys))
    }

    /// Reads the table that has taken the place of the one that `scan` reads.
    fn widened_scan(&mut self, scan: &TableScan) -> Result<Bound> {
        let keys = self.fresh_keys();
        let Some((_, table)) =
            self.widened.iter().rfind(|(name, _)| bound_table(scan) == Some(name))
        else {
            return internal_err!("the scan of {} has no binding", scan.table_name);
        };
        let mut exprs = Vec::new();
        for column in scan.projected_schema.columns() {
            let own = table.plan.schema().qualified_field_with_unqualified_name(&column.name)?;
            exprs.push(named(Column::from(own).into(), &column));
        }
        exprs
            .extend(as_exprs(&table.keys).into_iter().zip(&keys).map(|(own, key)| named(own, key)));
        Ok(self.keyed(table.plan.clone().project(exprs)?, keys))
    }
}

/// Changes an aggregate or window call, which keeps the name that the nodes above know it by.
fn change_call(call: &mut Expr, change: impl FnOnce(&mut Expr)) {
    let (name, mut changed) = (column_of(call), take(call).unalias_nested().data);
    change(&mut changed);
    *call = if column_of(&changed) == name { changed } else { named(changed, &name) };
}
