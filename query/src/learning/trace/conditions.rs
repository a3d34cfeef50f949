//! Conditions as masks, and CASE. Every branch is computed for every row, and a mask picks one.

use compute_bridge::{FloatType, Function, Tape, Var};
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{BinaryExpr, Case, Expr, Operator};

use super::calls::common_shape;
use super::expressions::Scope;
use super::term::{Halt, Term, all_of, mask, not};
use crate::learning::operand::columns_of;
use crate::types::convert;
use crate::types::tensor::Shape;

/// Where it is neither true nor false, it is NULL.
pub(super) struct Condition<'t> {
    pub is_true: Outcome<'t>,
    is_false: Outcome<'t>,
}

/// The rows for which a condition has one value, and what is known of them whatever the parameters are.
pub(super) struct Outcome<'t> {
    pub mask: Var<'t>,
    /// The only rows that can have it. `None` is all.
    pub may: Option<BooleanBuffer>,
    /// Rows that do have it. `None` is no row.
    must: Option<BooleanBuffer>,
}

impl<'t> Outcome<'t> {
    fn known(tape: &'t Tape, rows: BooleanBuffer) -> Self {
        Self { mask: mask(tape, &rows), may: Some(rows.clone()), must: Some(rows) }
    }

    fn both(self, other: Self) -> Self {
        Self {
            mask: self.mask * other.mask,
            may: self.may.into_iter().chain(other.may).reduce(|a, b| &a & &b),
            must: self.must.zip(other.must).map(|(a, b)| &a & &b),
        }
    }

    fn either(self, other: Self) -> Self {
        Self {
            mask: self.mask.apply(Function::Maximum, other.mask),
            may: self.may.zip(other.may).map(|(a, b)| &a | &b),
            must: self.must.into_iter().chain(other.must).reduce(|a, b| &a | &b),
        }
    }

    /// The only rows that can lack it.
    fn may_not(&self) -> Option<BooleanBuffer> {
        self.must.as_ref().map(|rows| !rows)
    }
}

impl<'t> Condition<'t> {
    fn new(holds: Var<'t>, valid: Option<Var<'t>>) -> Self {
        let [is_true, is_false] = [holds, not(holds)].map(|it| Outcome {
            mask: valid.map_or(it, |valid| it.masked(valid)),
            may: None,
            must: None,
        });
        Self { is_true, is_false }
    }

    fn negated(self) -> Self {
        Self { is_true: self.is_false, is_false: self.is_true }
    }

    fn and(self, other: Self) -> Self {
        Self {
            is_true: self.is_true.both(other.is_true),
            is_false: self.is_false.either(other.is_false),
        }
    }

    /// As a column.
    pub fn term(self) -> Term<'t> {
        let (is_true, is_false) = (self.is_true.mask, self.is_false.mask);
        Term::new(is_true, Shape::Scalar).only(Some(is_true + is_false))
    }
}

impl<'t> Scope<'_, '_, '_, 't> {
    /// It is computed on the tape if it can be, so that it follows the parameters from step to step.
    pub fn condition(&self, expr: &Expr) -> Result<Condition<'t>, Halt> {
        match if self.is_on_tape(expr) { self.comparison(expr) } else { Ok(None) } {
            Ok(Some(condition)) => return Ok(condition),
            Err(Halt::Failed(cause)) => return Err(cause.into()),
            Ok(None) | Err(Halt::NoDerivative(_)) => {}
        }
        let values = convert(&self.values(expr)?, &DataType::Boolean)?;
        let (tape, values) = (self.tracer.tape, values.as_boolean());
        let [is_true, is_false] = [values.values().clone(), !values.values()].map(|rows| {
            Outcome::known(tape, values.nulls().map_or(rows.clone(), |valid| &rows & valid.inner()))
        });
        Ok(Condition { is_true, is_false })
    }

    fn comparison(&self, expr: &Expr) -> Result<Option<Condition<'t>>, Halt> {
        use Operator::{And, Eq, Gt, GtEq, Lt, LtEq, NotEq, Or};
        Ok(Some(match expr {
            Expr::Alias(alias) => self.condition(&alias.expr)?,
            Expr::Not(inner) => self.condition(inner)?.negated(),
            Expr::IsNull(inner) => self.condition(&inner.clone().is_not_null())?.negated(),
            Expr::IsNotNull(inner) if self.type_of(inner)? != DataType::Boolean => {
                let valid = self.term(inner)?.valid;
                Condition::new(valid.unwrap_or(self.tracer.tape.number(1.0, FloatType::F32)), None)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: And, right }) => {
                let left = self.condition(left)?;
                let right = self.at_most(left.is_false.may_not().as_ref()).condition(right)?;
                left.and(right)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Or, right }) => {
                let left = self.condition(left)?;
                let right = self.at_most(left.is_true.may_not().as_ref()).condition(right)?;
                left.negated().and(right.negated()).negated()
            }
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Eq | NotEq | Lt | LtEq | Gt | GtEq),
                right,
            }) if self.type_of(left)?.is_floating() => {
                let (a, b) = (self.term(left)?, self.term(right)?);
                let holds = match op {
                    Eq | NotEq => a.values.apply(Function::Equal, b.values),
                    Lt | GtEq => a.values.apply(Function::Less, b.values),
                    _ => b.values.apply(Function::Less, a.values),
                };
                let condition = Condition::new(holds, all_of([a.valid, b.valid]));
                if matches!(op, NotEq | GtEq | LtEq) { condition.negated() } else { condition }
            }
            _ => {
                return Ok(self
                    .referred(expr)?
                    .map(|term| Condition::new(term.values, term.valid)));
            }
        }))
    }

    pub fn case(&self, case: &Case, float: FloatType) -> Result<Term<'t>, Halt> {
        let (mut scope, mut is_left, mut branches) = (self.clone(), None::<Var<'t>>, Vec::new());
        for (when, then) in &case.when_then_expr {
            let test = case
                .expr
                .as_ref()
                .map_or_else(|| Expr::clone(when), |it| Expr::clone(it).eq(Expr::clone(when)));
            let is_true = scope.condition(&test)?.is_true;
            let own = scope.at_most(is_true.may.as_ref()).term_as(then, float)?;
            branches.push((own, all_of([is_left, Some(is_true.mask)])));
            is_left = all_of([is_left, Some(not(is_true.mask))]);
            scope = scope.at_most(is_true.may_not().as_ref());
        }
        if let Some(otherwise) = &case.else_expr {
            branches.push((scope.term_as(otherwise, float)?, is_left));
        }
        let may_be_null =
            case.else_expr.is_none() || branches.iter().any(|(term, _)| term.valid.is_some());
        let term = one_of(
            "CASE",
            &Vec::from_iter(branches.into_iter().map(|(term, is_taken)| term.only(is_taken))),
        )?;
        Ok(Term { valid: term.valid.filter(|_| may_be_null), ..term })
    }
}

/// The one of `branches` that is not NULL in each row. No row has several.
pub(super) fn one_of<'t>(name: &str, branches: &[Term<'t>]) -> Result<Term<'t>> {
    let shape = common_shape(name, branches)?;
    let values = branches[1..].iter().fold(branches[0].or_zeros(), |sum, it| sum + it.or_zeros());
    let valid = branches.iter().map(|it| it.valid).reduce(|a, b| Some(a? + b?)).flatten();
    Ok(Term::new(values.widen(columns_of(shape)), shape).only(valid))
}
