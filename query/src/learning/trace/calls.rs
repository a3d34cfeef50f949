//! Operators and scalar functions on the tape.

use compute_bridge::{FloatType, Function, Metric, RowFunction};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{BinaryExpr, Cast, Expr, Operator, TryCast};

use super::conditions::one_of;
use super::expressions::Scope;
use super::term::{Derived, Halt, Term, all_of, is_positive, not};
use crate::exprs::{CheckedCast, as_call};
use crate::functions::{Distance, Elementwise, GemmFunction, Slice};
use crate::types::tensor::{Shape, TensorType};

/// The shape of those `terms` that are no scalars.
pub(super) fn common_shape<'s, 't: 's>(
    name: &str,
    terms: impl IntoIterator<Item = &'s Term<'t>>,
) -> Result<Shape> {
    terms.into_iter().try_fold(Shape::Scalar, |known, term| match (known, term.shape) {
        (Shape::Scalar, shape) | (shape, Shape::Scalar) => Ok(shape),
        (a, b) if a == b => Ok(a),
        (a, b) => exec_err!("{name}: the shapes {a} and {b} differ"),
    })
}

impl<'t> Scope<'_, '_, '_, 't> {
    /// `expr`, whose values are floats, from the terms of its operands.
    pub fn derived(&self, expr: &Expr) -> Derived<'t> {
        let Some(TensorType { dtype: float, shape }) = TensorType::of(&self.type_of(expr)?) else {
            return Ok(None);
        };
        let cast = |inner: &Expr| {
            let term = self.term_as(inner, float)?;
            match shape.merged(term.shape.known()) {
                Some(_) => Ok(Some(term)),
                None => {
                    Err(exec_datafusion_err!("CAST: the shapes {} and {shape} differ", term.shape)
                        .into())
                }
            }
        };
        match expr {
            Expr::Alias(alias) => cast(&alias.expr),
            Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => cast(expr),
            Expr::Negative(inner) => self.elementwise(Function::Negate, &[inner], float),
            Expr::Case(case) => self.case(case, float).map(Some),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let function = match op {
                    Operator::Plus => Function::Add,
                    Operator::Minus => Function::Subtract,
                    Operator::Multiply => Function::Multiply,
                    Operator::Divide => Function::Divide,
                    _ => return Ok(None),
                };
                self.elementwise(function, &[left, right], float)
            }
            Expr::ScalarFunction(call)
                if as_call::<CheckedCast>(expr).is_some() || call.name() == "or_null" =>
            {
                cast(&call.args[0])
            }
            Expr::ScalarFunction(call) => self.call(expr, call, float),
            _ => Ok(None),
        }
    }

    pub fn terms(&self, exprs: &[Expr], float: FloatType) -> Result<Vec<Term<'t>>, Halt> {
        exprs.iter().map(|it| self.term_as(it, float)).collect()
    }

    fn elementwise(&self, function: Function, operands: &[&Expr], float: FloatType) -> Derived<'t> {
        if !function.is_differentiable() {
            return Ok(None);
        }
        let terms =
            operands.iter().map(|it| self.term_as(it, float)).collect::<Result<Vec<_>, _>>()?;
        Ok(Some(self.apply(function, &terms[0], &terms[terms.len() - 1])?))
    }

    /// `function` element by element, with a vector repeated for each row of a matrix.
    pub fn apply(&self, function: Function, a: &Term<'t>, b: &Term<'t>) -> Result<Term<'t>> {
        let repeated = |own: &Term<'t>, other: &Term<'t>| match (own.shape, other.shape) {
            (Shape::Vector(len), Shape::Matrix(_, columns)) if len == columns => {
                self.rearranged(own, other.shape, |at| at % len)
            }
            _ => Ok(own.clone()),
        };
        let (a, b) = (repeated(a, b)?, repeated(b, a)?);
        let shape = common_shape(function.name(), [&a, &b])?;
        let is_unary = function.parameters().len() == 1;
        Ok(a.with(a.values.apply(function, b.values), shape).only(b.valid.filter(|_| !is_unary)))
    }

    fn call(&self, expr: &Expr, call: &ScalarFunction, float: FloatType) -> Derived<'t> {
        let (name, arguments) = (call.name(), &call.args[..]);
        let is_it = |it: &&Function| it.name() == name && it.parameters().len() == arguments.len();
        if let Some(&function) = as_call::<Elementwise>(expr)
            .map(|it| &it.0.function)
            .or(Function::ALL.iter().find(is_it))
        {
            return self.elementwise(function, &Vec::from_iter(arguments), float);
        } else if let Some(&function) = RowFunction::ALL.iter().find(|it| it.name() == name) {
            return Ok(along_rows(function, &self.term_as(&arguments[0], float)?));
        } else if let Some((it, [a, b])) = as_call::<Distance>(expr) {
            let own = |it| Ok::<_, Halt>(TensorType::of(&self.type_of(it)?));
            let float = TensorType::widest([own(a)?, own(b)?].into_iter().flatten());
            return Ok(Some(distance(it, &self.term_as(a, float)?, &self.term_as(b, float)?)?));
        } else if let Some((it, _)) = as_call::<GemmFunction>(expr) {
            let terms = self.terms(arguments, float)?;
            let product = self.product([&terms[0], &terms[1]], it.transposed)?;
            return Ok(Some(
                terms.get(2).map_or(Ok(product.clone()), |bias| {
                    self.apply(Function::Add, &product, bias)
                })?,
            ));
        } else if let Some((it, [whole])) = as_call::<Slice>(expr) {
            let whole = self.term_as(whole, float)?;
            return Ok(Some(
                whole.with(whole.values.slice(it.range.clone()), Shape::Vector(it.range.len())),
            ));
        }
        let is_scalar = self.type_of(expr)?.is_floating();
        let logarithm = |term: &Term<'t>| term.values.map(Function::Ln);
        Ok(Some(match name {
            "log" | "log2" | "log10" => {
                let terms = self.terms(arguments, float)?;
                let (base, x) = (&terms[0], &terms[terms.len() - 1]);
                let fixed = x.values.number(if name == "log2" { 2f64 } else { 10.0 }.ln());
                x.with(
                    logarithm(x) / if terms.len() == 2 { logarithm(base) } else { fixed },
                    x.shape,
                )
                .only(base.valid)
            }
            "greatest" | "least" if is_scalar => {
                let function = if name == "least" { Function::Minimum } else { Function::Maximum };
                let terms = self.terms(arguments, float)?;
                let extreme = |a: Term<'t>, b: &Term<'t>| {
                    first_of(name, &[self.apply(function, &a, b)?, a, b.clone()])
                };
                terms[1..].iter().try_fold(terms[0].clone(), extreme)?
            }
            // No kernel has these, so each is its present value plus a linear term that is 0 now.
            "sin" | "cos" | "tan" | "sinh" | "cosh" | "atan" => {
                let x = self.term_as(&arguments[0], float)?;
                let now = |name| {
                    self.constant(&self.call_of(name, arguments.to_vec())?, float)
                        .map(|it| it.values)
                };
                let (one, fixed) = (x.values.number(1.0), x.values.detached());
                let slope = match name {
                    "sin" => now("cos")?,
                    "cos" => -now("sin")?,
                    "tan" => one / (now("cos")? * now("cos")?),
                    "sinh" => now("cosh")?,
                    "cosh" => now("sinh")?,
                    _ => one / (one + fixed * fixed),
                };
                x.with(now(name)? + (x.values - fixed) * slope, x.shape)
            }
            "coalesce" | "nvl" => first_of(name, &self.terms(arguments, float)?)?,
            "nullif" if is_scalar => {
                let is_equal =
                    self.condition(&arguments[0].clone().eq(arguments[1].clone()))?.is_true;
                self.term_as(&arguments[0], float)?.only(Some(not(is_equal.mask)))
            }
            _ => return self.rearrangement(name, arguments, float),
        }))
    }
}

