//! Translates an expression over the distance into a [`Score`], which the kernel can bound.
//!
//! Only functions that give NULL for a NULL are taken.

use compute_bridge::{Function, Metric, Score};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};

use super::conditions::{distance_column, is_of, reads_distance};
use super::pairing::Pairing;
use crate::exprs::{CheckedCast, as_call, has_placeholder};

/// More would make a shader slow to compile.
const MOST_PARTS: usize = 64;
/// Rounding to this many places is lost in the margin that every step has for a rounding to FLOAT.
const FLOAT_PLACES: i8 = 30;
/// Two decimals of this many digits are two DOUBLEs.
const MOST_DIGITS: u8 = 15;

pub(super) struct Scorer<'a> {
    /// Its sides are the items, and the queries.
    pairs: &'a Pairing,
    columns: &'a DFSchema,
    /// Of each side, as DOUBLEs.
    pub terms: [Vec<Expr>; 2],
    parts: usize,
}

/// Whether `score` falls as the distance rises, if it orders pairs exactly as the distance does.
pub(super) fn as_signed_distance(score: &Expr, metric: Metric) -> Option<bool> {
    match score {
        Expr::Negative(value) => as_signed_distance(value, metric).map(|falls| !falls),
        // A cosine distance is 1 - c for a DOUBLE c, so taking it from 1 again rounds nothing.
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Minus, right })
            if metric == Metric::Cosine
                && left.as_literal() == Some(&ScalarValue::Float64(Some(1.0))) =>
        {
            (**right == distance_column()).then_some(true)
        }
        other => (*other == distance_column()).then_some(false),
    }
}

impl<'a> Scorer<'a> {
    pub fn new(pairs: &'a Pairing, columns: &'a DFSchema) -> Self {
        Self { pairs, columns, terms: Default::default(), parts: 0 }
    }

    /// `expr` as a score, and as a DOUBLE that has its order.
    pub fn score(&mut self, expr: &Expr) -> Option<(Score, Expr)> {
        let known = self.terms.clone();
        let score = self.translate(expr).zip(self.as_double(expr));
        if score.is_none() {
            self.terms = known;
        }
        score
    }

    /// A score that is above zero only where one of `conditions` fails.
    pub fn cutoff(&mut self, conditions: &[Expr]) -> Option<Score> {
        let margin = |condition: &Expr| {
            let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
            let (less, more) = match op {
                Operator::Lt | Operator::LtEq | Operator::Eq => (left, right),
                Operator::Gt | Operator::GtEq => (right, left),
                _ => return None,
            };
            let excess =
                Score::Call(Function::Subtract, vec![self.score(less)?.0, self.score(more)?.0]);
            // Against a constant, one side is enough: a monotonic cutoff is cheaper to screen.
            let is_two_sided = *op == Operator::Eq && right.any_column_refs();
            Some(if is_two_sided { Score::Call(Function::Abs, vec![excess]) } else { excess })
        };
        let margins = conditions.iter().filter(|it| reads_distance(it)).filter_map(margin);
        margins.reduce(|a, b| Score::Call(Function::Maximum, vec![a, b]))
    }

    fn as_double(&self, expr: &Expr) -> Option<Expr> {
        match expr.get_type(self.columns).ok()? {
            DataType::Float64 => Some(expr.clone()),
            DataType::Decimal128(digits, _) if digits > MOST_DIGITS => None,
            other => (other.is_numeric()).then(|| cast(expr.clone(), DataType::Float64)),
        }
    }

    fn translate(&mut self, expr: &Expr) -> Option<Score> {
        self.parts += 1;
        let is_of_items = is_of(expr, &self.pairs.sides[0]);
        match expr {
            _ if self.parts > MOST_PARTS => None,
            _ if *expr == distance_column() => Some(Score::Distance),
            // Each difference is rounded, and then the norm.
            _ if self.pairs.is_own_norm(expr) => {
                let round = |value| Score::Rounded(Box::new(value), FLOAT_PLACES);
                Some(round(round(Score::Distance)))
            }
            // As a term, a norm would hide the distance, and pairs without one would be dropped.
            _ if expr.any_column_refs() && reads_distance(expr) => self.operation(expr),
            _ if !expr.any_column_refs() || is_of(expr, &self.pairs.sides[1]) => {
                self.term(1, expr).map(Score::Query)
            }
            // The items' terms can be kept for the next query, if they hold none of its arguments.
            _ if is_of_items && !has_placeholder(expr) => self.term(0, expr).map(Score::Item),
            _ => self
                .operation(expr)
                .or_else(|| is_of_items.then(|| self.term(0, expr).map(Score::Item))?),
        }
    }

    fn term(&mut self, side: usize, expr: &Expr) -> Option<usize> {
        let (value, terms) = (self.as_double(expr)?, &mut self.terms[side]);
        terms.iter().position(|known| *known == value).or_else(|| {
            terms.push(value);
            Some(terms.len() - 1)
        })
    }

    fn operation(&mut self, expr: &Expr) -> Option<Score> {
        let data_type = expr.get_type(self.columns).ok()?;
        let (name, operands) = match expr {
            Expr::Cast(it) => {
                return match data_type {
                    DataType::Float64 => self.translate(&it.expr),
                    DataType::Float32 => self.rounded(&it.expr, FLOAT_PLACES),
                    DataType::Decimal128(_, places) => self.rounded(&it.expr, places),
                    other => other.is_integer().then(|| self.rounded(&it.expr, 0))?,
                };
            }
            _ if !matches!(data_type, DataType::Float32 | DataType::Float64) => return None,
            _ if let Some((_, [value])) = as_call::<CheckedCast>(expr) => {
                return self.rounded(value, FLOAT_PLACES);
            }
            Expr::Negative(value) => ("-".into(), vec![&**value]),
            Expr::BinaryExpr(it) => (it.op.to_string(), vec![&*it.left, &*it.right]),
            Expr::ScalarFunction(call) => (call.name().into(), call.args.iter().collect()),
            _ => return None,
        };
        match (&*name, &operands[..]) {
            ("floor" | "ceil" | "trunc", [value]) => self.rounded(value, 0),
            ("round" | "trunc", [value, places]) => {
                match places.as_literal()?.cast_to(&DataType::Int8).ok()? {
                    ScalarValue::Int8(Some(places)) => self.rounded(value, places),
                    _ => None,
                }
            }
            _ => {
                let fits =
                    |it: &&Function| it.name() == name && it.parameters().len() == operands.len();
                let function = *Function::ALL.iter().find(fits)?;
                Some(Score::Call(
                    function,
                    operands.into_iter().map(|it| self.translate(it)).collect::<Option<_>>()?,
                ))
            }
        }
    }

    fn rounded(&mut self, value: &Expr, places: i8) -> Option<Score> {
        Some(Score::Rounded(Box::new(self.translate(value)?), places))
    }
}
