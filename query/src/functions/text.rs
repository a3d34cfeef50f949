//! DuckDB's functions of text that DataFusion lacks, or has with other edge cases.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, ListBuilder, StringViewArray, StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, TypeSignature,
    Volatility,
};
use regex::Regex;

use super::manual::Entry;
use crate::exprs::for_rows;

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "string_split(text, separator)",
        about: "The pieces of a text between its separators. An empty separator gives its characters.",
        example: "SELECT string_split('a,b,,c', ',') AS pieces",
    },
    Entry {
        call: "regexp_extract(text, pattern [, group])",
        about: "The first match of a regular expression, or a group of it, and empty text if there is none.",
        example: "SELECT regexp_extract('wing 747', '([a-z]+) ([0-9]+)', 2) AS number",
    },
    Entry {
        call: "regexp_extract_all(text, pattern [, group])",
        about: "Every match, as a list.",
        example: "SELECT regexp_extract_all('1 and 22', '[0-9]+') AS numbers",
    },
];

pub(super) fn all() -> [ScalarUDF; 3] {
    let function = |kind| {
        let texts = vec![DataType::Utf8View; 2];
        let with_group = (kind != Kind::Split).then(|| [&texts[..], &[DataType::Int64]].concat());
        let forms = [texts].into_iter().chain(with_group).map(TypeSignature::Exact).collect();
        TextFunction { kind, signature: Signature::one_of(forms, Volatility::Immutable) }.into()
    };
    [Kind::Split, Kind::FirstMatch, Kind::AllMatches].map(function)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Split,
    FirstMatch,
    AllMatches,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct TextFunction {
    kind: Kind,
    signature: Signature,
}

impl ScalarUDFImpl for TextFunction {
    fn name(&self) -> &str {
        MANUAL[self.kind as usize].name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(match self.kind {
            Kind::FirstMatch => DataType::Utf8View,
            _ => DataType::new_list(DataType::Utf8View, true),
        })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            let columns =
                call.args.iter().map(|it| it.to_array(rows)).collect::<Result<Vec<_>>>()?;
            let (texts, patterns) = (columns[0].as_string_view(), columns[1].as_string_view());
            let whole = Int64Array::from_value(0, rows);
            let groups = columns.get(2).map_or(&whole, |it| it.as_primitive::<Int64Type>());
            match self.kind {
                Kind::Split => Ok(split(texts, patterns)),
                kind => matches(texts, patterns, groups, kind == Kind::AllMatches),
            }
        })
    }
}

fn split(texts: &StringViewArray, separators: &StringViewArray) -> ArrayRef {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for (text, separator) in texts.iter().zip(separators) {
        match (text, separator) {
            (None, _) => lists.append_null(),
            (Some(text @ ""), _) | (Some(text), None) => lists.append_value([Some(text)]),
            (Some(text), Some("")) => lists.append_value(text.split_inclusive(|_| true).map(Some)),
            (Some(text), Some(separator)) => lists.append_value(text.split(separator).map(Some)),
        }
    }
    Arc::new(lists.finish())
}

fn matches(
    texts: &StringViewArray,
    patterns: &StringViewArray,
    groups: &Int64Array,
    are_all_wanted: bool,
) -> Result<ArrayRef> {
    let (mut lists, mut firsts) =
        (ListBuilder::new(StringViewBuilder::new()), StringViewBuilder::new());
    let mut latest: Option<Regex> = None;
    for ((text, pattern), group) in texts.iter().zip(patterns).zip(groups) {
        let (Some(text), Some(pattern), Some(group)) = (text, pattern, group) else {
            lists.append_null();
            firsts.append_null();
            continue;
        };
        let regex = latest
            .take()
            .filter(|it| it.as_str() == pattern)
            .map_or_else(|| Regex::new(pattern), Ok);
        let regex = latest.insert(regex.map_err(|cause| exec_datafusion_err!("{cause}"))?);
        let Some(group) = usize::try_from(group).ok().filter(|&it| it < regex.captures_len())
        else {
            return exec_err!("the pattern {pattern:?} has no group {group}");
        };
        let mut found =
            regex.captures_iter(text).map(|groups| groups.get(group).map(|it| it.as_str()));
        match are_all_wanted {
            true => lists.append_value(found),
            false => firsts.append_value(found.next().flatten().unwrap_or_default()),
        }
    }
    Ok(if are_all_wanted { Arc::new(lists.finish()) } else { Arc::new(firsts.finish()) })
}