/// The first of `terms` that is not NULL.
fn first_of<'t>(name: &str, terms: &[Term<'t>]) -> Result<Term<'t>> {
    let (mut is_left, mut branches) = (None, Vec::new());
    for term in terms {
        branches.push(term.clone().only(is_left));
        let Some(valid) = term.valid else { break };
        is_left = all_of([is_left, Some(not(valid))]);
    }
    one_of(name, &branches)
}

fn along_rows<'t>(function: RowFunction, x: &Term<'t>) -> Option<Term<'t>> {
    use RowFunction::{LogSoftmax, Norm, Normalize, Softmax};
    if !matches!((function, x.shape), (_, Shape::Vector(_)) | (Norm, Shape::Matrix(..))) {
        return None;
    }
    let values = x.values.along_rows(function);
    Some(match function {
        Normalize => {
            let has_length = is_positive(x.values.along_rows(Norm));
            x.with(values.masked(has_length), x.shape).only(Some(has_length))
        }
        Softmax | LogSoftmax => x.with(values, x.shape),
        _ => x.with(values, Shape::Scalar),
    })
}

fn distance<'t>(call: &Distance, a: &Term<'t>, b: &Term<'t>) -> Result<Term<'t>> {
    use RowFunction::{Norm, Sum};
    if a.shape != b.shape || a.shape == Shape::Scalar {
        return Err(call.unequal_lengths(a.shape.len(), b.shape.len()));
    }
    let (x, y, mut has_angle) = (a.values, b.values, None);
    let values = match call.metric {
        Metric::L1 => (x - y).map(Function::Abs).along_rows(Sum),
        Metric::L2 => (x - y).along_rows(Norm),
        Metric::Cosine => {
            let lengths = x.along_rows(Norm) * y.along_rows(Norm);
            has_angle = Some(is_positive(lengths));
            (x.number(1.0) - (x * y).along_rows(Sum) / lengths).masked(is_positive(lengths))
        }
        _ => (x * y).along_rows(Sum),
    };
    Ok(a.with(values, Shape::Scalar).only(b.valid).only(has_angle))
}
