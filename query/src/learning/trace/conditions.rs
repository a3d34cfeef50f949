//! Conditions as masks, and CASE. Every branch is computed for every row, and a mask picks one.

use compute_bridge::{FloatType, Function, Var};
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

/// Where neither mask is 1, it is NULL.
pub(super) struct Condition<'t> {
    pub is_true: Var<'t>,
    is_false: Var<'t>,
    /// The rows for which it is true, if it has been evaluated.
    pub rows: Option<BooleanBuffer>,
}

impl<'t> Condition<'t> {
    fn new(holds: Var<'t>, valid: Option<Var<'t>>) -> Self {
        let [is_true, is_false] =
            [holds, not(holds)].map(|it| valid.map_or(it, |valid| it.masked(valid)));
        Self { is_true, is_false, rows: None }
    }

    fn negated(self) -> Self {
        Self { is_true: self.is_false, is_false: self.is_true, rows: None }
    }

    fn and(self, other: Self) -> Self {
        Self {
            is_true: self.is_true * other.is_true,
            is_false: self.is_false.apply(Function::Maximum, other.is_false),
            rows: None,
        }
    }

    /// As a column.
    pub fn term(self) -> Term<'t> {
        Term::new(self.is_true, Shape::Scalar).only(Some(self.is_true + self.is_false))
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
        let valid = values.nulls().map(|nulls| nulls.inner());
        let rows = valid.map_or_else(|| values.values().clone(), |valid| values.values() & valid);
        let condition = Condition::new(mask(tape, &rows), valid.map(|valid| mask(tape, valid)));
        Ok(Condition { rows: Some(rows), ..condition })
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
                self.condition(left)?.and(self.condition(right)?)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Or, right }) => {
                self.condition(left)?.negated().and(self.condition(right)?.negated()).negated()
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
            let Condition { is_true, rows, .. } = scope.condition(&test)?;
            let own = rows.as_ref().map_or_else(|| scope.clone(), |rows| scope.within(rows));
            branches.push((own.term_as(then, float)?, all_of([is_left, Some(is_true)])));
            is_left = all_of([is_left, Some(not(is_true))]);
            scope = rows.map_or_else(|| scope.clone(), |rows| scope.within(&!&rows));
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
