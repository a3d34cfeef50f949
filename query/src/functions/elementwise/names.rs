//! The element-wise functions as SQL calls them. Each comes from the table of [`Function`].

use std::sync::{Arc, LazyLock};

use compute_bridge::{Function, with_float};
use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::binary;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::{Elementwise, is_operator};
use crate::functions::manual::Entry;
use crate::functions::overload::{Arguments, Builtins, Overload};
use crate::functions::simple::{Accepts, Call, Definition, SimpleFunction};
use crate::runtime::Engine;
use crate::types::build_column;
use crate::types::tensor::Real;

const CLIP: Entry = Entry {
    call: "clip(x, low, high)",
    about: "`minimum(maximum(x, low), high)`.",
    example: "SELECT clip([-1.5, 0, 4], -1, 1) AS v",
};

fn named_functions() -> impl Iterator<Item = Function> {
    Function::ALL.iter().copied().filter(|&function| !is_operator(function))
}

pub(in crate::functions) fn manual() -> &'static [Entry] {
    static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
        let entry = |function: Function| {
            let (name, parameters) = (function.name(), function.parameters());
            let operands = ["[-1.5, 0, 4]", "2"][..parameters.len()].join(", ");
            Entry {
                call: format!("{name}({})", parameters.join(", ")).leak(),
                about: function.about(),
                example: format!("SELECT {name}({operands}) AS v").leak(),
            }
        };
        named_functions().map(entry).chain([CLIP]).collect()
    });
    &ENTRIES
}

pub(in crate::functions) fn overloads(engine: &Arc<Engine>, builtins: &Builtins) -> Vec<Overload> {
    let has_tensor = |arguments: &Arguments| {
        arguments.tensors().next().is_some()
            || (0..arguments.exprs.len()).any(|at| arguments.written_shape(at).is_some())
    };
    let named = named_functions().map(|function| {
        let engine = engine.clone();
        Overload::new(function.name(), move |arguments| call(function, arguments, &engine))
            .beside(builtins, has_tensor)
    });
    let engine = engine.clone();
    named.chain([Overload::new("clip", move |arguments| clip(arguments, &engine))]).collect()
}

fn call(function: Function, arguments: Arguments, engine: &Arc<Engine>) -> Result<Expr> {
    let Arguments { exprs, types } = Elementwise::read_text(arguments);
    let special = match function {
        Function::Round if exprs.len() == 2 => &ROUND_TO_DIGITS,
        Function::Maximum if are_integers(&types) => &GREATER_INTEGER,
        Function::Minimum if are_integers(&types) => &LESSER_INTEGER,
        _ if exprs.len() == function.parameters().len() => {
            return Ok(Elementwise::call(function, exprs));
        }
        _ => {
            let (name, parameters) = (function.name(), function.parameters().join(", "));
            return plan_err!("{name}({parameters}) was given {} arguments", exprs.len());
        }
    };
    Ok(ScalarUDF::from(SimpleFunction::new(special, engine.clone())).call(exprs))
}

fn clip(arguments: Arguments, engine: &Arc<Engine>) -> Result<Expr> {
    let Arguments { mut exprs, types } = Elementwise::read_text(arguments);
    if exprs.len() != 3 {
        return plan_err!("{} was given {} arguments", CLIP.call, exprs.len());
    }
    let bound = |function, for_integers, operands| match are_integers(&types) {
        true => ScalarUDF::from(SimpleFunction::new(for_integers, engine.clone())).call(operands),
        false => Elementwise::call(function, operands),
    };
    let high = exprs.remove(2);
    let raised = bound(Function::Maximum, &GREATER_INTEGER, exprs);
    Ok(bound(Function::Minimum, &LESSER_INTEGER, vec![raised, high]))
}

/// A DOUBLE would not hold every one of them.
fn are_integers(types: &[DataType]) -> bool {
    types.iter().all(|it| it.is_integer() || it.is_null())
}

const INTEGERS: &[(&str, Accepts)] = &[("a", Accepts::Integer), ("b", Accepts::Integer)];

pub(in crate::functions) const FUNCTIONS: &[Definition] =
    &[GREATER_INTEGER, LESSER_INTEGER, ROUND_TO_DIGITS];

const GREATER_INTEGER: Definition = Definition {
    name: "maximum",
    parameters: INTEGERS,
    returns: |_| Ok(DataType::Int64),
    compute: |call| pick(call, i64::max),
};

const LESSER_INTEGER: Definition = Definition {
    name: "minimum",
    parameters: INTEGERS,
    returns: |_| Ok(DataType::Int64),
    compute: |call| pick(call, i64::min),
};

fn pick(call: &Call<'_>, choose: fn(i64, i64) -> i64) -> Result<ArrayRef> {
    let chosen: Int64Array = binary(&call.integers(0)?, &call.integers(1)?, choose)?;
    Ok(Arc::new(chosen))
}

const ROUND_TO_DIGITS: Definition = Definition {
    name: "round",
    parameters: &[("x", Accepts::VectorOrMatrix), ("digits", Accepts::Integer)],
    returns: |call| Ok(call.input.data_type()),
    compute: |call| with_float!(call.input_type()?.dtype, T => round_to_digits::<T>(call)),
};

fn round_to_digits<T: Real>(call: &Call<'_>) -> Result<ArrayRef> {
    let (input, digits) = (call.input::<T>()?, Vec::from_iter(&call.integers(1)?));
    let shape = |row| Ok(input.get(row)?.zip(digits[row]).map(|(x, _)| x.shape));
    build_column(call.result_type()?, (0..call.rows).map(shape), |row, out: &mut [T]| {
        if let Some((x, digits)) = input.get(row)?.zip(digits[row]) {
            for (slot, x) in out.iter_mut().zip(x.values) {
                *slot = T::rounded(rounded(x.widened(), digits)).canonical();
            }
        }
        Ok(())
    })
}

fn rounded(x: f64, digits: i64) -> f64 {
    /// From here on, every DOUBLE is a whole number.
    const WHOLE: f64 = (1u64 << 52) as f64;
    let scale = 10f64.powf(digits.unsigned_abs() as f64);
    match digits {
        0.. if (x * scale).abs() < WHOLE => (x * scale).round() / scale,
        ..0 if x.is_finite() && scale.is_finite() => (x / scale).round() * scale,
        ..0 if x.is_finite() => 0.0,
        _ => x,
    }
}
