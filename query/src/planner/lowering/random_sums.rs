//! Recognises sums over a `random_matrix` that is joined to at most one table, on i or on j.

use std::sync::Arc;

use compute_bridge::{Function as Arithmetic, Reduce};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef, Result};
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Cast, Expr, ExprSchemable, LogicalPlan, Operator, expr_vec_fmt, lit,
};
use datafusion::physical_plan::ExecutionPlan;

use super::flat::{Flat, below_steps};
use super::inspect::{is_call_to, varies_between_calls};
use super::node::{Slots, as_node, logical_node};
use super::sum_product::{Joined, is_inner};
use crate::compat::optimizer::NO_LIMIT;
use crate::exprs::as_call;
use crate::functions::Elementwise;
use crate::functions::aggregates::ReduceTensors;
use crate::functions::table_functions::Function;
use crate::operators::OperatorExec;
use crate::operators::random_matrix::{RandomMatrixSpec, RandomSumsSpec, Total, TotalKind};
use crate::planner::compiler::Compiler;
use crate::planner::table_functions::TableFunction;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct RandomSums {
    call: TableFunction,
    /// The table, and the line that each of its rows joins.
    input: Option<(LogicalPlan, Expr)>,
    is_transposed: bool,
    is_grouped: bool,
    /// Over the columns of the call.
    filters: [Option<Expr>; 2],
    totals: Vec<Total<Expr>>,
    schema: DFSchemaRef,
}

logical_node!(RandomSums);

/// Whether the rows of `plan` are made from the cells of a random matrix, which no kernel may store.
pub(super) fn has_cells(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(_) => false,
        LogicalPlan::Extension(_) => call_at(plan).is_some(),
        _ => plan.inputs().into_iter().any(has_cells),
    }
}

/// Below the LIMIT that fences every table function.
fn call_at(plan: &LogicalPlan) -> Option<&TableFunction> {
    match plan {
        LogicalPlan::Limit(it)
            if it.skip.as_deref().is_none_or(|it| *it == lit(0i64))
                && it.fetch.as_deref() == Some(&lit(NO_LIMIT as i64)) =>
        {
            call_at(&it.input)
        }
        _ => as_node::<TableFunction>(plan).filter(|call| call.function == Function::RandomMatrix),
    }
}

pub(super) fn recognise(plan: &LogicalPlan) -> Result<Option<RandomSums>> {
    let LogicalPlan::Aggregate(aggregate) = plan else { return Ok(None) };
    if !has_cells(&aggregate.input) || plan.expressions().iter().any(varies_between_calls) {
        return Ok(None);
    }
    let above = Flat::of(&aggregate.input)?;
    let (joined, top) = match above.base {
        LogicalPlan::Join(join) if is_inner(join) => match Joined::new(above, join)? {
            Some(found) => found,
            None => return Ok(None),
        },
        _ => Joined::lone(&aggregate.input)?,
    };
    let (matrices, tables): (Vec<_>, Vec<_>) =
        (0..joined.tables.len()).partition(|&at| call_at(below_steps(joined.tables[at])).is_some());
    let ([matrix], [] | [_]) = (&matrices[..], &tables[..]) else { return Ok(None) };
    let cells = Flat::of(joined.tables[*matrix])?;
    let Some(call) = call_at(cells.base) else { return Ok(None) };
    // Each column gets its name in its own table, and those of the matrix become what they are of the call.
    let localise = |part: Expr| match part.try_as_col().and_then(|_| joined.localise(&part)) {
        Some((table, own)) if table == *matrix => {
            cells.inline(own).map(as_cell).map(Transformed::yes)
        }
        Some((_, own)) => Ok(Transformed::yes(own)),
        None => Ok(Transformed::no(part)),
    };
    let local = |expr: Expr| expr.transform_up(localise).data();
    let conditions = joined.conditions.iter().cloned().map(local).collect::<Result<Vec<_>>>()?;
    let conditions = cells
        .filters
        .iter()
        .cloned()
        .flat_map(split_conjunction_owned)
        .map(as_cell)
        .chain(conditions);
    let exprs = plan
        .expressions()
        .into_iter()
        .map(|expr| local(top.inline(expr)?))
        .collect::<Result<Vec<_>>>()?;
    let (keys, aggregates) = exprs.split_at(aggregate.group_expr.len());
    let table = tables.first().map(|&at| joined.tables[at]);
    Ok(assemble(call, table, conditions.collect(), keys, aggregates, &aggregate.schema))
}

