//! Dates and times as spreadsheets print them.

use std::borrow::Cow;

use chrono::{Month, NaiveDate, NaiveDateTime, NaiveTime};
use datafusion::arrow::compute::kernels::cast_utils::string_to_timestamp_nanos;
use datafusion::arrow::datatypes::{DataType, TimeUnit};

use super::evidence::Needs;
use crate::sources::files::settings::DateOrder;

const ISO_DATE_BYTES: usize = "2024-01-31".len();
/// As in POSIX, a year of two digits below this is in the 2000s.
const CENTURY_PIVOT: i32 = 69;

/// `cell` in ISO 8601, if it is a date with or without a time. `order` counts only where needed.
pub(super) fn iso(cell: &str, order: DateOrder) -> Option<Cow<'_, str>> {
    let is_iso = matches!(
        cell.as_bytes(),
        [_, _, _, _, b'-', _, _, b'-', _, _]
            | [_, _, _, _, b'-', _, _, b'-', _, _, _, _, _, b':', _, _, b':', ..]
    );
    if is_iso && string_to_timestamp_nanos(cell).is_ok() {
        return Some(cell.into());
    }
    let Some(colon) = cell.find(':') else { return Some(date(cell, order)?.to_string().into()) };
    let (day, time) = cell.split_at(cell[..colon].rfind([' ', 'T'])?);
    let (day, time) = (date(day, order)?, &time[1..]);
    let clock = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p"];
    match clock.iter().find_map(|format| NaiveTime::parse_from_str(time, format).ok()) {
        Some(time) => Some(format!("{day}T{time}").into()),
        // Arrow knows the spellings of time zones.
        None => string_to_timestamp_nanos(&format!("2000-01-01T{time}"))
            .ok()
            .map(|_| format!("{day}T{time}").into()),
    }
}

/// `cell` in ISO 8601, if it has one of the `formats`.
pub(super) fn iso_from(cell: &str, formats: &[String]) -> Option<Cow<'static, str>> {
    let read = |format: &String| match NaiveDateTime::parse_from_str(cell, format) {
        Ok(moment) if !format.contains("%z") => Some(moment.to_string()),
        Ok(_) => Some(chrono::DateTime::parse_from_str(cell, format).ok()?.to_rfc3339()),
        Err(_) => Some(NaiveDate::parse_from_str(cell, format).ok()?.to_string()),
    };
    formats.iter().find_map(read).map(Cow::Owned)
}

fn date(text: &str, order: DateOrder) -> Option<NaiveDate> {
    let mut parts = text.split(['-', '/', '.', ' ', ',']).filter(|part| !part.is_empty());
    let parts @ [first, second, third] =
        [parts.next()?, parts.next()?, parts.next().filter(|_| parts.next().is_none())?];
    let is_named = |part: &str| part.parse::<Month>().is_ok();
    let (year, month, day) = match order {
        _ if first.len() == 4 && !is_named(first) => (first, second, third),
        _ if is_named(first) => (third, first, second),
        _ if is_named(second) => (third, second, first),
        // Without this, 1 2 2024 and version numbers would be dates.
        _ if text.trim_end().contains([' ', ',']) || (third.len() == 2 && !text.contains('/')) => {
            return None;
        }
        DateOrder::MonthFirst if !text.contains('.') => (third, first, second),
        _ => (third, second, first),
    };
    if parts.iter().any(|part| part.starts_with('+')) || day.len() > 2 {
        return None;
    }
    let year = match (year.len(), year.parse().ok()?) {
        (4, year) => year,
        (2, year) => year + if year < CENTURY_PIVOT { 2000 } else { 1900 },
        _ => return None,
    };
    let month =
        month.parse().ok().or_else(|| Some(month.parse::<Month>().ok()?.number_from_month()))?;
    NaiveDate::from_ymd_opt(year, month, day.parse().ok()?)
}

/// Whether the ISO `moment` is not at midnight.
pub(super) fn has_time_of_day(moment: &str) -> bool {
    moment.bytes().skip(ISO_DATE_BYTES).any(|byte| (b'1'..=b'9').contains(&byte))
}

/// The most digits of a second's fraction, or `None` for dates without a time.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Precision(Option<usize>);

impl Needs for Precision {
    fn of(iso: &str) -> Self {
        let fraction = iso.split_once('.').map_or("", |(_, rest)| rest);
        let digits = fraction.bytes().take_while(u8::is_ascii_digit).count();
        Self((iso.len() > ISO_DATE_BYTES).then_some(digits))
    }

    fn and(self, other: Self) -> Self {
        Self(self.0.max(other.0))
    }
}

impl Precision {
    /// Nanoseconds reach only to the year 2262.
    pub fn data_type(self) -> DataType {
        match self.0 {
            None => DataType::Date32,
            Some(0..=6) => DataType::Timestamp(TimeUnit::Microsecond, None),
            Some(_) => DataType::Timestamp(TimeUnit::Nanosecond, None),
        }
    }
}
