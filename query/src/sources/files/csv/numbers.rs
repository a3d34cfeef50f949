//! Numbers as spreadsheets print them.

use std::borrow::Cow;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

use super::evidence::Needs;
pub(super) use crate::sources::files::lines::whole_number;

/// Besides the mark that is not the decimal one: an apostrophe, and the spaces that do not break.
const GROUP_MARKS: [char; 4] = ['\'', '’', '\u{a0}', '\u{202f}'];

/// `cell` with a decimal point and no groups of thousands, if it is a number with this decimal `mark`.
pub(super) fn plain(cell: &str, mark: char) -> Option<Cow<'_, str>> {
    let has_digit = |text: &str| text.bytes().any(|byte| byte.is_ascii_digit());
    let is_number =
        |text: &str| text.parse::<f64>().is_ok_and(|value| value.is_finite() || !has_digit(text));
    if (mark == '.' || !cell.contains('.')) && is_number(cell) {
        return Some(cell.into());
    }
    let (sign, unsigned) = cell.strip_prefix(['-', '−']).map_or(("", cell), |rest| ("-", rest));
    let (whole, fraction) =
        unsigned.split_once(mark).map_or((unsigned, None), |(whole, rest)| (whole, Some(rest)));
    let other_mark = if mark == '.' { ',' } else { '.' };
    let groups: Vec<_> =
        whole.split(|letter| letter == other_mark || GROUP_MARKS.contains(&letter)).collect();
    if let [first, rest @ ..] = &groups[..]
        && !rest.is_empty()
        && !((1..=3).contains(&first.len())
            && !first.starts_with('0')
            && rest.iter().all(|group| group.len() == 3))
    {
        return None;
    }
    let point = if fraction.is_some() { "." } else { "" };
    let text = [sign, &groups.concat(), point, fraction.unwrap_or_default()].concat();
    is_number(&text).then_some(text.into())
}

pub(super) fn is_number(cell: &str) -> bool {
    cell.contains(|letter: char| letter.is_ascii_digit())
        && ['.', ','].into_iter().any(|mark| plain(cell.trim(), mark).is_some())
}

pub(super) fn starts_as_number(cell: &str) -> bool {
    cell.trim_start()
        .trim_start_matches(['-', '+', '.'])
        .starts_with(|it: char| it.is_ascii_digit())
}

/// The commonest cell, which reads the same in every spelling.
pub(super) fn plain_integer(cell: &str) -> Option<i64> {
    let is_code = matches!(cell.as_bytes(), [b'+', ..] | [b'0', _, ..] | [b'-', b'0', _, ..]);
    cell.parse().ok().filter(|_| !is_code)
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Range {
    has_digit: bool,
    has_point: bool,
    /// Such as `007` and `+4930123`.
    has_code: bool,
    /// Whether some value is no BIGINT, however it is written.
    pub exceeds_bigint: bool,
    longest_beyond_bigint: usize,
    pub sum: f64,
}

impl Needs for Range {
    fn of(number: &str) -> Self {
        let digits = number.strip_prefix(['-', '+']).unwrap_or(number);
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
        let exceeds_bigint = whole_number(number).is_none();
        Self {
            has_digit: digits.bytes().any(|byte| byte.is_ascii_digit()),
            has_point: !is_whole,
            has_code: is_whole
                && (number.starts_with('+') || (digits.len() > 1 && digits.starts_with('0'))),
            exceeds_bigint,
            longest_beyond_bigint: if is_whole && exceeds_bigint { digits.len() } else { 0 },
            sum: number.parse().unwrap_or(f64::NAN),
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            has_digit: self.has_digit || other.has_digit,
            has_point: self.has_point || other.has_point,
            has_code: self.has_code || other.has_code,
            exceeds_bigint: self.exceeds_bigint || other.exceeds_bigint,
            longest_beyond_bigint: self.longest_beyond_bigint.max(other.longest_beyond_bigint),
            sum: self.sum + other.sum,
        }
    }
}

impl Range {
    pub fn and_integer(self, value: i64) -> Self {
        Self { has_digit: true, sum: self.sum + value as f64, ..self }
    }

    /// The type that holds all of the numbers exactly.
    pub fn data_type(self) -> DataType {
        match self.longest_beyond_bigint {
            _ if self.has_code || !self.has_digit => DataType::Utf8,
            _ if self.has_point => DataType::Float64,
            0 => DataType::Int64,
            digits if digits > DECIMAL128_MAX_PRECISION.into() => DataType::Utf8,
            _ => DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0),
        }
    }
}

/// `3.00` and `3e+00` as `3`, for a column of integers.
pub(super) fn as_integer(number: &str) -> Cow<'_, str> {
    match number.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|byte| byte == b'0') => whole.into(),
        _ if !number.contains(['e', 'E']) => number.into(),
        _ => whole_number(number).map_or(number.into(), |whole| whole.to_string().into()),
    }
}
