//! `mode(x)`: the most frequent value.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::utils::SingleRowListArrayBuilder;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{Accumulator, AggregateUDFImpl, Signature, Volatility};

use crate::functions::manual::Entry;

pub(super) const MANUAL: &[Entry] = &[Entry {
    call: "mode(x)",
    about: "The most frequent value that is not NULL. Of several, the smallest.",
    example: "SELECT mode(x) AS usual FROM (VALUES (3), (1), (3)) t(x)",
}];

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Mode(Signature);

impl Mode {
    pub fn new() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }
}

impl AggregateUDFImpl for Mode {
    fn name(&self) -> &str {
        "mode"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn state_fields(&self, call: StateFieldsArgs<'_>) -> Result<Vec<FieldRef>> {
        let list = |part, item| {
            Field::new(format!("{}[{part}]", call.name), DataType::new_list(item, true), true)
        };
        Ok(vec![
            list("values", call.return_type().clone()).into(),
            list("counts", DataType::Int64).into(),
        ])
    }

    fn accumulator(&self, call: AccumulatorArgs<'_>) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Counts {
            data_type: call.return_type().clone(),
            counts: HashMap::new(),
            bytes: 0,
            best: None,
        }))
    }
}

#[derive(Debug)]
struct Counts {
    data_type: DataType,
    counts: HashMap<ScalarValue, i64>,
    /// Of the values.
    bytes: usize,
    /// The mode and its count, once a window has asked for it and until it loses a row.
    best: Option<(ScalarValue, i64)>,
}

fn rank((a, a_count): (&ScalarValue, &i64), (b, b_count): (&ScalarValue, &i64)) -> Ordering {
    a_count.cmp(b_count).then_with(|| b.partial_cmp(a).unwrap_or(Ordering::Equal))
}

impl Counts {
    fn add(&mut self, values: &ArrayRef, count: impl Fn(usize) -> i64) -> Result<()> {
        let nulls = values.logical_nulls();
        for row in (0..values.len()).filter(|&row| nulls.as_ref().is_none_or(|it| it.is_valid(row)))
        {
            let value = match ScalarValue::try_from_array(values, row)? {
                ScalarValue::Float32(Some(it)) => {
                    if it.is_nan() { f32::NAN } else { it + 0.0 }.into()
                }
                ScalarValue::Float64(Some(it)) => {
                    if it.is_nan() { f64::NAN } else { it + 0.0 }.into()
                }
                other => other.compacted(),
            };
            let size = value.size();
            let before = self.counts.remove(&value);
            let after = before.unwrap_or(0) + count(row);
            self.bytes -= before.map_or(0, |_| size.min(self.bytes));
            match &self.best {
                Some((best, most)) if rank((&value, &after), (best, most)).is_gt() => {
                    self.best = Some((value.clone(), after))
                }
                Some((best, _)) if *best == value => self.best = None,
                _ => {}
            }
            if after != 0 {
                self.counts.insert(value, after);
                self.bytes += size;
            }
        }
        Ok(())
    }
}

impl Accumulator for Counts {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], |_| 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.add(&values[0], |_| -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn merge_batch(&mut self, state: &[ArrayRef]) -> Result<()> {
        let (values, counts) = (state[0].as_list::<i32>(), state[1].as_list::<i32>());
        for (values, counts) in values.iter().flatten().zip(counts.iter().flatten()) {
            self.add(&values, |row| counts.as_primitive::<Int64Type>().value(row))?;
        }
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let (values, counts): (Vec<_>, Vec<_>) = self.counts.drain().unzip();
        let counts = SingleRowListArrayBuilder::new(Arc::new(Int64Array::from(counts)));
        let values = ScalarValue::new_list_nullable(&values, &self.data_type);
        Ok(vec![ScalarValue::List(values), counts.build_list_scalar()])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        if self.best.is_none() {
            self.best = self
                .counts
                .iter()
                .max_by(|&a, &b| rank(a, b))
                .map(|(value, &count)| (value.clone(), count));
        }
        self.best
            .as_ref()
            .map_or_else(|| ScalarValue::try_from(&self.data_type), |it| Ok(it.0.clone()))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.bytes + self.counts.capacity() * size_of::<(ScalarValue, i64)>()
    }
}
