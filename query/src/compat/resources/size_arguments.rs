//! Functions whose arguments set the size of their result allocate it without asking the memory pool,
//! and abort the process if it is not to be had.
//!
//! <https://github.com/apache/datafusion/blob/55.3.0/datafusion/functions-nested/src/repeat.rs>

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use core_db::{least_bytes, value_bytes};
use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, FieldRef, IntervalMonthDayNanoType};
use datafusion::common::{Result, exec_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature,
};
use datafusion::prelude::SessionContext;

use crate::runtime::{HostMemory, Settings};

/// A result is built in a buffer that doubles, and a constant one is copied by the planner.
const COPIES: f64 = 3.0;
/// Arrow's offsets have 32 bits.
const MOST_ITEMS: f64 = i32::MAX as f64;
const DAY_NANOSECONDS: f64 = 86_400e9;

/// The number of bytes or list items in the results for a batch, and the bytes that each takes.
type Estimate = fn(&[ArrayRef]) -> Result<(f64, f64)>;

const FUNCTIONS: [(&str, Estimate); 8] = [
    ("replace", replaced),
    ("repeat", |arguments| Ok((total(&arguments[1])? * mean_length(&arguments[0])?, 1.0))),
    ("lpad", padding),
    ("rpad", padding),
    ("array_repeat", |arguments| Ok((total(&arguments[1])?, mean_bytes(&arguments[0]) + 8.0))),
    ("array_resize", resized),
    ("range", series),
    ("generate_series", series),
];

pub(super) fn install(context: &SessionContext) -> Result<()> {
    let memory = Settings::engine(context.state_ref().read().config_options())?.memory.clone();
    for (name, estimate) in FUNCTIONS {
        let Ok(function) = context.udf(name) else { continue };
        context.register_udf(Reserving { function, estimate, memory: memory.clone() }.into());
    }
    Ok(())
}

fn padding(arguments: &[ArrayRef]) -> Result<(f64, f64)> {
    Ok((total(&arguments[1])?, 1.0))
}

fn replaced(arguments: &[ArrayRef]) -> Result<(f64, f64)> {
    let texts = |at: usize| cast(&arguments[at], &DataType::Utf8View);
    // Counting the matches pays only if each adds much.
    if mean_bytes(&arguments[2]) <= 32.0 {
        return Ok((0.0, 1.0));
    }
    let texts = [texts(0)?, texts(1)?, texts(2)?];
    let [texts, olds, news] = texts.each_ref().map(|it| it.as_string_view());
    let added = |((text, old), new): ((Option<&str>, Option<&str>), Option<&str>)| {
        Some(text?.matches(old.filter(|it| !it.is_empty())?).count() as f64 * new?.len() as f64)
    };
    Ok((texts.iter().zip(olds).zip(news).filter_map(added).sum(), 1.0))
}

fn resized(arguments: &[ArrayRef]) -> Result<(f64, f64)> {
    let null_item = match arguments[0].data_type() {
        DataType::List(item) | DataType::LargeList(item) => least_bytes(item.data_type()).max(8),
        _ => 0,
    };
    Ok((total(&arguments[1])?, arguments.get(2).map_or(null_item as f64, mean_bytes)))
}

fn series(arguments: &[ArrayRef]) -> Result<(f64, f64)> {
    let [start, stop, step @ ..] = arguments else { return Ok((total(&arguments[0])?, 8.0)) };
    let spans = numbers(stop)?.into_iter().zip(numbers(start)?).map(|(stop, start)| stop - start);
    let steps = step.first().map_or_else(|| Ok(vec![1.0; start.len()]), numbers)?;
    let counts = spans.zip(steps).map(|(span, step)| span / step);
    Ok((counts.filter(|count| count.is_finite() && *count > 0.0).sum(), 8.0))
}

/// Times and intervals are in nanoseconds, and a NULL is NaN.
fn numbers(column: &ArrayRef) -> Result<Vec<f64>> {
    if let Some(intervals) = column.as_primitive_opt::<IntervalMonthDayNanoType>() {
        let lengths = intervals.iter().map(|interval| {
            let days = f64::from(interval?.months) * 30.0 + f64::from(interval?.days);
            Some(days * DAY_NANOSECONDS + interval?.nanoseconds as f64)
        });
        return Ok(lengths.map(|length| length.unwrap_or(f64::NAN)).collect());
    }
    let unit = if column.data_type() == &DataType::Date32 { DAY_NANOSECONDS } else { 1.0 };
    let values = cast(&cast(column, &DataType::Int64)?, &DataType::Float64)?;
    let values: &Float64Array = values.as_primitive();
    Ok(values.iter().map(|value| value.unwrap_or(f64::NAN) * unit).collect())
}

fn total(sizes: &ArrayRef) -> Result<f64> {
    Ok(numbers(sizes)?.into_iter().filter(|size| *size > 0.0).sum())
}

fn mean_bytes(column: &ArrayRef) -> f64 {
    value_bytes(column) as f64 / column.len().max(1) as f64
}

fn mean_length(texts: &ArrayRef) -> Result<f64> {
    if texts.data_type().is_null() {
        return Ok(0.0);
    }
    let lengths = datafusion::arrow::compute::kernels::length::length(texts)?;
    Ok(total(&lengths)? / texts.len().max(1) as f64)
}

/// A function that reserves room for its result while it computes that.
#[derive(Debug)]
struct Reserving {
    function: Arc<ScalarUDF>,
    estimate: Estimate,
    memory: Arc<HostMemory>,
}

impl ScalarUDFImpl for Reserving {
    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (items, item_bytes) = (self.estimate)(&ColumnarValue::values_to_arrays(&call.args)?)?;
        if items >= MOST_ITEMS {
            return exec_err!(
                "{}: a result of {items:.0} items is past the limit of {MOST_ITEMS}",
                self.name()
            );
        }
        let _reserved = self.memory.reserve(self.name(), (items * item_bytes * COPIES) as usize)?;
        self.function.inner().invoke_with_args(call)
    }

    fn name(&self) -> &str {
        self.function.name()
    }

    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.function.return_field_from_args(call)
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.function.documentation()
    }
}

impl PartialEq for Reserving {
    fn eq(&self, other: &Self) -> bool {
        self.function == other.function
    }
}

impl Eq for Reserving {}

impl Hash for Reserving {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.function.hash(state);
    }
}
