//! Translates expressions over a pair into the steps of a [`PairFormula`], which give the same values.
//!
//! A truth value is 1 or 0. Nothing here is ever NULL: the operator refuses terms that are.

use compute_bridge::{Function, OnGpu, PairStep};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Case, Expr, ExprSchemable, Operator, lit};

use super::conditions::{distance_column, is_of};
use super::pairing::Pairing;
use crate::compat::values::uncanonical;

/// More would make a shader slow to compile.
const MOST_STEPS: usize = 96;

pub(super) struct Translation<'a> {
    pairs: &'a Pairing,
    columns: &'a DFSchema,
    /// Which side of the pairs has the queries.
    queries: usize,
    /// Of the items, and of the queries.
    pub terms: [Vec<Expr>; 2],
    pub steps: Vec<PairStep>,
    /// The steps whose sums are not finite if SQL would have raised an error, which a later step could hide.
    pub checks: Vec<usize>,
    /// Whether SQL evaluates the part in hand for a pair.
    gate: Option<usize>,
    /// Whether a last bit could turn a comparison.
    is_compared: bool,
}

pub(super) fn position_in<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

impl<'a> Translation<'a> {
    pub fn new(pairs: &'a Pairing, columns: &'a DFSchema, queries: usize) -> Self {
        Self {
            pairs,
            columns,
            queries,
            terms: Default::default(),
            steps: Vec::new(),
            checks: Vec::new(),
            gate: None,
            is_compared: false,
        }
    }

    fn push(&mut self, step: PairStep) -> Option<usize> {
        (self.steps.len() < MOST_STEPS).then(|| position_in(&mut self.steps, step))
    }

    fn call(&mut self, function: Function, a: usize, b: usize) -> Option<usize> {
        self.push(PairStep::Call(function, [a, b]))
    }

    fn not(&mut self, truth: usize) -> Option<usize> {
        let one = self.value(&lit(1.0))?;
        self.call(Function::Subtract, one, truth)
    }

    /// `value` where `condition` holds, and otherwise 0.
    pub fn gated(&mut self, condition: Option<usize>, value: &Expr) -> Option<usize> {
        let Some(condition) = condition else { return self.value(value) };
        let (outer, both) = (self.gate, self.within_gate(condition)?);
        self.gate = Some(both);
        let value = self.value(value)?;
        self.gate = outer;
        self.call(Function::Gate, condition, value)
    }

    fn within_gate(&mut self, step: usize) -> Option<usize> {
        self.gate.map_or(Some(step), |gate| self.call(Function::Gate, gate, step))
    }

    pub fn value(&mut self, expr: &Expr) -> Option<usize> {
        let data_type = expr.get_type(self.columns).ok()?;
        let is_of_queries = !expr.any_column_refs() || is_of(expr, &self.pairs.sides[self.queries]);
        if is_of_queries || is_of(expr, &self.pairs.sides[1 - self.queries]) {
            let is_number = data_type.is_integer() || data_type.is_floating();
            (is_number || data_type == DataType::Boolean).then_some(())?;
            let term = position_in(&mut self.terms[usize::from(is_of_queries)], expr.clone());
            return self.push(if is_of_queries {
                PairStep::Query(term)
            } else {
                PairStep::Item(term)
            });
        }
        let exact = match (expr, &data_type) {
            (Expr::Case(Case { expr: None, when_then_expr, else_expr: Some(other) }), _) => {
                let [(condition, value)] = &when_then_expr[..] else { return None };
                let holds = self.value(condition)?;
                let fails = self.not(holds)?;
                let parts = [self.gated(Some(holds), value)?, self.gated(Some(fails), other)?];
                return self.call(Function::Add, parts[0], parts[1]);
            }
            (Expr::Cast(it), to) if to.is_signed_integer() => {
                (it.expr.get_type(self.columns).ok()? == DataType::Boolean
                    || self.is_tally(&it.expr))
                .then_some(())?;
                return self.value(&it.expr);
            }
            (_, DataType::Boolean) => return self.truth(expr),
            (_, DataType::Float32 | DataType::Float64) => self.arithmetic(expr)?,
            _ => return None,
        };
        if data_type == DataType::Float32 {
            self.push(PairStep::Rounded(exact))
        } else {
            Some(exact)
        }
    }

