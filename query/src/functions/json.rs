//! `->` and `->>`. JSON is text, which datafusion-functions-json searches.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast,
    lit,
};
use datafusion_functions_json::udfs;
use jiter::Jiter;

use super::manual::Entry;
use super::{Arguments, Overload};
use crate::exprs::{CheckedCast, for_rows};
use crate::types::tensor::{list_parts, sql_name};
use crate::types::{quoted, to_json};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "json_extract(json, path)",
        about: "`json -> path`: a part of a JSON text, as JSON. `path` is a key, a position from 0, a negative position from the end, or a constant such as `'$.a[0].b'`. It is NULL where there is no such part, and an error for a text that is no JSON. Of a STRUCT it gives the field. EXPLAIN shows `json_get_json`, `json` and `json_key`.",
        example: "SELECT json_extract('{\"a\": [1, \"x\"]}', '$.a[1]') AS part",
    },
    Entry {
        call: "json_extract_string(json, path)",
        about: "`json ->> path`: the same as text, with a string's quotes removed and `null` as NULL. EXPLAIN shows `json_as_text`.",
        example: "SELECT json_extract_string('{\"a\": [1, \"x\"]}', '$.a[1]') AS part",
    },
    Entry {
        call: "json_valid(text)",
        about: "Whether a text is JSON.",
        example: "SELECT json_valid('{oops') AS valid",
    },
    Entry {
        call: "to_json(x)",
        about: "Any value as JSON. A CAST of a STRUCT to text gives the same.",
        example: "SELECT to_json({'tags': ['a', 'b']}) AS json",
    },
    Entry {
        call: "json_length(json)",
        about: "The number of items of an array, or of keys of an object. Also `json_len`.",
        example: "SELECT json_length('[1, 2, 3]') AS items",
    },
    Entry {
        call: "json_keys(json)",
        about: "The keys of an object, as a list. Also `json_object_keys`.",
        example: "SELECT json_keys('{\"a\": 1, \"b\": 2}') AS keys",
    },
];

pub(super) fn all() -> impl Iterator<Item = ScalarUDF> {
    let ours = [
        Overload::new("json_extract", |arguments| extract(arguments, false)),
        Overload::new("json_extract_string", |arguments| extract(arguments, true)),
    ];
    let theirs = [
        udfs::json_get_json_udf,
        udfs::json_as_text_udf,
        udfs::json_length_udf,
        udfs::json_object_keys_udf,
    ];
    ours.map(ScalarUDF::from)
        .into_iter()
        .chain(theirs.map(|udf| ScalarUDF::clone(&udf())))
        .chain([Check::Document, Check::Key, Check::IsValid].map(Check::udf))
        .chain([ToJson(Signature::any(1, Volatility::Immutable)).into()])
}

enum Step {
    Key(String),
    Position(i64),
    Computed(Expr),
}

fn extract(Arguments { exprs, types }: Arguments, as_text: bool) -> Result<Expr> {
    let ([mut value, path], [own, _]) =
        (<[Expr; 2]>::try_from(exprs).unwrap_or_default(), &types[..])
    else {
        return plan_err!("json_extract takes a JSON text and a path");
    };
    let (mut own, mut steps) = (own.clone(), steps(path)?.into_iter().peekable());
    // A file's JSON has become structs and lists already.
    while let Some(step) = steps.next_if(|_| own.is_nested()) {
        (value, own) = match (step, &own, list_parts(&own)) {
            (Step::Key(key), DataType::Struct(fields), _) => match fields.find(&key) {
                Some((_, field)) => (value.field(key), field.data_type().clone()),
                None => return Ok(lit(ScalarValue::Utf8(None))),
            },
            (Step::Position(at), _, Some((item, _))) => {
                (array_element(value, lit(at.saturating_add((at >= 0).into()))), item.clone())
            }
            _ => return plan_err!("that path does not fit {}", sql_name(&own)),
        };
    }
    if steps.peek().is_none() && types[0].is_nested() {
        let text =
            || ScalarUDF::from(CheckedCast::new(DataType::Utf8, false)).call(vec![value.clone()]);
        return Ok(if as_text { text() } else { value });
    } else if !own.is_string() && !own.is_null() {
        return plan_err!("-> and ->> take JSON as text, or a STRUCT, not {}", sql_name(&own));
    }
    let step = |step| match step {
        Step::Key(key) => lit(key),
        Step::Position(at) => lit(at),
        Step::Computed(at) if types[1].is_integer() => cast(at, DataType::Int64),
        Step::Computed(key) => Check::Key.udf().call(vec![cast(key, DataType::Utf8View)]),
    };
    let json = Check::Document.udf().call(vec![cast(value, DataType::Utf8View)]);
    let find = if as_text { udfs::json_as_text_udf() } else { udfs::json_get_json_udf() };
    Ok(find.call([json].into_iter().chain(steps.map(step)).collect()))
}

