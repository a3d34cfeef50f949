//! Aggregates and window functions. Those that add up are scatters, and those that pick a row pick its reference.

use std::sync::Arc;

use compute_bridge::{FloatType, Function, Index, Reduce, Scalar, Var};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Float64Type, Int64Type, UInt64Type};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, Result, exec_datafusion_err};
use datafusion::functions_aggregate::array_agg::array_agg_udaf;
use datafusion::logical_expr::{Aggregate, Expr, LogicalPlanBuilder, Window};

use super::Tracer;
use super::expressions::{Scope, describe};
use super::rows::{Origin, Rows, row_numbers, table_of};
use super::term::{Derived, Halt, Term, is_positive, mask, not};
use crate::exprs::build::{Build, by_position};
use crate::learning::operand::float_type;
use crate::operators::KeyColumns;
use crate::types::tensor::{Shape, TensorType};
use crate::types::{OrFail, convert, take};

/// They hand on their first argument from some rows, without a look at it.
const PICKS: [&str; 12] = [
    "any_value",
    "arg_max",
    "arg_min",
    "array_agg",
    "count",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "some_value",
    "stack",
];

/// The group of each row.
pub(super) struct Groups {
    of_row: Vec<u32>,
    count: usize,
}

/// What aggregates and window functions have in common.
struct Call<'e> {
    name: &'e str,
    arguments: &'e [Expr],
    filter: Option<&'e Expr>,
    is_distinct: bool,
    /// Whether each row of a group counts once, for all of that group.
    is_plain: bool,
}

impl<'e> Call<'e> {
    fn of(expr: &'e Expr) -> Option<Self> {
        match expr {
            Expr::AggregateFunction(call) => {
                let params = &call.params;
                Some(Self {
                    name: call.func.name(),
                    arguments: &params.args,
                    filter: params.filter.as_deref(),
                    is_distinct: params.distinct,
                    is_plain: !params.distinct,
                })
            }
            Expr::WindowFunction(call) => {
                let (params, frame, name) =
                    (&call.params, &call.params.window_frame, call.fun.name());
                let is_whole = name == "group_softmax"
                    || (frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded());
                Some(Self {
                    name,
                    arguments: &params.args,
                    filter: params.filter.as_deref(),
                    is_distinct: params.distinct,
                    is_plain: is_whole && !params.distinct,
                })
            }
            _ => None,
        }
    }
}

impl<'t> Tracer<'_, '_, 't> {
    pub(super) fn aggregate(&self, node: &Aggregate) -> Result<Rows<'t>> {
        let rows = self.rows(&node.input)?;
        let (scope, bare) = (self.over(&rows), |expr: &Expr| expr.clone().unalias_nested().data);
        let keys = node
            .group_expr
            .iter()
            .map(|key| scope.values(&bare(key)))
            .collect::<Result<Vec<_>>>()?;
        let (groups, first_rows) = scope.groups(&keys)?;
        let mut columns = Vec::new();
        for (key, values) in node.group_expr.iter().zip(&keys) {
            columns.push((
                take(values, &first_rows)?,
                scope.blame(&bare(key), "GROUP BY or DISTINCT").map(Origin::Opaque),
            ));
        }
        for expr in &node.aggr_expr {
            columns.push(scope.grouped(&bare(expr), &groups)?);
        }
        Ok(Rows { schema: node.schema.clone(), columns, count: groups.count })
    }

    pub(super) fn window(&self, node: &Window) -> Result<Rows<'t>> {
        let rows = self.rows(&node.input)?;
        let (scope, mut columns) = (self.over(&rows), rows.columns.clone());
        for expr in node.window_expr.iter().map(|it| it.clone().unalias_nested().data) {
            let keys = if let Expr::WindowFunction(call) = &expr {
                &call.params.partition_by[..]
            } else {
                &[]
            };
            let keys = keys.iter().map(|key| scope.values(key)).collect::<Result<Vec<_>>>()?;
            columns.push(scope.grouped(&expr, &scope.groups(&keys)?.0)?);
        }
        Ok(Rows { schema: node.schema.clone(), columns, count: rows.len() })
    }
}