    /// Whether `expr` is an integer so small that a DOUBLE holds its sum over any pairs.
    pub fn is_tally(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Literal(ScalarValue::Int64(Some(value)), _) => (-1..=1).contains(value),
            Expr::Cast(it) if it.field.data_type().is_signed_integer() => {
                it.expr.get_type(self.columns).is_ok_and(|it| it == DataType::Boolean)
                    || self.is_tally(&it.expr)
            }
            Expr::Case(it) => {
                let values = it.when_then_expr.iter().map(|(_, value)| value).chain(&it.else_expr);
                values.into_iter().all(|value| self.is_tally(value))
            }
            _ => false,
        }
    }

    fn truth(&mut self, expr: &Expr) -> Option<usize> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = expr else {
            let Expr::Not(operand) = expr else { return None };
            return self.value(operand).and_then(|truth| self.not(truth));
        };
        let was_compared = std::mem::replace(&mut self.is_compared, true);
        let [a, b] = [left, right].map(|it| self.value(&uncanonical(Expr::clone(it))));
        let (a, b) = (a?, b?);
        self.is_compared = was_compared;
        // Unlike `Equal`, `Less` orders NaN as SQL does.
        let (truth, is_negated) = match op {
            Operator::And => (self.call(Function::Multiply, a, b)?, false),
            Operator::Or => (self.call(Function::Maximum, a, b)?, false),
            Operator::Lt | Operator::GtEq => {
                (self.call(Function::Less, a, b)?, *op == Operator::GtEq)
            }
            Operator::Gt | Operator::LtEq => {
                (self.call(Function::Less, b, a)?, *op == Operator::LtEq)
            }
            Operator::NotEq | Operator::Eq => {
                let orders = [self.call(Function::Less, a, b)?, self.call(Function::Less, b, a)?];
                (self.call(Function::Add, orders[0], orders[1])?, *op == Operator::Eq)
            }
            _ => return None,
        };
        if is_negated { self.not(truth) } else { Some(truth) }
    }

    /// In f64. Rounding that to FLOAT gives what arithmetic in FLOAT does.
    fn arithmetic(&mut self, expr: &Expr) -> Option<usize> {
        let (name, operands) = match expr {
            _ if *expr == distance_column() => {
                return (!self.pairs.is_implied).then(|| self.push(PairStep::Distance))?;
            }
            _ if self.pairs.is_own_norm(expr) => return self.push(PairStep::Distance),
            Expr::Cast(it) => return self.value(&it.expr),
            Expr::Negative(value) => ("-".into(), vec![&**value]),
            Expr::BinaryExpr(it) => (it.op.to_string(), vec![&*it.left, &*it.right]),
            Expr::ScalarFunction(call) => (call.name().into(), call.args.iter().collect()),
            _ => return None,
        };
        let fits = |it: &&Function| it.name() == name && it.parameters().len() == operands.len();
        let function = *Function::ALL.iter().find(fits).filter(|it| **it != Function::Round)?;
        let is_two =
            |it: &ScalarValue| it.cast_to(&DataType::Float64).is_ok_and(|it| it == 2.0.into());
        let first = self.value(operands[0])?;
        if function == Function::Power && operands[1].as_literal().is_some_and(is_two) {
            return self.call(Function::Multiply, first, first);
        }
        let is_exact = function.wgsl().1 == OnGpu::Exact || function == Function::Divide;
        (is_exact || !self.is_compared).then_some(())?;
        let second = self.value(operands[operands.len() - 1])?;
        let step = self.call(function, first, second)?;
        if matches!(function, Function::Sqrt | Function::Ln | Function::Power) {
            let check = self.within_gate(step)?;
            self.checks.push(check);
        }
        Some(step)
    }
}
