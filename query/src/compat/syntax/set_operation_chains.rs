//! DataFusion plans a chain of set operations as a tree of that depth, and walks all of it at each
//! level. A few thousand overflow the stack.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/sql/src/set_expr.rs>

use datafusion::sql::sqlparser::ast::{Query, SetExpr, SetOperator, SetQuantifier, Values};

/// Shorter chains keep the plan that was written.
const LONGEST_KEPT: usize = 16;

type Operation = (SetOperator, SetQuantifier);

/// Regroups each run of one operation as a balanced tree, whose operands keep their order.
pub(crate) fn balance_set_operations(query: &mut Query) {
    // The last operation stays on top, where a recursive CTE must have it.
    if let SetExpr::SetOperation { left, right, .. } = &mut *query.body {
        balance(left);
        balance(right);
    }
}

fn balance(body: &mut SetExpr) {
    let no_rows = Values { explicit_row: false, value_keyword: false, rows: Vec::new() };
    let mut first = std::mem::replace(body, SetExpr::Values(no_rows));
    let mut steps = Vec::new();
    while let SetExpr::SetOperation { left, op, set_quantifier, mut right } = first {
        balance(&mut right);
        steps.push(((op, set_quantifier), *right));
        first = *left;
    }
    let is_long = steps.len() > LONGEST_KEPT;
    if is_long {
        // A UNION also removes the duplicates that the UNION ALLs just before it have kept.
        let mut is_distinct = false;
        for ((op, quantifier), _) in &mut steps {
            is_distinct = match (*op, *quantifier) {
                (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => true,
                (SetOperator::Union, SetQuantifier::All) => is_distinct,
                _ => false,
            };
            if is_distinct {
                *quantifier = SetQuantifier::Distinct;
            }
        }
    }
    let mut steps = steps.into_iter().rev().peekable();
    while let Some((operation, operand)) = steps.next() {
        let mut run = vec![operand];
        while let Some((_, operand)) = steps.next_if(|(next, _)| is_long && *next == operation) {
            run.push(operand);
        }
        // To take away each in turn is to take away their sum.
        let within = match operation {
            (SetOperator::Except, _) => (SetOperator::Union, SetQuantifier::All),
            other => other,
        };
        first = combine(first, operation, balanced(run, within));
    }
    *body = first;
}

fn balanced(mut operands: Vec<SetExpr>, operation: Operation) -> SetExpr {
    match operands.len() / 2 {
        0 => operands.remove(0),
        middle => {
            let later = operands.split_off(middle);
            combine(balanced(operands, operation), operation, balanced(later, operation))
        }
    }
}

fn combine(left: SetExpr, (op, set_quantifier): Operation, right: SetExpr) -> SetExpr {
    SetExpr::SetOperation { left: Box::new(left), op, set_quantifier, right: Box::new(right) }
}
