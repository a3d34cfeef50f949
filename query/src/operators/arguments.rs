//! The values of the arguments that are no relations.

use std::ops::RangeInclusive;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, internal_err};

use crate::exprs::BoundExpr;
use crate::functions::table_functions::{Function, Usage};
use crate::types::tensor::sql_name;

pub(crate) struct Arguments<F = Function> {
    pub function: F,
    pub given: Vec<(String, ScalarValue)>,
}

impl Arguments {
    pub fn new(function: Function, scalars: &[(String, BoundExpr)]) -> Result<Self> {
        let value = |(name, bound): &(String, BoundExpr)| {
            let value = bound.evaluate(1, |_| internal_err!("an argument names a column"))?;
            Ok((name.clone(), ScalarValue::try_from_array(&value, 0)?))
        };
        Ok(Self { function, given: scalars.iter().map(value).collect::<Result<_>>()? })
    }
}

impl<F: Usage> Arguments<F> {
    /// NULL counts as empty.
    pub fn text(&self, name: &str) -> Result<String> {
        let convert = |value: &ScalarValue| {
            value
                .try_as_str()
                .or(value.is_null().then_some(None))
                .map(|it| it.unwrap_or_default().into())
        };
        self.read(name, String::new(), "text", convert)
    }

    pub fn get(&self, name: &str) -> Option<&ScalarValue> {
        self.given.iter().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    fn read<T>(
        &self,
        name: &str,
        default: T,
        expected: &str,
        convert: impl FnOnce(&ScalarValue) -> Option<T>,
    ) -> Result<T> {
        self.get(name).map_or(Ok(default), |value| {
            convert(value).ok_or_else(|| {
                let given = match value.is_null() {
                    true => "NULL".into(),
                    false => format!("the {} {value}", sql_name(&value.data_type())),
                };
                self.function.misuse(format!("{name} must be {expected}, not {given}"))
            })
        })
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.read(name, false, "true or false", |value| value.clone().try_into().ok())
    }

    pub fn count(&self, name: &str, default: usize, range: RangeInclusive<usize>) -> Result<usize> {
        let convert = |value: &ScalarValue| {
            let whole: u64 = value
                .cast_to(&DataType::UInt64)
                .ok()
                .filter(|_| as_number(value).is_some_and(|it| it.fract() == 0.0))?
                .try_into()
                .ok()?;
            usize::try_from(whole).ok().filter(|count| range.contains(count))
        };
        let expected = match (range.start(), range.end()) {
            (least, &usize::MAX) => format!("a whole number from {least}"),
            (least, most) => format!("a whole number from {least} to {most}"),
        };
        self.read(name, default, &expected, convert)
    }

    pub fn number(&self, name: &str, default: f64) -> Result<f64> {
        let convert =
            |value: &ScalarValue| as_number(value).filter(|it| (0.0..f64::INFINITY).contains(it));
        self.read(name, default, "a finite number from 0", convert)
    }

    pub fn signed(&self, name: &str, default: f64) -> Result<f64> {
        self.read(name, default, "a number", as_number)
    }

    /// The first of `choices` is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| format!("'{word}'")).collect();
        let convert = |value: &ScalarValue| {
            let given = value.try_as_str()??;
            choices
                .iter()
                .find(|(word, _)| word.eq_ignore_ascii_case(given))
                .map(|(_, choice)| *choice)
        };
        self.read(name, choices[0].1, &format!("one of {}", words.join(", ")), convert)
    }
}

fn as_number(value: &ScalarValue) -> Option<f64> {
    value
        .cast_to(&DataType::Float64)
        .ok()
        .filter(|_| value.data_type().is_numeric())?
        .try_into()
        .ok()
}