const CELL: &str = "the cell";

/// `expr`, which is over the call, with its columns set apart from those of any table.
fn as_cell(expr: Expr) -> Expr {
    let rename = |part: Expr| {
        Ok(match part {
            Expr::Column(column) => {
                Transformed::yes(Expr::Column(column.with_relation(CELL.into())))
            }
            other => Transformed::no(other),
        })
    };
    expr.clone().transform_up(rename).data().unwrap_or(expr)
}

/// Whether `expr` reads i, j, v, and the table.
fn reads(expr: &Expr) -> [bool; 4] {
    let mut reads = [false; 4];
    for column in expr.column_refs() {
        let is_cell = column.relation.as_ref().is_some_and(|it| it.table() == CELL);
        reads[["i", "j", "v"]
            .iter()
            .position(|name| is_cell && *name == column.name)
            .unwrap_or(3)] = true;
    }
    reads
}

fn axis_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col().and_then(|_| reads(expr)[..2].iter().position(|&it| it))
}

fn assemble(
    call: &TableFunction,
    table: Option<&LogicalPlan>,
    conditions: Vec<Expr>,
    keys: &[Expr],
    aggregates: &[Expr],
    schema: &DFSchemaRef,
) -> Option<RandomSums> {
    let (mut filters, mut join) = ([Vec::new(), Vec::new()], None);
    for condition in conditions {
        match (reads(&condition), &condition) {
            ([i, j, false, false], _) if i != j => filters[usize::from(j)].push(condition),
            (_, Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }))
                if join.is_none() =>
            {
                let (axis, key) = axis_of(left)
                    .map(|axis| (axis, right))
                    .or_else(|| Some((axis_of(right)?, left)))?;
                let is_key = reads(key) == [false, false, false, true]
                    && key.get_type(table?.schema()).ok()? == DataType::Int64;
                join = Some(is_key.then_some((axis, Expr::clone(key)))?);
            }
            _ => return None,
        }
    }
    let kept = match (keys, &join) {
        ([], None) => 0,
        ([], Some((joined, _))) => 1 - joined,
        ([key], _) => {
            axis_of(key).filter(|axis| join.as_ref().is_none_or(|(joined, _)| joined != axis))?
        }
        _ => return None,
    };
    let input = match table {
        Some(table) => Some((table.clone(), join?.1)),
        None => None,
    };
    let columns = table.map_or_else(|| DFSchema::empty().into(), |it| it.schema().clone());
    let totals = aggregates.iter().map(|it| total(it, &columns)).collect::<Option<_>>()?;
    Some(RandomSums {
        call: call.clone(),
        input,
        is_transposed: kept == 1,
        is_grouped: !keys.is_empty(),
        filters: filters.map(conjunction),
        totals,
        schema: schema.clone(),
    })
}

fn total(aggregate: &Expr, columns: &DFSchema) -> Option<Total<Expr>> {
    let Expr::AggregateFunction(call) = aggregate else { return None };
    let ([term], false, None) = (&call.params.args[..], call.params.distinct, &call.params.filter)
    else {
        return None;
    };
    let kind = match call.func.inner().downcast_ref::<ReduceTensors>().map(|it| it.reduce) {
        reduce if reduce == Some(Reduce::Sum) || is_call_to::<Sum>(aggregate) => TotalKind::Sum,
        reduce if reduce == Some(Reduce::Mean) || is_call_to::<Avg>(aggregate) => TotalKind::Avg,
        _ => is_call_to::<Count>(aggregate).then_some(TotalKind::Count)?,
    };
    let [false, false, is_weighted, _] = reads(term) else { return None };
    let one = |part: Expr| {
        Ok(if part.try_as_col().is_some() && reads(&part)[2] {
            Transformed::yes(lit(1f32))
        } else {
            Transformed::no(part)
        })
    };
    let factor = term.clone().transform_up(one).data().ok()?;
    let data_type = factor.get_type(columns).ok()?;
    let is_exact = kind == TotalKind::Count || data_type.is_floating() || data_type.is_list();
    (is_exact && (!is_weighted || is_multiple_of_cell(term))).then_some(Total {
        kind,
        factor,
        is_weighted,
    })
}

