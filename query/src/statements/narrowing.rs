//! The rule that only a CAST narrows a DOUBLE or a FLOAT.
//!
//! A DOUBLE may go into a FLOAT column if nobody chose its precision: if it comes from literals,
//! from text files, or from arithmetic on FLOATs and integers. A HALF column takes only the first two.

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::SessionState;
use datafusion::functions::core::arrow_cast::ArrowCastFunc;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Cast, Distinct, Expr, ExprSchemable, LogicalPlan, ScalarUDF, TryCast,
};

use crate::exprs::{CheckedCast, as_call, is_typed_placeholder, rewrite_named};
use crate::planner::spool;
use crate::sources::files::is_text_file;
use crate::types::tensor::sql_name;

/// Refuses to store `source` in `column` if that narrows a DOUBLE that `was_chosen`, or prints a list.
pub(super) fn check(
    source: &DataType,
    column: &Field,
    shown_as: &str,
    was_chosen: impl FnOnce() -> bool,
) -> Result<()> {
    let harm = if source.is_list() && column.data_type().is_string() {
        "turn it into text"
    } else if narrows(source, column.data_type(), &DataType::Float32)
        || narrows(source, column.data_type(), &DataType::Float64) && was_chosen()
    {
        "lose precision"
    } else {
        return Ok(());
    };
    let (source, target) = (sql_name(source), sql_name(column.data_type()));
    plan_err!(
        "storing {source} in the {target} column {:?} would {harm}; to allow that, write CAST({shown_as} AS {target})",
        column.name()
    )
}

/// A column's `name`, to stand in a CAST. DataFusion's name for an expression is not SQL.
pub(super) fn shown(name: &str) -> &str {
    let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_$".contains(letter));
    if is_plain { name } else { "…" }
}

/// Whether a number of the type `wide` would go into a shorter float.
fn narrows(source: &DataType, target: &DataType, wide: &DataType) -> bool {
    match (innermost(source), innermost(target)) {
        (DataType::Struct(sources), DataType::Struct(targets)) => {
            // A cast pairs fields by name, or failing that by position.
            let source_of = |position, name| {
                sources.find(name).map(|(_, field)| field).or(sources.get(position))
            };
            let mut targets = targets.iter().enumerate();
            targets.any(|(position, target)| {
                source_of(position, target.name())
                    .is_some_and(|source| narrows(source.data_type(), target.data_type(), wide))
            })
        }
        (source, target) => {
            source == wide
                && target.is_floating()
                && target.primitive_width() < wide.primitive_width()
        }
    }
}

fn innermost(data_type: &DataType) -> &DataType {
    use DataType::*;
    match data_type {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _)
        | RunEndEncoded(_, item) => innermost(item.data_type()),
        Dictionary(_, values) => innermost(values),
        other => other,
    }
}

/// Whether a value of `data_type` may have digits that someone chose, and that `target` would drop.
fn is_precise(data_type: &DataType, target: &DataType) -> bool {
    match innermost(data_type) {
        DataType::Struct(fields) => {
            fields.iter().any(|field| is_precise(field.data_type(), target))
        }
        other => {
            other == &DataType::Float64
                || other.is_floating() && innermost(target) == &DataType::Float16
        }
    }
}

/// `plan` with its final types, which a UNION or a CASE only gets from type coercion. Each CAST that
/// the user wrote has become a [`CheckedCast`], to tell it from those that coercion adds.
pub(super) fn with_final_types(state: &SessionState, plan: LogicalPlan) -> Result<LogicalPlan> {
    let mark = |expr: Expr| match expr {
        Expr::Cast(Cast { expr, field }) | Expr::TryCast(TryCast { expr, field })
            if is_precise(field.data_type(), &DataType::Float32) =>
        {
            Ok(Transformed::yes(
                ScalarUDF::from(CheckedCast::new(field.data_type().clone(), false))
                    .call(vec![*expr]),
            ))
        }
        other => Ok(Transformed::no(other)),
    };
    let marked = plan.transform_up_with_subqueries(|plan| match plan {
        LogicalPlan::Values(_) => plan.map_expressions(|cell| match cell {
            // VALUES has cast the cells of each column to one type already, which is nobody's choice.
            Expr::Cast(cast)
                if cast
                    .expr
                    .get_type(&DFSchema::empty())
                    .is_ok_and(|from| from != *cast.field.data_type()) =>
            {
                (*cast.expr).transform_up(mark)
            }
            other => other.transform_up(mark),
        }),
        other => rewrite_named(other, |expr| expr.transform_up(mark)),
    })?;
    spool::inlined(state.analyzer().execute_and_check(
        marked.data,
        state.config_options(),
        |_, _| {},
    )?)
}

