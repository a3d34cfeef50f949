//! Products, and the functions that pick elements or put them in other places.

use compute_bridge::{Constant, FloatType, Function, Reduce, RowFunction, Var};
use datafusion::arrow::array::{Array, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::Expr;

use super::calls::common_shape;
use super::expressions::Scope;
use super::term::{Derived, Term, mask};
use crate::exprs::as_call;
use crate::functions::{Arguments, Overload, Slice, fitted_shape};
use crate::learning::operand::columns_of;
use crate::types::tensor::Shape;
use crate::types::{OrFail, convert};

/// Up to this many distinct matrices each get a dense product.
const MOST_DENSE_PRODUCTS: usize = 32;

impl<'t> Scope<'_, '_, '_, 't> {
    /// A value of `shape`, whose element `at` is element `from(at)` of `x`.
    pub fn rearranged(
        &self,
        x: &Term<'t>,
        shape: Shape,
        from: impl Fn(usize) -> usize,
    ) -> Result<Term<'t>> {
        let (rows, len) = (x.values.shape().rows, shape.within_limit()?.len());
        self.tracer
            .memory
            .try_grow(rows.saturating_mul(len).saturating_mul(3 * size_of::<u32>()))?;
        let order = (0..rows * len).map(|at| (at / len * x.shape.len() + from(at % len)) as u32);
        let elements = self.tracer.take(x.values.reshape(None), &Vec::from_iter(order))?;
        Ok(x.with(elements.spread(rows * len).reshape(columns_of(shape)), shape))
    }

    fn transposed(&self, x: &Term<'t>) -> Result<Term<'t>> {
        let Shape::Matrix(rows, columns) = x.shape else { return Ok(x.clone()) };
        self.rearranged(x, x.shape.transposed(), |at| at % rows * columns + at / rows)
    }

    /// `gemm(a, b)`.
    pub fn product(&self, [a, b]: [&Term<'t>; 2], transposed: [bool; 2]) -> Result<Term<'t>> {
        let oriented = |term: &Term<'t>, side: usize| {
            if transposed[side] { term.shape.transposed() } else { term.shape }
        };
        let values = match (oriented(a, 0), oriented(b, 1)) {
            (Shape::Vector(k), Shape::Matrix(l, n)) if k == l => {
                Term::new(self.times(a.values, 1, b, transposed[1])?, Shape::Vector(n))
            }
            (Shape::Matrix(m, k), Shape::Vector(l)) if k == l => {
                Term::new(self.times(b.values, 1, a, !transposed[0])?, Shape::Vector(m))
            }
            (Shape::Matrix(m, k), Shape::Matrix(l, n)) if k == l => {
                let left = if transposed[0] { self.transposed(a)? } else { a.clone() }.values;
                let rows =
                    left.spread(left.shape().rows.max(b.values.shape().rows)).reshape(Some(k));
                Term::new(
                    self.times(rows, m, b, transposed[1])?.reshape(Some(m * n)),
                    Shape::Matrix(m, n),
                )
            }
            (a, b) => return exec_err!("gemm: cannot multiply shapes {a} and {b}"),
        };
        Ok(values.only(a.valid).only(b.valid))
    }

    /// Each of `vectors` times its matrix, or times the transpose. `each` vectors in a row share one.
    fn times(
        &self,
        vectors: Var<'t>,
        each: usize,
        matrices: &Term<'t>,
        is_transposed: bool,
    ) -> Result<Var<'t>> {
        let Shape::Matrix(_, columns) = matrices.shape else {
            return exec_err!("gemm: {} is no matrix", matrices.shape);
        };
        if matrices.values.shape().rows == 1 {
            return Ok(vectors.times(matrices.values.reshape(Some(columns)), is_transposed));
        }
        let (tape, count) = (self.tracer.tape, self.len() * each);
        let (whole, picks) = matrices
            .source
            .clone()
            .unwrap_or_else(|| (matrices.values, (0..self.len() as u32).collect()));
        let mut distinct = picks.to_vec();
        distinct.sort_unstable();
        distinct.dedup();
        if distinct.len() <= MOST_DENSE_PRODUCTS {
            let part = |pick: u32| {
                let rows = Vec::from_iter(
                    (0..count as u32).filter(|&row| picks[row as usize / each] == pick),
                );
                let matrix = self.tracer.take(whole, &[pick])?.reshape(Some(columns));
                let product = self.tracer.take(vectors, &rows)?.times(matrix, is_transposed);
                Ok(product.scatter(Reduce::Sum, tape.index(rows, count).or_fail()?))
            };
            return distinct[1..]
                .iter()
                .try_fold(part(distinct[0])?, |sum, &pick| part(pick).map(|it| sum + it));
        }
        // Otherwise each element of a vector scales a row of its matrix, and those are added up.
        let whole = Term::new(whole, matrices.shape);
        let whole = if is_transposed { self.transposed(&whole)? } else { whole };
        let depth = vectors.shape().width;
        self.tracer
            .memory
            .try_grow(count.saturating_mul(depth).saturating_mul(5 * size_of::<u32>()))?;
        let row_of = |at: usize| (picks[at / depth / each] as usize * depth + at % depth) as u32;
        let rows = self.tracer.take(
            whole.values.reshape(Some(whole.shape.len() / depth)),
            &Vec::from_iter((0..count * depth).map(row_of)),
        )?;
        let owners = tape
            .index((0..count * depth).map(|at| (at / depth) as u32).collect(), count)
            .or_fail()?;
        Ok((vectors.spread(count).reshape(None) * rows).scatter(Reduce::Sum, owners))
    }

    /// A call of one of the functions that are linear, or that a product makes so near the present values.
    pub fn rearrangement(&self, name: &str, arguments: &[Expr], float: FloatType) -> Derived<'t> {
        let first = || self.term_as(&arguments[0], float);
        Ok(Some(match (name, arguments) {
            ("transpose", _) => self.transposed(&first()?)?,
            ("diag", _) => self.diagonal(&first()?)?,
            ("outer_product", [_, b]) => {
                let (a, b) = (first()?, self.term_as(b, float)?);
                let (shape, columns) = (Shape::Matrix(a.shape.len(), b.shape.len()), b.shape.len());
                self.apply(Function::Multiply, &self.rearranged(&a, shape, |at| at / columns)?, &b)?
            }
            ("reshape", [_, Expr::Literal(sizes, _)]) => {
                let (x, sizes) = (
                    first()?,
                    convert(&sizes.to_array()?, &DataType::new_list(DataType::Int64, true))?,
                );
                let sizes = sizes.as_list::<i32>().values().as_primitive::<Int64Type>().values();
                x.with(x.values, fitted_shape(x.shape, sizes, sizes.len())?)
            }
            ("array_element", [_, position]) => self.element(
                &first()?,
                convert(&self.values(position)?, &DataType::Int64)?.as_primitive(),
            )?,
            ("array_slice", [_, Expr::Literal(from, _), Expr::Literal(to, _)]) => {
                let (x, [from, to]) = (first()?, [from, to].map(|it| i64::try_from(it.clone())));
                let (Shape::Vector(len), Ok(from), Ok(to)) = (x.shape, from, to) else {
                    return Ok(None);
                };
                let Some(Slice { range, .. }) = Slice::between(from, to, len) else {
                    return Ok(None);
                };
                x.with(x.values.slice(range.clone()), Shape::Vector(range.len()))
            }
            ("make_array" | "array_concat" | "concat_vectors", [_, ..]) => {
                let list = joined(name, &self.terms(arguments, float)?)?;
                // A term is NULL or whole, so it cannot stand for a list with a NULL in it.
                let holes = list.as_ref().filter(|_| name == "make_array").and_then(|it| it.valid);
                if let Some(whole) = self.nulls(holes)?
                    && (0..self.len()).any(|row| whole.is_null(row) && self.reaches(row))
                {
                    return Err(exec_datafusion_err!(
                        "in a loss, a list must have no NULL element; filter its row out, or use coalesce"
                    )
                    .into());
                }
                return Ok(list);
            }
            ("solve" | "inverse" | "det" | "cholesky", _) => {
                return self.linearised(name, arguments, float);
            }
            _ => return Ok(None),
        }))
    }

    fn pattern(
        &self,
        side: usize,
        float: FloatType,
        cell: impl Fn(usize, usize) -> f64,
    ) -> Var<'t> {
        let cells = (0..side * side).map(|at| cell(at / side, at % side));
        self.tracer.tape.constant(&Constant::rounded(float, cells, Some(side * side)))
    }

    fn diagonal(&self, x: &Term<'t>) -> Result<Term<'t>> {
        if let Shape::Matrix(rows, columns) = x.shape {
            return self.rearranged(x, Shape::Vector(rows.min(columns)), |at| at * (columns + 1));
        }
        let side = x.shape.len();
        let square = self.rearranged(x, Shape::Matrix(side, side), |at| at % side)?;
        let identity = self.pattern(side, x.values.float(), |row, column| f64::from(row == column));
        Ok(square.with(square.values.masked(identity), square.shape))
    }

    /// `x[position]`, which counts from 1, or from the back if it is negative.
    fn element(&self, x: &Term<'t>, positions: &Int64Array) -> Result<Term<'t>> {
        let (tape, len) = (self.tracer.tape, x.shape.sizes().first().copied().unwrap_or(0));
        let place = |position: i64| {
            u32::try_from(if position < 0 { position + len as i64 } else { position - 1 }).ok()
        };
        let places = Vec::from_iter(
            positions.iter().map(|it| it.and_then(place).filter(|&it| (it as usize) < len)),
        );
        // SQL would give NULL, and an average would skip the row: labels from 0 would lose a class unseen.
        let is_stray =
            |row: usize| places[row].is_none() && positions.is_valid(row) && self.reaches(row);
        if let Some(row) = (0..places.len()).find(|&row| is_stray(row))
            && x.values.parameter().is_some()
        {
            return exec_err!(
                "in a loss, the position {} lies outside {len} elements, which count from 1",
                positions.value(row)
            );
        }
        let is_inside = places
            .contains(&None)
            .then(|| mask(tape, &places.iter().map(Option::is_some).collect()));
        let places = Vec::from_iter(places.into_iter().map(Option::unwrap_or_default));
        let picked = match x.shape {
            Shape::Matrix(_, columns) => {
                let stride = if x.values.shape().rows == 1 { 0 } else { len as u32 };
                let rows = Vec::from_iter(
                    (0..).zip(places).map(|(row, place): (u32, _)| row * stride + place),
                );
                x.with(
                    self.tracer.take(x.values.reshape(Some(columns)), &rows)?,
                    Shape::Vector(columns),
                )
            }
            Shape::Scalar => x.clone(),
            _ if places.iter().all(|&it| it == places[0]) => x.with(
                x.values
                    .slice(places[0] as usize..places[0] as usize + 1)
                    .along_rows(RowFunction::Sum),
                Shape::Scalar,
            ),
            _ => {
                let float = if len >> f32::MANTISSA_DIGITS == 0 {
                    x.values.float()
                } else {
                    FloatType::F64
                };
                let columns = Constant::rounded(float, (0..len).map(|it| it as f64), Some(len));
                let wanted = Constant::rounded(float, places.into_iter().map(f64::from), None);
                let is_wanted =
                    tape.constant(&columns).apply(Function::Equal, tape.constant(&wanted));
                x.with(x.values.masked(is_wanted).along_rows(RowFunction::Sum), Shape::Scalar)
            }
        };
        Ok(picked.only(is_inside))
    }

    pub fn call_of(&self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let function = self.tracer.loss.state.scalar_functions().get(name);
        let call = function
            .ok_or_else(|| exec_datafusion_err!("there is no function {name}"))?
            .call(arguments.clone());
        as_call::<Overload>(&call).map_or(Ok(call.clone()), |(it, _)| {
            it.expand(Arguments::new(arguments, &self.rows.schema)?)
        })
    }

    /// A solver, as its present value plus a linear term that is 0 now. Both the value and the derivative are then exact.
    fn linearised(&self, name: &str, arguments: &[Expr], float: FloatType) -> Derived<'t> {
        let call = |name, arguments| self.call_of(name, arguments);
        let (own, a) = (call(name, arguments.to_vec())?, self.term_as(&arguments[0], float)?);
        let inverted = call(
            "inverse",
            vec![if name == "cholesky" { own.clone() } else { arguments[0].clone() }],
        )?;
        let now = self.constant(&own, float)?;
        let inverse = self.constant(&inverted, float).map_err(|cause| {
            exec_datafusion_err!("the derivative of {name} needs an inverse: {}", cause.message())
        })?;
        let moved = |term: &Term<'t>| term.with(term.values - term.values.detached(), term.shape);
        let times = |a: &Term<'t>, b: &Term<'t>| self.product([a, b], [false; 2]);
        let change = match name {
            "det" => {
                let terms = moved(&a).values * self.transposed(&inverse)?.values;
                a.with(now.values * terms.along_rows(RowFunction::Sum), Shape::Scalar)
            }
            "cholesky" => {
                // A symmetric derivative keeps a trained matrix symmetric.
                let both = moved(&a).values + self.transposed(&moved(&a))?.values;
                let change = a.with(both * both.number(0.5), a.shape);
                let inner = self.product([&times(&inverse, &change)?, &inverse], [false, true])?;
                let share = |row: usize, column: usize| {
                    (f64::from(row >= column) + f64::from(row > column)) / 2.0
                };
                let lower = self.pattern(a.shape.len().isqrt(), float, share);
                times(&now, &inner.with(inner.values * lower, inner.shape))?
            }
            _ => {
                let pushed = times(&moved(&a), &now)?;
                let given = arguments.get(1).map(|b| self.term_as(b, float)).transpose()?;
                let residual = given.map_or(-pushed.values, |b| moved(&b).values - pushed.values);
                times(&inverse, &pushed.with(residual, pushed.shape))?
            }
        };
        Ok(Some(self.apply(Function::Add, &now, &change)?))
    }
}

/// `[a, b, …]` or `a || b`. It is NULL where a part is.
fn joined<'t>(name: &str, parts: &[Term<'t>]) -> Result<Option<Term<'t>>> {
    let len = parts.iter().map(|it| it.shape.len()).sum();
    let shape = match (name, parts[0].shape) {
        // It would skip a NULL, and so give lists of several lengths.
        ("array_concat", _) if parts.iter().any(|it| it.valid.is_some()) => return Ok(None),
        ("make_array", Shape::Vector(columns)) => {
            common_shape(name, parts).map(|_| Shape::Matrix(parts.len(), columns))?
        }
        ("make_array", Shape::Scalar) | (_, Shape::Vector(_)) => Shape::Vector(len),
        _ => return Ok(None),
    };
    let values = parts.iter().map(|it| it.values.widen(Some(1))).reduce(Var::concat);
    Ok(values.map(|values| {
        parts.iter().fold(Term::new(values, shape), |term, part| term.only(part.valid))
    }))
}