/// Whether `term` is v times something that does not read v.
fn is_multiple_of_cell(term: &Expr) -> bool {
    let is_scaled = |own: &Expr, other: &Expr| is_multiple_of_cell(own) && !reads(other)[2];
    match (term, as_call::<Elementwise>(term).map(|(it, operands)| (it.function, operands))) {
        (Expr::Column(_), _) => reads(term)[2],
        (Expr::Cast(Cast { expr, field }), _) => {
            field.data_type().is_floating() && is_multiple_of_cell(expr)
        }
        (Expr::Negative(inner), _) => is_multiple_of_cell(inner),
        (Expr::BinaryExpr(BinaryExpr { left, op: Operator::Multiply, right }), _) => {
            is_scaled(left, right) || is_scaled(right, left)
        }
        (_, Some((Arithmetic::Multiply, [a, b]))) => is_scaled(a, b) || is_scaled(b, a),
        (Expr::BinaryExpr(BinaryExpr { left, op: Operator::Divide, right }), _) => {
            is_scaled(left, right)
        }
        (_, Some((Arithmetic::Divide, [a, b]))) => is_scaled(a, b),
        _ => false,
    }
}

impl RandomSums {
    fn children(&self) -> Vec<&LogicalPlan> {
        self.input.iter().map(|(table, _)| table).collect()
    }

    fn slots(&mut self) -> Slots<'_> {
        let (tables, keys): (Vec<_>, Vec<_>) =
            self.input.iter_mut().map(|(table, key)| (table, key)).unzip();
        let scalars = self.call.scalars.iter_mut().map(|(_, value)| value);
        let factors = self.totals.iter_mut().map(|it| &mut it.factor);
        (
            tables,
            scalars.chain(keys).chain(self.filters.iter_mut().flatten()).chain(factors).collect(),
        )
    }

    fn description(&self) -> String {
        let totals = Vec::from_iter(
            self.schema.fields()[usize::from(self.is_grouped)..].iter().map(|it| it.name()),
        );
        format!(
            "kernel=random_product, along={}, totals=[{}]",
            if self.is_transposed { "i" } else { "j" },
            expr_vec_fmt!(totals)
        )
    }

    pub fn plan(
        &self,
        inputs: &[Arc<dyn ExecutionPlan>],
        compiler: &Compiler<'_>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let columns = self
            .input
            .as_ref()
            .map_or_else(|| DFSchema::empty().into(), |(table, _)| table.schema().clone());
        let cells = DFSchema::clone(&self.call.schema).replace_qualifier(CELL);
        let filter = |axis: usize| {
            self.filters[axis].as_ref().map(|it| compiler.bind(it, &cells)).transpose()
        };
        let total = |it: &Total<Expr>| {
            Ok(Total {
                factor: compiler.bind(&it.factor, &columns)?,
                kind: it.kind,
                is_weighted: it.is_weighted,
            })
        };
        let spec = RandomSumsSpec {
            matrix: RandomMatrixSpec { scalars: self.call.bound_scalars(compiler)? },
            is_transposed: self.is_transposed,
            is_grouped: self.is_grouped,
            key: self.input.as_ref().map(|(_, key)| compiler.bind(key, &columns)).transpose()?,
            filters: [filter(0)?, filter(1)?],
            totals: self.totals.iter().map(total).collect::<Result<_>>()?,
        };
        Ok(OperatorExec::plan(spec, self.description(), inputs, self.schema.inner()))
    }
}