/// Whether storing in `column` could narrow anything.
pub(super) fn is_narrow(column: &Field) -> bool {
    matches!(
        innermost(column.data_type()),
        DataType::Float16 | DataType::Float32 | DataType::Struct(_)
    )
}

/// Whether a column of `plan` derives from a column, parameter or CAST that is too precise for `target`. In doubt, it does.
pub(super) fn column_was_chosen(plan: &LogicalPlan, index: usize, target: &DataType) -> bool {
    if !is_precise(plan.schema().field(index).data_type(), target) {
        return false;
    }
    let over = |input: &LogicalPlan, expr: Option<&Expr>| {
        expr.is_none_or(|expr| was_chosen(expr, Some(input), target))
    };
    match plan {
        LogicalPlan::Projection(projection) => over(&projection.input, projection.expr.get(index)),
        LogicalPlan::Aggregate(aggregate) => {
            let first_aggregate = plan.schema().fields().len() - aggregate.aggr_expr.len();
            let keys = grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default();
            let expr = index
                .checked_sub(first_aggregate)
                .map_or(keys.get(index).copied(), |position| aggregate.aggr_expr.get(position));
            over(&aggregate.input, expr)
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            over(&distinct.input, distinct.select_expr.get(index))
        }
        LogicalPlan::Window(window) => {
            match index.checked_sub(window.input.schema().fields().len()) {
                Some(position) => over(&window.input, window.window_expr.get(position)),
                None => column_was_chosen(&window.input, index, target),
            }
        }
        LogicalPlan::Values(values) => {
            values.values.iter().any(|row| was_chosen(&row[index], None, target))
        }
        LogicalPlan::Unnest(unnest) => unnest
            .dependency_indices
            .get(index)
            .is_none_or(|&source| column_was_chosen(&unnest.input, source, target)),
        LogicalPlan::Join(_) => plan.inputs().into_iter().any(|input| {
            let column = plan.schema().qualified_field(index).into();
            input
                .schema()
                .maybe_index_of_column(&column)
                .is_some_and(|index| column_was_chosen(input, index, target))
        }),
        LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Sort(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::Union(_)
        | LogicalPlan::Distinct(Distinct::All(_)) => {
            plan.inputs().into_iter().any(|input| column_was_chosen(input, index, target))
        }
        LogicalPlan::TableScan(scan) => !is_text_file(scan),
        _ => true,
    }
}

/// Whether the user chose the precision of `expr`, an expression over the columns of `input`.
pub(super) fn was_chosen(expr: &Expr, input: Option<&LogicalPlan>, target: &DataType) -> bool {
    let no_columns = DFSchema::empty();
    let schema = input.map_or(&no_columns, |input| input.schema());
    let mut chosen = false;
    let walk = expr.apply(|part| {
        if part.get_type(schema).is_ok_and(|data_type| !is_precise(&data_type, target)) {
            return Ok(TreeNodeRecursion::Jump);
        }
        chosen |= match part {
            Expr::OuterReferenceColumn(..) => true,
            Expr::Column(column) => input
                .zip(schema.maybe_index_of_column(column))
                .is_none_or(|(input, index)| column_was_chosen(input, index, target)),
            Expr::ScalarSubquery(subquery) => column_was_chosen(&subquery.subquery, 0, target),
            other => {
                is_typed_placeholder(other)
                    || as_call::<CheckedCast>(other).is_some()
                    || as_call::<ArrowCastFunc>(other).is_some()
            }
        };
        Ok(TreeNodeRecursion::Continue)
    });
    chosen || walk.is_err()
}
