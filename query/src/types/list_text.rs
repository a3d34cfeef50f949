//! The text form of lists that are no vectors, such as `[new york, 'a, b']`.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, LargeStringArray, ListBuilder, StringViewBuilder, make_array,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};

use super::quoted;

/// Each text as a list of texts. It reads our own form, JSON's, Python's and PostgreSQL's.
pub(super) fn parse(texts: &ArrayRef) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringViewBuilder::new());
    for text in cast(texts, &DataType::Utf8View)?.as_string_view() {
        let items = text.map(|text| {
            items(text).ok_or_else(|| {
                exec_datafusion_err!("cannot read {} as a list, such as [a, b]", quoted(text))
            })
        });
        lists.append_option(items.transpose()?);
    }
    Ok(Arc::new(lists.finish()))
}

fn items(text: &str) -> Option<Vec<Option<Cow<'_, str>>>> {
    let inside = |open, close| text.trim().strip_prefix(open)?.strip_suffix(close);
    let mut rest = inside('[', ']').or_else(|| inside('{', '}'))?.trim();
    let mut items = Vec::new();
    while !rest.is_empty() {
        let item;
        (item, rest) = rest.split_at(item_len(rest)?);
        rest = rest.strip_prefix(',').unwrap_or(rest).trim_start();
        items.push(unquoted(item.trim_end()));
    }
    Some(items)
}

/// Up to the first comma outside quotes and brackets. A quote within a word is an apostrophe.
fn item_len(text: &str) -> Option<usize> {
    let (mut depth, mut quote, mut may_quote) = (0usize, None, true);
    let mut bytes = text.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => _ = bytes.next(),
            (Some(open), _) => quote = (byte != open).then_some(open),
            (None, b'"' | b'\'') if may_quote => quote = Some(byte),
            (None, b'[' | b'{') => depth += 1,
            (None, b']' | b'}') => depth = depth.checked_sub(1)?,
            (None, b',') if depth == 0 => return Some(at),
            _ => {}
        }
        may_quote = b"[{,:".contains(&byte) || may_quote && byte.is_ascii_whitespace();
    }
    (depth == 0 && quote.is_none()).then_some(text.len())
}

fn is_null(word: &str) -> bool {
    word.eq_ignore_ascii_case("null") || word == "None"
}

fn unquoted(item: &str) -> Option<Cow<'_, str>> {
    let within = |quote| item.strip_prefix(quote)?.strip_suffix(quote);
    let Some(inside) = within('"').or_else(|| within('\'')) else {
        return (!is_null(item)).then_some(item.into());
    };
    let unescaped = || {
        let mut letters = inside.chars();
        let next = || match letters.next()? {
            '\\' => letters.next().map(|it| {
                if it == 'n' {
                    '\n'
                } else if it == 't' {
                    '\t'
                } else {
                    it
                }
            }),
            other => Some(other),
        };
        std::iter::from_fn(next).collect()
    };
    Some(serde_json::from_str::<String>(item).unwrap_or_else(|_| unescaped()).into())
}

/// `lists`, with quotes around each text in them that would not read back without.
pub(super) fn with_quoted_texts(lists: &ArrayRef) -> Result<ArrayRef> {
    if lists.data_type().is_list() {
        let data = lists.to_data();
        let items = with_quoted_texts(&make_array(data.child_data()[0].clone()))?;
        return Ok(make_array(data.into_builder().child_data(vec![items.to_data()]).build()?));
    } else if !lists.data_type().is_string() {
        return Ok(lists.clone());
    }
    let written = |text: &str| {
        let is_plain = !text.is_empty()
            && !is_null(text)
            && text.trim() == text
            && !text.contains([',', '[', ']', '{', '}', '"', '\'']);
        if is_plain {
            text.into()
        } else {
            format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
        }
    };
    let texts = cast(lists, &DataType::Utf8View)?;
    let texts: LargeStringArray = texts.as_string_view().iter().map(|it| it.map(written)).collect();
    Ok(cast(&texts, lists.data_type())?)
}
