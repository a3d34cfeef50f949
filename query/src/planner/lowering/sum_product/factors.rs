//! Splits the argument of an aggregate into factors that each read one table.

use datafusion::arrow::datatypes::DataType;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator, lit};

use super::joins::Joined;
use crate::exprs::any_part;
use crate::operators::sum_product::{Factor, Function, Total};
use crate::planner::lowering::inspect::is_call_to;

const NOT_A_PRODUCT: &str =
    "an aggregate's argument is not a product of values from one table each";

/// Whether `aggregate` adds up something in which numbers of different tables are multiplied or divided.
pub(super) fn has_product(aggregate: &Expr, joined: &Joined<'_>) -> bool {
    let is_product = |part: &Expr| {
        matches!(part, Expr::BinaryExpr(it) if matches!(it.op, Operator::Multiply | Operator::Divide))
            && joined.table_of(part).is_none()
    };
    (is_call_to::<Sum>(aggregate) || is_call_to::<Avg>(aggregate))
        && any_part(aggregate, is_product)
}

pub(super) fn factorise(
    aggregate: &Expr,
    joined: &Joined<'_>,
) -> Result<Total<Expr>, &'static str> {
    let unknown = "an aggregate is none of sum, avg and count, or has DISTINCT or an ORDER BY";
    let Expr::AggregateFunction(call) = aggregate else { return Err(unknown) };
    let ([argument], false, []) =
        (&call.params.args[..], call.params.distinct, &call.params.order_by[..])
    else {
        return Err(unknown);
    };
    let function = match () {
        () if is_call_to::<Count>(aggregate) => Function::Count,
        () if is_call_to::<Avg>(aggregate) => Function::Avg,
        () if !is_call_to::<Sum>(aggregate) => return Err(unknown),
        () if joined.type_of(aggregate).is_integer() => Function::IntegerSum,
        () => Function::Sum,
    };
    let total = Total { function, factors: Vec::new(), limits: Vec::new() };
    let mut splitter = Splitter { joined, total };
    if function != Function::Count || joined.table_of(argument).is_none() {
        splitter.split(argument, false)?;
    } else if argument.as_literal().is_none_or(|value| value.is_null()) {
        splitter.require(argument.clone().is_not_null())?;
    }
    for condition in call.params.filter.iter().flat_map(|filter| split_conjunction(filter)) {
        splitter.require(condition.clone())?;
    }
    Ok(splitter.total)
}

struct Splitter<'a> {
    joined: &'a Joined<'a>,
    total: Total<Expr>,
}

impl Splitter<'_> {
    /// Makes the term NULL unless `condition` holds.
    fn require(&mut self, condition: Expr) -> Result<(), &'static str> {
        let one_if = Case::new(None, vec![(Box::new(condition), Box::new(lit(1.0)))], None);
        self.split(&Expr::Case(one_if), false).or(Err("a FILTER depends on more than one table"))
    }

    fn split(&mut self, expr: &Expr, is_divisor: bool) -> Result<(), &'static str> {
        let (own, first) = (self.joined.type_of(expr), self.total.factors.len());
        if !own.is_integer() && !own.is_floating() {
            return Err("only integers and floats are multiplied; CAST decimals to DOUBLE");
        } else if let Some((table, value)) = self.joined.localise(expr) {
            self.total.factors.push(Factor { table, value, is_divisor, is_distributed: false });
            return Ok(());
        } else if own.is_integer() && is_divisor {
            // An integer product of 0 has no sign, but its factors would give the infinity one.
            return Err("a divisor is a product of integers from several tables");
        }
        match expr {
            Expr::BinaryExpr(BinaryExpr { op: Operator::Divide, .. }) if own.is_integer() => {
                return Err("a division of integers rounds each term; CAST one side to DOUBLE");
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::Multiply | Operator::Divide),
                right,
            }) => {
                self.split(left, is_divisor)?;
                self.split(right, is_divisor != (*op == Operator::Divide))?;
            }
            Expr::Negative(operand) => {
                self.split(&lit(-1.0), false)?;
                self.split(operand, is_divisor)?;
            }
            Expr::Cast(cast) if keeps_values(&self.joined.type_of(&cast.expr), &own) => {
                self.split(&cast.expr, is_divisor)?;
            }
            _ => return Err(NOT_A_PRODUCT),
        }
        if let (true, Some(bytes)) = (own.is_integer(), own.primitive_width()) {
            // A product near 2⁶³ is rounded in f64, so the widest types get a margin.
            let bits = (8 * bytes - usize::from(own.is_signed_integer())).min(62);
            self.total.limits.push((first..self.total.factors.len(), (1 << bits) - 1));
        }
        Ok(())
    }
}

/// Whether a cast changes no value that is in range, beyond the rounding of an integer to a float.
fn keeps_values(from: &DataType, to: &DataType) -> bool {
    match to {
        DataType::Float64 => true,
        DataType::Float32 => from.is_integer(),
        _ if to.is_signed_integer() => from.is_integer(),
        _ => to.is_integer() && from.is_unsigned_integer(),
    }
}
