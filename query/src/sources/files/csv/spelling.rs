//! How a column's cells are written, and what type that suggests.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::evidence::{Evidence, Readings, Witness};
use super::{dates, numbers, vectors};
use crate::sources::files::Options;
use crate::sources::files::settings::DateOrder;
use crate::types::tensor::{element_of, sql_name};
use crate::types::{convert, quoted};

/// What R, Excel and database dumps write for NULL. In a column of text they are text.
const NULL_WORDS: [&str; 6] = ["", "NA", "N/A", "#N/A", "NULL", "\\N"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Spelling {
    /// With this decimal mark.
    Number(char),
    Date(DateOrder),
    /// A date in one of these formats, or in ISO 8601.
    Formatted(Vec<String>),
    Tensor,
    /// As a CAST from text reads it.
    Plain,
}

/// Which of two spellings may be meant.
type Choice = &'static [usize];
const EITHER: Choice = &[0, 1];
const FIRST: Choice = &[0];
const SECOND: Choice = &[1];

/// The spellings that a file may use.
#[derive(Debug, Clone)]
pub(super) struct Conventions {
    numbers: Choice,
    dates: Choice,
    date_spellings: [Spelling; 2],
    /// Between commas, `"3,4"` is as likely a pair as a number.
    doubts_decimal_commas: bool,
}

impl Spelling {
    pub(super) const NUMBERS: [Self; 2] = [Self::Number('.'), Self::Number(',')];

    pub(super) fn dates(options: &Options) -> [Self; 2] {
        [DateOrder::DayFirst, DateOrder::MonthFirst].map(|order| match &options.date_formats[..] {
            [] => Self::Date(order),
            formats => Self::Formatted(formats.to_vec()),
        })
    }

    pub(super) fn read<'a>(&self, cell: &'a str) -> Option<Cow<'a, str>> {
        match self {
            Self::Number(mark) => numbers::plain(cell, *mark),
            Self::Date(order) => dates::iso(cell, *order),
            Self::Formatted(formats) => dates::iso_from(cell, formats).or_else(|| {
                dates::iso(cell, DateOrder::DayFirst).filter(|_| cell.find('-') == Some(4))
            }),
            Self::Tensor => Some(vectors::plain(cell)),
            Self::Plain => Some(cell.into()),
        }
    }

    /// `cells`, which have this spelling, as values of `target`.
    pub fn convert(&self, cells: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
        if target.is_string() {
            return convert(cells, target);
        }
        let cells = cells.as_string::<i32>();
        let name = sql_name(target);
        // Arrow reads these just as `read` would leave them.
        let is_bare = |byte: &u8| byte.is_ascii_digit() || *byte == b'-';
        let offsets = cells.value_offsets();
        let bytes = &cells.value_data()[offsets[0] as usize..offsets[cells.len()] as usize];
        if target.is_integer()
            && bytes.iter().all(is_bare)
            && let Ok(integers) = convert(&(Arc::new(cells.clone()) as _), target)
        {
            return Ok(integers);
        }
        let mut plain = StringBuilder::with_capacity(cells.len(), bytes.len());
        for cell in cells.iter().map(value) {
            match cell.map(|cell| self.read(cell).ok_or(cell)).transpose() {
                Ok(Some(number)) if target.is_integer() => {
                    plain.append_value(numbers::as_integer(&number))
                }
                Ok(Some(moment))
                    if *target == DataType::Date32 && dates::has_time_of_day(&moment) =>
                {
                    return exec_err!("{} has a time, which a DATE would lose", quoted(&moment));
                }
                Ok(other) => plain.append_option(other),
                Err(cell) => return exec_err!("cannot read {} as {name}", quoted(cell)),
            }
        }
        match convert(&(Arc::new(plain.finish()) as _), target) {
            Err(_) if cells.len() == 1 && !target.is_nested() => {
                exec_err!("cannot read {} as {name}", quoted(cells.value(0)))
            }
            converted => converted,
        }
    }
}

impl Conventions {
    /// What is set holds. Otherwise a column that can be read in only one way speaks for the file.
    pub fn of(columns: &[&Evidence], is_cut_by_commas: bool, options: &Options) -> Self {
        let shown = |only_way: &dyn Fn(&Evidence) -> Option<usize>| match [0, 1]
            .map(|way| columns.iter().any(|cells| only_way(cells) == Some(way)))
        {
            [true, false] => FIRST,
            [false, true] => SECOND,
            _ => EITHER,
        };
        let numbers = match options.settings.decimal_mark {
            Some('.') => FIRST,
            Some(_) => SECOND,
            // `192.168.100.200` does not show that points group thousands.
            None => {
                shown(&|it| only_way(&it.numbers).filter(|&way| way == 0 || it.comma.is_some()))
            }
        };
        let dates = match options.settings.date_order {
            Some(DateOrder::DayFirst) => FIRST,
            Some(DateOrder::MonthFirst) => SECOND,
            None => shown(&|it| only_way(&it.dates)),
        };
        Self {
            numbers,
            dates,
            date_spellings: Spelling::dates(options),
            doubts_decimal_commas: is_cut_by_commas && options.settings.decimal_mark.is_none(),
        }
    }

