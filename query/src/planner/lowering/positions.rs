//! Late materialisation: a stored vector travels through a plan as the position of its row.

use std::collections::HashMap;
use std::sync::Arc;

use core_db::Name;
use datafusion::common::{Column, Result};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{
    Expr, LogicalPlan, LogicalPlanBuilder, Projection, SubqueryAlias, TableScan,
};

use crate::sources::{POSITION_COLUMN, StoredTable};

/// A column of a stored table.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct StoredColumn {
    pub table: Name,
    pub column: usize,
}

/// A plan in which some columns hold UInt64 positions, under their old names. An outer join may make one NULL.
pub(crate) type ByPosition = (LogicalPlan, HashMap<Column, StoredColumn>);

/// The rows of `plan`, with positions for those `wanted` columns that are stored and only passed along.
pub(crate) fn by_position(plan: &LogicalPlan, wanted: &[Column]) -> Result<ByPosition> {
    let unread = || {
        let exprs = plan.expressions();
        let is_read = |column: &Column| exprs.iter().any(|it| it.column_refs().contains(column));
        Vec::from_iter(wanted.iter().filter(|column| !is_read(column)).cloned())
    };
    match plan {
        _ if !wanted.iter().any(|column| plan.schema().has_column(column)) => {}
        LogicalPlan::TableScan(scan) => return scan_by_position(scan, wanted),
        LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Join(_) => {
            let inputs = plan.inputs().into_iter().map(|input| by_position(input, &unread()));
            let (inputs, stored): (Vec<_>, Vec<_>) = inputs.collect::<Result<_>>()?;
            return Ok((with_inputs(plan, inputs)?, stored.into_iter().flatten().collect()));
        }
        LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => {
            let below = Vec::from_iter(input.schema().columns().into_iter().map(Expr::Column));
            return renamed(plan, input, &below, wanted);
        }
        LogicalPlan::Projection(Projection { input, expr, .. }) => {
            return renamed(plan, input, expr, wanted);
        }
        _ => {}
    }
    Ok((plan.clone(), HashMap::new()))
}

/// For a `plan` whose columns are `definitions` over `input`.
fn renamed(
    plan: &LogicalPlan,
    input: &LogicalPlan,
    definitions: &[Expr],
    wanted: &[Column],
) -> Result<ByPosition> {
    let (mut passed, mut read) = (Vec::new(), Vec::new());
    for (definition, name) in definitions.iter().zip(plan.schema().columns()) {
        match definition.clone().unalias_nested().data {
            Expr::Column(below) if wanted.contains(&name) => passed.push((name, below)),
            _ => read.extend(definition.column_refs()),
        }
    }
    passed.retain(|(_, below)| !read.contains(&below));
    let below = Vec::from_iter(passed.iter().map(|(_, below)| below.clone()));
    let (input, stored) = by_position(input, &below)?;
    let stored = passed.into_iter().filter_map(|(name, it)| Some((name, stored.get(&it)?.clone())));
    Ok((with_inputs(plan, vec![input])?, stored.collect()))
}

/// `plan` over `inputs`, whose columns may have other types.
pub(crate) fn with_inputs(plan: &LogicalPlan, inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    use datafusion::common::tree_node::{Transformed, TreeNode};
    let mut inputs = inputs.into_iter();
    let next = |old| Ok(Transformed::yes(inputs.next().unwrap_or(old)));
    plan.clone().map_children(next)?.data.recompute_schema()
}

pub(super) fn scan_by_position(scan: &TableScan, wanted: &[Column]) -> Result<ByPosition> {
    let Some(table) = StoredTable::scanned_by(scan) else {
        return Ok((LogicalPlan::TableScan(scan.clone()), HashMap::new()));
    };
    let position = Expr::Column(Column::new(Some(scan.table_name.clone()), POSITION_COLUMN));
    let (mut read, mut exprs, mut stored) = (Vec::new(), Vec::new(), HashMap::new());
    let columns = table.columns(scan.projection.as_ref());
    for (column, name) in columns.into_iter().zip(scan.projected_schema.columns()) {
        if wanted.contains(&name) {
            exprs.push(position.clone().alias_qualified(name.relation.clone(), &name.name));
            stored.insert(name, StoredColumn { table: table.name.clone(), column });
        } else {
            read.push(column);
            exprs.push(Expr::Column(name));
        }
    }
    let table = table.with_positions();
    let last = table.columns(None).len() - 1;
    read.extend(Some(last).filter(|last| !read.contains(last)));
    let source = provider_as_source(Arc::new(table));
    let name = scan.table_name.clone();
    let scan = LogicalPlanBuilder::scan_with_filters_fetch(
        name,
        source,
        Some(read),
        scan.filters.clone(),
        scan.fetch,
    )?;
    Ok((Projection::try_new(exprs, Arc::new(scan.build()?)).map(LogicalPlan::Projection)?, stored))
}
