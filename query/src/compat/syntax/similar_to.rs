//! DataFusion takes the pattern of SIMILAR TO for a regular expression, in which `%` and `_` mean
//! nothing and a part of the text may match. It has no ESCAPE, and for LIKE only a backslash.
//!
//! <https://github.com/apache/datafusion/issues/22263>

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringViewArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, exec_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Like, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr,
};

use crate::exprs::for_rows;

pub(super) fn translate(expr: &Expr, columns: &DFSchema) -> Result<Option<Expr>> {
    let (like, is_similar) = match expr {
        Expr::SimilarTo(like) => (like, true),
        Expr::Like(like) if like.escape_char.is_some_and(|it| it != '\\') => (like, false),
        _ => return Ok(None),
    };
    let translation = Translation {
        is_similar,
        escape: like.escape_char.unwrap_or('\\'),
        signature: Signature::any(1, Volatility::Immutable),
    };
    let as_text = |value: &Expr| value.clone().cast_to(&DataType::Utf8View, columns);
    let text = as_text(&like.expr)?;
    let pattern = ScalarUDF::from(translation).call(vec![as_text(&like.pattern)?]);
    Ok(Some(match (is_similar, like.negated) {
        (true, false) => binary_expr(text, Operator::RegexMatch, pattern),
        (true, true) => binary_expr(text, Operator::RegexNotMatch, pattern),
        (false, negated) => {
            let (text, pattern) = (Box::new(text), Box::new(pattern));
            Expr::Like(Like::new(negated, text, pattern, None, like.case_insensitive))
        }
    }))
}

/// From a pattern of SIMILAR TO to a regular expression, or from one of LIKE to one with backslashes.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Translation {
    is_similar: bool,
    escape: char,
    signature: Signature,
}

impl Translation {
    fn of(&self, pattern: &str) -> Result<String> {
        let (mut letters, mut out) = (pattern.chars(), String::new());
        let special = if self.is_similar { r"\.+*?()|[]{}^$&~-" } else { r"\%_" };
        let push_literal = |out: &mut String, letter| {
            out.extend(special.contains(letter).then_some('\\').into_iter().chain([letter]))
        };
        // Within `[…]`, which may hold a `[:class:]`.
        let mut brackets = 0;
        while let Some(letter) = letters.next() {
            match letter {
                _ if letter == self.escape => match letters.next().ok_or_else(|| {
                    exec_datafusion_err!("the pattern '{pattern}' ends with its escape character")
                })? {
                    class @ ('d' | 'D' | 's' | 'S' | 'w' | 'W') if self.is_similar => {
                        out.extend(['\\', class])
                    }
                    escaped => push_literal(&mut out, escaped),
                },
                '\\' => push_literal(&mut out, letter),
                _ if !self.is_similar => out.push(letter),
                '[' if brackets == 0 || letters.as_str().starts_with(':') => {
                    brackets += 1;
                    // A `]` that comes first is a member.
                    let opening =
                        ["^]", "]"].into_iter().find(|it| letters.as_str().starts_with(it));
                    out.push(letter);
                    out.extend(letters.by_ref().take(opening.map_or(0, str::len)));
                }
                ']' if brackets > 0 => {
                    brackets -= 1;
                    out.push(letter);
                }
                '[' | ']' | '&' | '~' | '.' | '$' => push_literal(&mut out, letter),
                _ if brackets > 0 => out.push(letter),
                '%' => out.push_str(".*"),
                '_' => out.push('.'),
                '^' => push_literal(&mut out, letter),
                _ => out.push(letter),
            }
        }
        Ok(if self.is_similar { format!("^(?s:{out})$") } else { out })
    }
}

impl ScalarUDFImpl for Translation {
    fn name(&self) -> &str {
        "translate_pattern"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        for_rows(&call, |rows| {
            let patterns = call.args[0].to_array(rows)?;
            let patterns = patterns.as_string_view().iter();
            let translated = patterns.map(|pattern| pattern.map(|it| self.of(it)).transpose());
            Ok(Arc::new(translated.collect::<Result<StringViewArray>>()?))
        })
    }
}
