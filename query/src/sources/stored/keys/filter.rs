//! The keys that a filter asks for.

use std::sync::Arc;

use core_db::Table;
use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, InListExpr, Literal};

use super::Keys;

/// More keys than this are found sooner by a scan.
const MOST_KEYS: usize = 1024;

type Condition = Arc<dyn PhysicalExpr>;

/// The columns of one of the table's keys, and all values of them that can pass `filter`.
pub(crate) fn wanted_by<'a>(filter: &Condition, table: &'a Table) -> Option<(&'a [usize], Keys)> {
    table.keys().find_map(|key| {
        let typed = |&column: &usize| (column, table.schema().field(column).data_type());
        let lists = key.columns.iter().map(|column| values_of(typed(column), filter));
        let lists = lists.collect::<Option<Vec<_>>>()?;
        let count = lists.iter().try_fold(1, |count, list| {
            Some(count * list.len()).filter(|count| (1..=MOST_KEYS).contains(count))
        })?;
        // Each combination of the columns' values, as the digits of a counter.
        let mut period = 1;
        let column = |(list, column): (&Vec<ScalarValue>, &usize)| -> Option<ArrayRef> {
            let values = (0..count).map(|at| list[at / period % list.len()].clone());
            let values = ScalarValue::iter_to_array(values).ok()?;
            period *= list.len();
            // A value that the column cannot hold becomes NULL, which finds no row.
            cast(&values, typed(column).1).ok()
        };
        let columns = lists.iter().zip(&key.columns).map(column).collect::<Option<Vec<_>>>()?;
        Some((&key.columns[..], Keys::new(&columns).ok()?))
    })
}

/// The only values of `column` with which a row can pass `filter`.
fn values_of(column: (usize, &DataType), filter: &Condition) -> Option<Vec<ScalarValue>> {
    let literal = |it: &Condition| Some(it.downcast_ref::<Literal>()?.value().clone());
    if let Some(among) = filter.downcast_ref::<InListExpr>() {
        let is_test = !among.negated() && is_column(column, among.expr());
        return is_test.then(|| among.list().iter().map(literal).collect())?;
    }
    let binary = filter.downcast_ref::<BinaryExpr>()?;
    let (left, right) = (binary.left(), binary.right());
    match binary.op() {
        Operator::And => values_of(column, left).or_else(|| values_of(column, right)),
        Operator::Or => Some([values_of(column, left)?, values_of(column, right)?].concat()),
        Operator::Eq if is_column(column, left) => Some(vec![literal(right)?]),
        Operator::Eq if is_column(column, right) => Some(vec![literal(left)?]),
        _ => None,
    }
}

/// Whether `expr` is the column, in a type that keeps its values apart.
fn is_column((column, stored): (usize, &DataType), expr: &Condition) -> bool {
    match expr.downcast_ref::<CastExpr>() {
        Some(cast) => {
            let is_alike = [DataType::is_integer, DataType::is_string]
                .iter()
                .any(|is_of_kind| is_of_kind(stored) && is_of_kind(cast.cast_type()));
            is_alike && is_column((column, stored), cast.expr())
        }
        None => expr.downcast_ref::<Column>().is_some_and(|it| it.index() == column),
    }
}
