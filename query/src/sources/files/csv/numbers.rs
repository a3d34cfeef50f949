//! Numbers as spreadsheets print them.

use std::borrow::Cow;

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType};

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

/// The type that holds all of `numbers` exactly. Codes such as `007` and `+4930123` have none.
pub(super) fn type_of<'a>(numbers: impl Iterator<Item = Cow<'a, str>>) -> Option<DataType> {
    let mut has_fraction = false;
    let mut longest_beyond_bigint = 0;
    let mut has_digit = false;
    for number in numbers {
        let digits = number.strip_prefix(['-', '+']).unwrap_or(&number);
        let is_whole = digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_whole && (number.starts_with('+') || (digits.len() > 1 && digits.starts_with('0'))) {
            return None;
        }
        if is_whole && number.parse::<i64>().is_err() {
            longest_beyond_bigint = digits.len().max(longest_beyond_bigint);
        }
        has_fraction |= !is_whole;
        has_digit |= digits.bytes().any(|byte| byte.is_ascii_digit());
    }
    match longest_beyond_bigint {
        _ if !has_digit => None,
        _ if has_fraction => Some(DataType::Float64),
        0 => Some(DataType::Int64),
        digits => (digits <= DECIMAL128_MAX_PRECISION.into())
            .then_some(DataType::Decimal128(DECIMAL128_MAX_PRECISION, 0)),
    }
}

/// `3.00` as `3`, for a column of integers.
pub(super) fn without_zero_fraction(number: &str) -> &str {
    number
        .split_once('.')
        .filter(|(_, fraction)| fraction.bytes().all(|byte| byte == b'0'))
        .map_or(number, |(whole, _)| whole)
}
