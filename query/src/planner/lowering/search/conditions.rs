//! Sorts the conditions on the pairs into keys, which the kernel compares itself, and the rest.

use compute_bridge::{Function, RowFunction};
use datafusion::common::Column;
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator};

use super::DISTANCE;
use crate::exprs::build::holds;
use crate::exprs::{any_part, as_call};
use crate::functions::{Elementwise, SimpleFunction};
use crate::operators::search::KeyTest;
use crate::planner::lowering::is_exact_key;

pub(super) fn distance_column() -> Expr {
    Expr::Column(Column::new_unqualified(DISTANCE))
}

pub(super) fn reads_distance(expr: &Expr) -> bool {
    let is_column = |part: &Expr| matches!(part, Expr::Column(column) if column.name == DISTANCE);
    any_part(expr, |part| is_column(part) || as_difference_norm(part).is_some())
}

/// The operands of `norm(a - b)`. It rounds each difference, and so is not quite `l2_distance(a, b)`.
pub(super) fn as_difference_norm(expr: &Expr) -> Option<[&Expr; 2]> {
    let (outer, [difference]) = as_call::<SimpleFunction>(expr)? else { return None };
    let (inner, [a, b]) = as_call::<Elementwise>(difference)? else { return None };
    (outer.is(RowFunction::Norm.name()) && inner.function == Function::Subtract).then_some([a, b])
}

/// Whether `expr` reads columns, and only those of `plan`.
pub(super) fn is_of(expr: &Expr, plan: &LogicalPlan) -> bool {
    expr.any_column_refs() && expr.column_refs().iter().all(|column| holds(plan.schema(), column))
}

/// The operands of `condition`, in the order of `sides`, if it applies `test` to a value of each.
pub(super) fn as_key(
    condition: &Expr,
    test: Operator,
    sides: [&LogicalPlan; 2],
) -> Option<[Expr; 2]> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let fits = |[a, b]: &[&Expr; 2]| is_of(a, sides[0]) && is_of(b, sides[1]);
    let spellings = [([&**left, &**right], Some(*op)), ([right, left], op.swap())];
    let ([a, b], _) =
        spellings.into_iter().find(|(operands, op)| fits(operands) && *op == Some(test))?;
    let (a_type, b_type) =
        (a.get_type(sides[0].schema()).ok()?, b.get_type(sides[1].schema()).ok()?);
    let is_ordering = matches!(test, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    let is_comparable =
        if is_ordering { is_exact_key(a, sides[0].schema()) } else { !a_type.is_nested() };
    (a_type == b_type && is_comparable).then(|| [a.clone(), b.clone()])
}

/// Takes the keys out of `conditions`: all equalities, or else one inequality if rows `may_be_dropped` for a NULL in it.
pub(super) fn take_keys(
    conditions: &mut Vec<Expr>,
    sides: [&LogicalPlan; 2],
    may_be_dropped: bool,
) -> (KeyTest, [Vec<Expr>; 2]) {
    let (one, ordered) = (usize::from(may_be_dropped), |is_greater, or_equal| KeyTest::Ordered {
        is_greater,
        or_equal,
    });
    let tests = [
        (Operator::Eq, KeyTest::Equal, usize::MAX),
        (Operator::IsNotDistinctFrom, KeyTest::NotDistinct, usize::MAX),
        (Operator::Lt, ordered(false, false), one),
        (Operator::LtEq, ordered(false, true), one),
        (Operator::Gt, ordered(true, false), one),
        (Operator::GtEq, ordered(true, true), one),
        (Operator::NotEq, KeyTest::Unequal, one),
    ];
    for (operator, test, most) in tests {
        let taken =
            conditions.extract_if(.., |it| as_key(it, operator, sides).is_some()).take(most);
        let keys = taken.filter_map(|it| as_key(&it, operator, sides)).map(|[a, b]| (a, b));
        let (of_items, of_queries): (Vec<_>, Vec<_>) = keys.unzip();
        if !of_items.is_empty() {
            return (test, [of_items, of_queries]);
        }
    }
    (KeyTest::Equal, Default::default())
}