impl<'t> Scope<'_, '_, '_, 't> {
    /// With the first row of each. Without keys there is one group, even of no rows.
    fn groups(&self, keys: &[ArrayRef]) -> Result<(Groups, UInt32Array)> {
        if keys.is_empty() || self.len() == 0 {
            let groups =
                Groups { of_row: vec![0; self.len()], count: usize::from(keys.is_empty()) };
            return Ok((groups, UInt32Array::from_iter_values([])));
        }
        let comparable = |key: &ArrayRef| match key.data_type().is_floating() {
            true => Ok(Arc::new(
                convert(key, &DataType::Float64)?
                    .as_primitive::<Float64Type>()
                    .unary::<_, Float64Type>(f64::canonical),
            ) as _),
            false => Ok(key.clone()),
        };
        let (keys, memory) =
            (keys.iter().map(comparable).collect::<Result<Vec<ArrayRef>>>()?, &self.tracer.memory);
        let codes = self
            .tracer
            .loss
            .engine
            .in_parallel(|| KeyColumns::joined(&[keys])?.codes(true, memory))?;
        Ok((
            Groups { of_row: codes.of_row, count: codes.first_rows.len() },
            codes.first_rows.into(),
        ))
    }

    /// The column of an aggregate or a window function.
    fn grouped(&self, expr: &Expr, groups: &Groups) -> Result<(ArrayRef, Option<Origin<'t>>)> {
        let Some(call) = Call::of(expr) else { return self.output(expr) };
        let mut blame = self.blame(expr, &describe(expr));
        if call.arguments.iter().any(|it| self.is_on_tape(it)) {
            match self.with_rule(expr, &call, groups) {
                Ok(Some(column)) => return Ok(column),
                Ok(None) => {}
                Err(Halt::NoDerivative(own)) => blame = blame.and(Some(own)),
                Err(Halt::Failed(cause)) => return Err(cause),
            }
        }
        Ok((self.delegated(expr, &call, None, groups)?, blame.map(Origin::Opaque)))
    }

    fn with_rule(
        &self,
        expr: &Expr,
        call: &Call<'_>,
        groups: &Groups,
    ) -> Result<Option<(ArrayRef, Option<Origin<'t>>)>, Halt> {
        let (data_type, first) = (self.type_of(expr)?, &call.arguments[0]);
        let is_window = matches!(expr, Expr::WindowFunction(_));
        let takes_only_rows = call.arguments.len() < 3 && !call.is_distinct;
        if PICKS.contains(&call.name)
            && takes_only_rows
            && float_type(&self.type_of(first)?).is_some()
        {
            return self.picked(expr, call, groups);
        }
        let Some(TensorType { dtype, .. }) = float_type(&data_type).filter(|_| call.is_plain)
        else {
            return Ok(None);
        };
        let Some(term) = self.reduced(call, dtype, groups)? else { return Ok(None) };
        let references = match (is_window, call.name) {
            (false, _) => row_numbers(groups.count),
            (true, "group_softmax") => row_numbers(self.len()),
            (true, _) => Arc::new(UInt64Array::from_iter_values(
                groups.of_row.iter().map(|&it| u64::from(it)),
            )),
        };
        Ok(Some((references, Some(Origin::Reference(term)))))
    }

    fn reduced(&self, call: &Call<'_>, float: FloatType, groups: &Groups) -> Derived<'t> {
        let filter = call.filter.map(|it| self.condition(it)).transpose()?;
        let scope = self.at_most(filter.as_ref().and_then(|it| it.is_true.may.as_ref()));
        let argument = |at: usize| {
            Ok::<_, Halt>(
                scope
                    .term_as(&call.arguments[at], float)?
                    .only(filter.as_ref().map(|it| it.is_true.mask)),
            )
        };
        if call.name == "matrix_agg" {
            return scope.cells(call.arguments, &argument(2)?, groups);
        }
        let (x, index) =
            (argument(0)?, self.tracer.tape.index(groups.of_row.clone(), groups.count).or_fail()?);
        let count = match (x.valid, groups.count) {
            (None, 1) => x.values.number(self.len() as f64),
            (valid, _) => {
                valid.unwrap_or(x.values.number(1.0)).cast(float).scatter(Reduce::Sum, index)
            }
        };
        let sum = |values: Var<'t>| x.with(values, x.shape).or_zeros().scatter(Reduce::Sum, index);
        let (mut has_value, is_scalar) =
            (x.valid.map(|_| is_positive(count)), x.shape == Shape::Scalar);
        let values = match call.name {
            "sum" => sum(x.values),
            "avg" => sum(x.values) / count,
            "min" | "vec_min" if is_scalar || call.name != "min" => extreme(&x, Reduce::Min, index),
            "max" | "vec_max" if is_scalar || call.name != "max" => extreme(&x, Reduce::Max, index),
            "var" | "var_pop" | "stddev" | "stddev_pop" => {
                let deviation = x.values - (sum(x.values) / count).gather(index);
                let degrees =
                    if call.name.ends_with("pop") { count } else { count - count.number(1.0) };
                let variance = sum(deviation * deviation) / degrees;
                has_value = Some(is_positive(degrees));
                // Like the norm of zeros, no spread has the slope 0.
                if call.name.starts_with("var") {
                    variance
                } else {
                    variance.map(Function::Sqrt).masked(is_positive(variance))
                }
            }
            "group_softmax" => {
                let grown = (x.values - extreme(&x, Reduce::Max, index).detached().gather(index))
                    .map(Function::Exp);
                return Ok(Some(
                    x.with(x.with(grown / sum(grown).gather(index), x.shape).or_zeros(), x.shape),
                ));
            }
            _ => return Ok(None),
        };
        let term = Term::new(values, x.shape).only(has_value);
        Ok(Some(term.with(term.or_zeros(), x.shape)))
    }

    /// `matrix_agg(i, j, v, rows, columns)`, with the `values` of v.
    fn cells(&self, arguments: &[Expr], values: &Term<'t>, groups: &Groups) -> Derived<'t> {
        let integers = |at: usize| {
            Ok::<_, Halt>(
                convert(&self.values(&arguments[at])?, &DataType::Int64)?
                    .as_primitive::<Int64Type>()
                    .clone(),
            )
        };
        let size = |at| Ok::<_, Halt>(usize::try_from(integers(at)?.value(0)).unwrap_or(0));
        let (places, sizes) = ([integers(0)?, integers(1)?], [size(3)?, size(4)?]);
        let shape = Shape::Matrix(sizes[0], sizes[1]).within_limit()?;
        let (mut cells, mut is_given) = (Vec::new(), Vec::new());
        for (row, &group) in groups.of_row.iter().enumerate() {
            let [i, j] = places
                .each_ref()
                .map(|it| it.is_valid(row).then(|| it.value(row).wrapping_sub(1) as usize));
            let place = i.zip(j).filter(|_| self.reaches(row));
            is_given.push(place.is_some());
            let (i, j) = place.unwrap_or_default();
            if i >= sizes[0] || j >= sizes[1] {
                return Err(exec_datafusion_err!(
                    "matrix_agg: a cell lies outside the shape {shape}"
                )
                .into());
            }
            cells.push((group as usize * shape.len() + i * sizes[1] + j) as u32);
        }
        let tape = self.tracer.tape;
        let is_given = mask(tape, &is_given.into());
        let is_given = values.valid.map_or(is_given, |valid| is_given.masked(valid));
        let of_row = tape.index(groups.of_row.clone(), groups.count).or_fail()?;
        let has_cells = is_positive(is_given.scatter(Reduce::Sum, of_row));
        let values = values.clone().only(Some(is_given)).or_zeros();
        let cells = tape.index(cells, groups.count * shape.len()).or_fail()?;
        let matrices = values.scatter(Reduce::Sum, cells).reshape(Some(shape.len()));
        Ok(Some(Term::new(matrices, shape).only(Some(has_cells))))
    }

    /// A call of one of [`PICKS`].
    fn picked(
        &self,
        expr: &Expr,
        call: &Call<'_>,
        groups: &Groups,
    ) -> Result<Option<(ArrayRef, Option<Origin<'t>>)>, Halt> {
        let (term, mut expr) = (self.term(&call.arguments[0])?, expr.clone());
        let references =
            Arc::new(UInt64Array::new((0..self.len() as u64).collect(), self.nulls(term.valid)?));
        if let (Expr::AggregateFunction(own), "stack") = (&mut expr, call.name) {
            own.func = array_agg_udaf();
        }
        let picked = self.delegated(&expr, call, Some(references), groups)?;
        let Some(lists) = picked.as_list_opt::<i32>() else {
            return Ok(Some((picked, (call.name != "count").then_some(Origin::Reference(term)))));
        };
        let rows_of = |list: Option<ArrayRef>| {
            Vec::from_iter(
                list.iter()
                    .flat_map(|it| it.as_primitive::<UInt64Type>().iter().flatten())
                    .map(|it| it as u32),
            )
        };
        let rows = Vec::from_iter(lists.iter().map(rows_of));
        let is_regular = rows.iter().all(|it| it.len() == rows[0].len())
            && (call.name == "stack" || lists.values().null_count() == 0);
        let shape = match (term.shape, rows[0].len()) {
            (Shape::Scalar, len @ 1..) if is_regular => Shape::Vector(len),
            (Shape::Vector(columns), len @ 1..) if is_regular => Shape::Matrix(len, columns),
            _ => return Ok(None),
        };
        let values =
            self.tracer.take(term.values, &rows.concat())?.spread(rows.len() * rows[0].len());
        Ok(Some((
            row_numbers(rows.len()),
            Some(Origin::Reference(Term::new(values.reshape(Some(shape.len())), shape))),
        )))
    }

    /// Has DataFusion compute `expr` on the present values, or with `first` for its first argument.
    fn delegated(
        &self,
        expr: &Expr,
        call: &Call<'_>,
        mut first: Option<ArrayRef>,
        groups: &Groups,
    ) -> Result<ArrayRef> {
        let is_window = matches!(expr, Expr::WindowFunction(_));
        let mut columns = vec![if is_window {
            row_numbers(self.len())
        } else {
            Arc::new(UInt32Array::from(groups.of_row.clone()))
        }];
        let passing =
            call.filter.map(|it| convert(&self.values(it)?, &DataType::Boolean)).transpose()?;
        let scope = passing.map_or_else(
            || self.clone(),
            |it| self.within(&it.as_boolean().iter().map(|it| it == Some(true)).collect()),
        );
        let mut arguments = call.arguments.iter();
        let replace = |part: Expr| {
            let scope = if arguments.next().is_some() { &scope } else { self };
            columns.push(match first.take() {
                Some(references) => references,
                None if part.as_literal().is_some() => return Ok(Transformed::no(part)),
                None => scope.values(&part)?,
            });
            Ok(Transformed::yes(Column::from_name((columns.len() - 1).to_string()).into()))
        };
        let expr = expr.clone().map_children(replace).data()?;
        let names = by_position(columns.len());
        let (order, rows) = (
            Expr::Column(names[0].clone()),
            LogicalPlanBuilder::from(table_of(columns, self.len(), &names)?),
        );
        let plan = match (is_window, groups.count) {
            (true, _) => rows.window([expr])?.sort([order.sort(true, false)])?.build()?,
            (false, 1) => rows.build()?.aggregate(Vec::new(), vec![expr])?,
            (false, _) => {
                LogicalPlanBuilder::from(rows.build()?.aggregate(vec![order.clone()], vec![expr])?)
                    .sort([order.sort(true, false)])?
                    .build()?
            }
        };
        let batch = self.tracer.loss.run(&plan, &self.tracer.memory)?;
        Ok(batch.column(batch.num_columns() - 1).clone())
    }
}

/// The least or the greatest of each group. A NULL takes no part.
pub(super) fn extreme<'t>(x: &Term<'t>, reduce: Reduce, groups: Index) -> Var<'t> {
    let padded = |valid| x.or_zeros() + x.values.number(reduce.identity()).masked(not(valid));
    x.valid.map_or(x.values, padded).scatter(reduce, groups)
}