fn steps(path: Expr) -> Result<Vec<Step>> {
    let written = match path.as_literal() {
        Some(ScalarValue::Int64(Some(at))) => return Ok(vec![Step::Position(*at)]),
        Some(value) if let Some(Some(text)) = value.try_as_str() => text,
        _ => return Ok(vec![Step::Computed(path)]),
    };
    let Some(mut rest) = written.strip_prefix('$') else {
        return if is_path(written) {
            refuse_path(written)
        } else {
            Ok(vec![Step::Key(written.into())])
        };
    };
    let mut next = || {
        let step;
        (step, rest) = if let Some(quoted) = rest.strip_prefix(".\"") {
            quoted.split_once('"').map(|(key, rest)| (Step::Key(key.into()), rest))?
        } else if let Some(bare) = rest.strip_prefix('.').filter(|it| !it.starts_with(['*', '.'])) {
            let (key, rest) = bare.split_at(bare.find(['.', '[']).unwrap_or(bare.len()));
            (Step::Key(key.into()), rest)
        } else {
            let (position, rest) = rest.strip_prefix('[')?.split_once(']')?;
            (Step::Position(position.trim_start_matches('#').parse().ok()?), rest)
        };
        Some(step)
    };
    let steps = Vec::from_iter(std::iter::from_fn(&mut next));
    if rest.is_empty() { Ok(steps) } else { refuse_path(written) }
}

fn is_path(key: &str) -> bool {
    key.starts_with(['$', '/'])
}

fn refuse_path<T>(path: &str) -> Result<T> {
    plan_err!(
        "{} is not a path of keys and positions in a constant, such as '$.a[0].b'",
        quoted(path)
    )
}

/// The library finds NULL in a text that is no JSON, and takes a path for a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Check {
    Document,
    Key,
    IsValid,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Checker(Check, Signature);

impl Check {
    fn udf(self) -> ScalarUDF {
        Checker(self, Signature::exact(vec![DataType::Utf8View], Volatility::Immutable)).into()
    }
}

impl ScalarUDFImpl for Checker {
    fn name(&self) -> &str {
        ["json", "json_key", "json_valid"][self.0 as usize]
    }

    fn signature(&self) -> &Signature {
        &self.1
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(if self.0 == Check::IsValid { DataType::Boolean } else { DataType::Utf8View })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let is_valid = |text: &str| {
            let mut json = Jiter::new(text.as_bytes()).with_allow_inf_nan();
            json.next_skip().and_then(|()| json.finish()).is_ok()
        };
        for_rows(&call, |rows| {
            let values = call.args[0].to_array(rows)?;
            let texts = values.as_string_view();
            let first =
                |is_bad: &dyn Fn(&str) -> bool| texts.iter().flatten().find(|it| is_bad(it));
            match self.0 {
                Check::IsValid => Ok(Arc::new(BooleanArray::from_unary(texts, is_valid))),
                Check::Key if let Some(path) = first(&is_path) => refuse_path(path),
                Check::Document if let Some(text) = first(&|it| !is_valid(it)) => {
                    exec_err!(
                        "{} is not JSON; in Python, write a dict with json.dumps",
                        quoted(text)
                    )
                }
                _ => Ok(values.clone()),
            }
        })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToJson(Signature);

impl ScalarUDFImpl for ToJson {
    fn name(&self) -> &str {
        "to_json"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| Ok(to_json(&call.args[0].to_array(rows)?)?))
    }
}