    /// Leaves what its own file has not settled to `others`.
    pub fn follow(&mut self, others: &Self) {
        for (own, other) in [(&mut self.numbers, others.numbers), (&mut self.dates, others.dates)] {
            *own = if *own == EITHER { other } else { own };
        }
    }

    /// The type that all of `cells` have.
    pub fn type_of(&self, cells: &Evidence) -> DataType {
        if cells.values == 0 {
            DataType::Null
        } else if cells.is_boolean {
            DataType::Boolean
        } else if let Some(precision) = needs(&cells.dates, self.dates) {
            precision.data_type()
        } else if let Some(range) = needs(&cells.numbers, self.marks_for(cells)) {
            range.data_type()
        } else if cells.tensor.is_null() {
            DataType::new_list(DataType::Float64, true)
        } else {
            cells.tensor.clone()
        }
    }

    /// Whether all of `cells` are integers of 64 bits, if also written as `2.0`.
    pub fn is_whole(&self, cells: &Evidence) -> bool {
        let range = needs(&cells.numbers, self.marks_for(cells));
        !cells.has_null_word && range.is_some_and(|range| !range.exceeds_bigint)
    }

    /// The spelling that reads furthest into `cells`. An error says why there is none.
    pub fn spelling_of(&self, cells: &Evidence, target: &DataType) -> Result<Spelling, Witness> {
        let doubt = |(line, cell): &Witness, readings: [Option<Cow<'_, str>>; 2], remedy| {
            let [one, other] = readings.map(|it| it.unwrap_or("text".into()));
            Err((*line, format!("{} may be {one} or {other}; SET files.{remedy}", quoted(cell))))
        };
        let (spellings, best, difference, remedy) = match (target, &cells.abridged) {
            (DataType::Date32 | DataType::Date64 | DataType::Timestamp(..), _) => {
                let best = furthest(&cells.dates, self.dates);
                (&self.date_spellings, best, &cells.dates.difference, "date_order = 'dmy' or 'mdy'")
            }
            _ if target.is_numeric() => {
                let best = furthest(&cells.numbers, self.marks_for(cells));
                (&Spelling::NUMBERS, best, &cells.numbers.difference, "decimal_mark = ',' or '.'")
            }
            (_, Some((line, _))) if target.is_nested() => {
                return Err((*line, vectors::ABRIDGED.into()));
            }
            _ if element_of(target).is_numeric() => return Ok(Spelling::Tensor),
            _ => return Ok(Spelling::Plain),
        };
        let chosen = &spellings[best[0]];
        match (difference, &cells.comma) {
            (Some(cell), _) if best == EITHER => {
                doubt(cell, spellings.each_ref().map(|it| it.read(&cell.1)), remedy)
            }
            (_, Some(cell)) if *chosen == Spelling::Number(',') && self.doubts_decimal_commas => {
                doubt(cell, [chosen.read(&cell.1), None], remedy)
            }
            _ => Ok(chosen.clone()),
        }
    }

    /// Unless the file is known to use decimal commas, a column without a comma has points.
    fn marks_for(&self, cells: &Evidence) -> Choice {
        let is_unsettled = self.numbers == EITHER || self.doubts_decimal_commas;
        if cells.comma.is_none() && is_unsettled { FIRST } else { self.numbers }
    }
}

fn only_way<T>(readings: &Readings<T>) -> Option<usize> {
    (0..2).find(|&way| readings.misfits[way].is_none() && readings.misfits[1 - way].is_some())
}

/// Those of the first spelling `among` these that reads every cell.
fn needs<T: Copy>(readings: &Readings<T>, among: Choice) -> Option<T> {
    among.iter().find(|&&way| readings.misfits[way].is_none()).map(|&way| readings.needs[way])
}

fn furthest<T>(readings: &Readings<T>, among: Choice) -> Choice {
    match readings.misfits.map(|line| line.unwrap_or(u64::MAX)) {
        [one, other] if among == EITHER && one > other => FIRST,
        [one, other] if among == EITHER && one < other => SECOND,
        _ => among,
    }
}

pub(crate) fn is_null_word(cell: &str) -> bool {
    NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

pub(super) fn value(cell: Option<&str>) -> Option<&str> {
    cell.map(str::trim).filter(|cell| !is_null_word(cell))
}
