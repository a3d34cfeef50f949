//! How a column's cells are written, and what type that suggests.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray, StringBuilder};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};

use super::{dates, numbers};
use crate::sources::files::settings::{DateOrder, FileSettings};
use crate::types::tensor::sql_name;
use crate::types::{convert, quoted};

/// What R, Excel and database dumps write for NULL. In a column of text they are text.
const NULL_WORDS: [&str; 6] = ["", "NA", "N/A", "#N/A", "NULL", "\\N"];
/// A DOUBLE holds any integer of this many digits.
const EXACT_DIGITS: usize = 15;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Spelling {
    /// With this decimal mark.
    Number(char),
    Date(DateOrder),
    /// As a CAST from text reads it.
    Plain,
}

/// The spellings that a file may use.
#[derive(Debug, Clone)]
pub(super) struct Conventions {
    numbers: Vec<Spelling>,
    dates: Vec<Spelling>,
    /// Between commas, `"3,4"` is as likely a pair as a number.
    doubts_decimal_commas: bool,
}

impl Spelling {
    fn read(self, cell: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::Number(mark) => numbers::plain(cell, mark),
            Self::Date(order) => dates::iso(cell, order),
            Self::Plain => Some(cell.into()),
        }
    }

    fn fits(self, cells: &StringArray) -> bool {
        values(cells).all(|cell| self.read(cell).is_some())
    }

    /// `cells`, which have this spelling, as values of `target`.
    pub fn convert(self, cells: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
        if target.is_string() {
            return convert(cells, target);
        }
        let cells = cells.as_string::<i32>();
        let name = sql_name(target);
        let mut plain = StringBuilder::with_capacity(
            cells.len(),
            cells.value_data().len().min(64 * cells.len()),
        );
        for cell in cells.iter().map(value) {
            match cell.map(|cell| self.read(cell).ok_or(cell)).transpose() {
                Ok(Some(number)) if target.is_integer() => {
                    plain.append_value(numbers::without_zero_fraction(&number))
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
    pub fn of(columns: &[StringArray], separator: u8, settings: &FileSettings) -> Self {
        let shown = |[one, other]: [Spelling; 2]| {
            let is_shown = |this: Spelling, that: Spelling| {
                columns.iter().any(|cells| {
                    !that.fits(cells) && this.fits(cells) && !is_dotted_code(this, cells)
                })
            };
            match (is_shown(one, other), is_shown(other, one)) {
                (true, false) => vec![one],
                (false, true) => vec![other],
                _ => vec![one, other],
            }
        };
        let numbers = match settings.decimal_mark {
            Some(mark) => vec![Spelling::Number(mark)],
            None => shown(['.', ','].map(Spelling::Number)),
        };
        let dates = match settings.date_order {
            Some(order) => vec![Spelling::Date(order)],
            None => shown([DateOrder::DayFirst, DateOrder::MonthFirst].map(Spelling::Date)),
        };
        Self {
            numbers,
            dates,
            doubts_decimal_commas: separator == b',' && settings.decimal_mark.is_none(),
        }
    }

    /// The type that all of the sampled `cells` have.
    pub fn type_of(&self, cells: &StringArray) -> DataType {
        let read = |spelling: Spelling| values(cells).filter_map(move |cell| spelling.read(cell));
        let fitting = |among: &[Spelling]| {
            self.candidates(among, cells).into_iter().find(|spelling| spelling.fits(cells))
        };
        let is_boolean =
            |cell: &str| cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false");
        let data_type = if values(cells).next().is_none() {
            None
        } else if values(cells).all(is_boolean) {
            Some(DataType::Boolean)
        } else if let Some(spelling) = fitting(&self.numbers) {
            numbers::type_of(read(spelling))
        } else if let Some(spelling) = fitting(&self.dates) {
            Some(dates::type_of(read(spelling)))
        } else {
            tensor_type_of(cells)
        };
        data_type.unwrap_or(DataType::Utf8)
    }

    /// The spelling that reads furthest into the sampled `cells`. An error says why there are two.
    pub fn spelling_of(
        &self,
        cells: &StringArray,
        target: &DataType,
    ) -> Result<Spelling, (usize, String)> {
        let (among, remedy) = match target {
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => {
                (&self.dates, "SET files.date_order = 'dmy' or 'mdy'")
            }
            _ if target.is_numeric() => (&self.numbers, "SET files.decimal_mark = ',' or '.'"),
            _ => return Ok(Spelling::Plain),
        };
        let mut best = self.candidates(among, cells);
        if best.len() > 1 {
            let reach = |spelling: &Spelling| {
                values(cells).take_while(|cell| spelling.read(cell).is_some()).count()
            };
            let furthest = best.iter().map(reach).max();
            best.retain(|spelling| Some(reach(spelling)) == furthest);
        }
        let doubt = |cell: &str| match best[..] {
            [one, other] => {
                let (one, other) = (one.read(cell)?, other.read(cell)?);
                (one != other).then(|| format!("{one} or {other}"))
            }
            [only @ Spelling::Number(',')] if self.doubts_decimal_commas && cell.contains(',') => {
                Some(format!("{} or text", only.read(cell)?))
            }
            _ => None,
        };
        let doubted = cells.iter().map(value).enumerate().find_map(|(row, cell)| {
            Some((row, format!("{} may be {}; {remedy}", quoted(cell?), doubt(cell?)?)))
        });
        doubted.map_or(Ok(best.first().copied().unwrap_or(Spelling::Plain)), Err)
    }

    /// Unless the file is known to use decimal commas, a column without a comma has points.
    fn candidates(&self, among: &[Spelling], cells: &StringArray) -> Vec<Spelling> {
        match among {
            [Spelling::Number(_), ..]
                if !has_comma(cells) && (among.len() > 1 || self.doubts_decimal_commas) =>
            {
                vec![Spelling::Number('.')]
            }
            _ => among.to_vec(),
        }
    }
}

pub(super) fn value(cell: Option<&str>) -> Option<&str> {
    cell.map(str::trim)
        .filter(|cell| !NULL_WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell)))
}

fn values(cells: &StringArray) -> impl Iterator<Item = &str> {
    cells.iter().filter_map(value)
}

fn has_comma(cells: &StringArray) -> bool {
    cells.value_data().contains(&b',')
}

/// `192.168.100.200` does not show that points group thousands.
fn is_dotted_code(spelling: Spelling, cells: &StringArray) -> bool {
    spelling == Spelling::Number(',') && !has_comma(cells)
}

/// A vector or a matrix of DOUBLE, with the sizes that all cells share.
fn tensor_type_of(cells: &StringArray) -> Option<DataType> {
    let first = values(cells).next().filter(|first| first.starts_with('['))?;
    let is_long_integer =
        |word: &str| word.len() > EXACT_DIGITS && word.bytes().all(|byte| byte.is_ascii_digit());
    if values(cells).any(|cell| cell.split(['[', ']', ',', ' ', '-']).any(is_long_integer)) {
        return None;
    }
    let (numbers, rows) = (first.split(',').count() as i32, first.matches('[').count() as i32 - 1);
    let sized = |item, size| DataType::new_fixed_size_list(item, size, true);
    let open = |item| DataType::new_list(item, true);
    let candidates = match rows {
        0 => [sized(DataType::Float64, numbers), open(DataType::Float64)],
        _ => [sized(sized(DataType::Float64, numbers / rows), rows), open(open(DataType::Float64))],
    };
    let cells: ArrayRef = Arc::new(cells.clone());
    candidates.into_iter().find(|candidate| Spelling::Plain.convert(&cells, candidate).is_ok())
}
