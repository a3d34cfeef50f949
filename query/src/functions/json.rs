//! `->` and `->>`. JSON is text, which datafusion-functions-json searches.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions_nested::expr_fn::array_element;
use datafusion::logical_expr::{Expr, ScalarUDF, cast, lit, when};
use datafusion_functions_json::udfs;

use super::manual::Entry;
use super::{Arguments, Overload};
use crate::exprs::CheckedCast;
use crate::types::tensor::{list_parts, sql_name};

pub(super) const MANUAL: &[Entry] = &[
    Entry {
        call: "json_extract(json, path)",
        about: "`json -> path`: a part of a JSON text, as JSON. `path` is a key, a position from 0, a negative position from the end, or a constant such as `'$.a[0].b'`. It is NULL where there is no such part, as in a text that is no JSON. Of a STRUCT it gives the field. EXPLAIN shows `json_get_json`.",
        example: "SELECT json_extract('{\"a\": [1, \"x\"]}', '$.a[1]') AS part",
    },
    Entry {
        call: "json_extract_string(json, path)",
        about: "`json ->> path`: the same as text, with a string's quotes removed and `null` as NULL. EXPLAIN shows `json_as_text`.",
        example: "SELECT json_extract_string('{\"a\": [1, \"x\"]}', '$.a[1]') AS part",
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
    ours.map(ScalarUDF::from).into_iter().chain(theirs.map(|udf| ScalarUDF::clone(&udf())))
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
    let mut path = vec![if own.is_null() { cast(value, DataType::Utf8) } else { value }];
    for step in steps {
        match step {
            Step::Key(key) => path.push(lit(key)),
            Step::Position(at @ 0..) => path.push(lit(at)),
            Step::Position(at) => {
                let len = cast(udfs::json_length_udf().call(path.clone()), DataType::Int64);
                let array = udfs::json_get_json_udf().call(path);
                let at = when((len.clone() + lit(at)).gt_eq(lit(0i64)), len + lit(at)).end()?;
                path = vec![udfs::json_get_json_udf().call(vec![array, at])];
            }
            Step::Computed(step) if types[1].is_integer() => path.push(cast(step, DataType::Int64)),
            Step::Computed(step) => path.push(cast(step, DataType::Utf8)),
        }
    }
    Ok(if as_text { udfs::json_as_text_udf() } else { udfs::json_get_json_udf() }.call(path))
}

fn steps(path: Expr) -> Result<Vec<Step>> {
    /// Each step from the end reads what came before it several times.
    const MOST_FROM_THE_END: usize = 2;
    let written = match path.as_literal() {
        Some(ScalarValue::Int64(Some(at))) => return Ok(vec![Step::Position(*at)]),
        Some(value) if let Some(Some(text)) = value.try_as_str() => text,
        _ => return Ok(vec![Step::Computed(path)]),
    };
    let Some(mut rest) = written.strip_prefix('$') else {
        return Ok(vec![Step::Key(written.into())]);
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
    let from_the_end = steps.iter().filter(|it| matches!(it, Step::Position(..0))).count();
    (rest.is_empty() && from_the_end <= MOST_FROM_THE_END).then_some(steps).ok_or_else(|| {
        plan_datafusion_err!(
            "{written:?} is not a path of keys and positions, such as '$.a[0].b', \
             with at most {MOST_FROM_THE_END} negative ones"
        )
    })
}
