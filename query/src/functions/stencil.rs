//! `stencil(grid, weights [, steps [, boundary]])`.

use std::sync::Arc;

use compute_bridge::{Boundary, FloatType, Grid, Stencil, with_float};
use datafusion::arrow::array::{ArrayRef, AsArray, new_null_array};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{
    Result, ScalarValue, exec_datafusion_err, exec_err, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::manual::Entry;
use super::overload::Overload;
use crate::exprs::for_rows;
use crate::runtime::{Engine, Settings};
use crate::types::tensor::{Real, Shape, sql_name};
use crate::types::{GridType, GridValue, OrFail, convert, quoted, shared_buffer};

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "stencil(grid, weights [, steps [, boundary]])",
    about: "Makes each cell the weighted sum of the cells around it, `steps` times (once by default), as `scipy.ndimage.correlate` does. Both arrays have one, two or three axes, and the weights have odd sizes. Outside the grid lie zeros, or with `'nearest'` its nearest cell, or with `'wrap'` its other side.",
    example: "SELECT stencil([0, 0, 8, 0, 0], [0.25, 0.5, 0.25], 2, 'zero') AS heat",
}];

const BOUNDARIES: [(&str, Boundary); 3] =
    [("zero", Boundary::Zero), ("nearest", Boundary::Nearest), ("wrap", Boundary::Wrap)];
const USAGE: &str = "stencil(grid, weights [, steps [, boundary]])";

pub(super) fn overload(engine: &Arc<Engine>) -> Overload {
    let function = ScalarUDF::from(StencilFunction::new(engine.clone()));
    Overload::new("stencil", move |arguments| {
        Ok(function
            .call(arguments.read_text(|_, at| (at < 2).then_some(Shape::Vector(None))).exprs))
    })
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct StencilFunction {
    engine: Arc<Engine>,
    signature: Signature,
}

/// `None` if an array is a bare NULL.
fn result_type(arguments: &[DataType]) -> Result<Option<GridType>> {
    let ([grid, weights, options @ ..], ..=4) = (arguments, arguments.len()) else {
        return plan_err!("{USAGE} was given {} arguments", arguments.len());
    };
    let wanted = [
        ("steps", "an integer", DataType::is_integer as fn(&_) -> _),
        ("boundary", "text", DataType::is_string),
    ];
    let misuse = |name, kind, given| {
        plan_datafusion_err!("in {USAGE}, {name} must be {kind}, not {}", sql_name(given))
    };
    if let Some((given, (name, kind, _))) =
        options.iter().zip(wanted).find(|(it, (.., fits))| !fits(it) && !it.is_null())
    {
        return Err(misuse(name, kind, given));
    } else if grid.is_null() || weights.is_null() {
        return Ok(None);
    }
    let array = |name, given| {
        GridType::of(given)
            .ok_or_else(|| misuse(name, "an array of numbers with one to three axes", given))
    };
    let (grid, weights) = (array("grid", grid)?, array("weights", weights)?);
    if grid.sizes.len() != weights.sizes.len() {
        return plan_err!(
            "stencil: the grid and the weights need as many axes, but have {} and {}",
            grid.sizes.len(),
            weights.sizes.len()
        );
    }
    Ok(Some(GridType { dtype: FloatType::max(grid.dtype, weights.dtype), ..grid }))
}

impl StencilFunction {
    /// The result for one row. `None` if an argument is NULL.
    fn at<T: Real>(&self, call: &ScalarFunctionArgs, row: usize) -> Result<Option<ArrayRef>> {
        let argument = |at: usize, default: ScalarValue| match call.args.get(at) {
            Some(ColumnarValue::Array(column)) => Ok(column.slice(row, 1)),
            Some(ColumnarValue::Scalar(value)) => value.to_array(),
            None => default.to_array(),
        };
        let array = |at, name| GridValue::<T>::of(&argument(at, ScalarValue::Null)?, name);
        let steps = convert(&argument(2, 1i64.into())?, &DataType::Int64)?;
        let boundary = convert(&argument(3, BOUNDARIES[0].0.into())?, &DataType::Utf8)?;
        let (Some(grid), Some(weights), Some(Some(steps)), Some(Some(boundary))) = (
            array(0, "stencil: the grid")?,
            array(1, "stencil: the array of weights")?,
            steps.as_primitive::<Int64Type>().iter().next(),
            boundary.as_string::<i32>().iter().next(),
        ) else {
            return Ok(None);
        };
        let steps = usize::try_from(steps)
            .map_err(|_| exec_datafusion_err!("stencil: steps must be 0 or more, not {steps}"))?;
        let Some(&(_, boundary)) =
            BOUNDARIES.iter().find(|(name, _)| name.eq_ignore_ascii_case(boundary))
        else {
            return exec_err!(
                "stencil: boundary must be 'zero', 'nearest' or 'wrap', not {}",
                quoted(boundary)
            );
        };
        let [cells, weights] =
            [&grid, &weights].map(|it| Grid::new(&it.values, &it.sizes).or_fail());
        let op = Stencil::new(cells?, weights?, steps, boundary)
            .map_err(|cause| exec_datafusion_err!("stencil: {cause}"))?;
        let _between_steps = self
            .engine
            .memory
            .reserve("a stencil", if steps > 1 { grid.values.inner().len() } else { 0 })?;
        let values = shared_buffer(Settings::kernels(&call.config_options).run(&self.engine, &op)?);
        GridValue { sizes: grid.sizes, values }.into_column(call.return_type()).map(Some)
    }
}

impl StencilFunction {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self { engine, signature: Signature::user_defined(Volatility::Immutable) }
    }
}

impl ScalarUDFImpl for StencilFunction {
    fn name(&self) -> &str {
        "stencil"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(result_type(types)?.map_or(DataType::Null, |it| it.data_type()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let result = result_type(&Vec::from_iter(call.args.iter().map(ColumnarValue::data_type)))?;
        let nulls = |rows| new_null_array(call.return_type(), rows);
        for_rows(&call, |rows| {
            let Some(result) = result.filter(|_| rows > 0) else { return Ok(nulls(rows)) };
            let of_row = |row| with_float!(result.dtype, T => Ok(self.at::<T>(&call, row)?.unwrap_or_else(|| nulls(1))));
            let grids = (0..rows).map(of_row).collect::<Result<Vec<_>>>()?;
            Ok(concat(&Vec::from_iter(grids.iter().map(AsRef::as_ref)))?)
        })
    }
}
