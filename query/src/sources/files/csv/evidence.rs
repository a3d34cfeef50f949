//! What the cells of a column have shown. Each chunk gathers its own, and they are merged in order.

use datafusion::arrow::datatypes::DataType;

use super::spelling::{Spelling, value};
use super::{dates, numbers, vectors};
use crate::sources::files::widen::widen;

/// A cell, and the line of its row.
pub(super) type Witness = (u64, String);

/// How the cells read in two spellings of one kind of value.
#[derive(Debug, Clone, Default)]
pub(super) struct Readings<T> {
    pub needs: [T; 2],
    /// For each, the line of the first cell that it cannot read.
    pub misfits: [Option<u64>; 2],
    /// The first cell that they read differently.
    pub difference: Option<Witness>,
}

/// What a type needs to hold some values.
pub(super) trait Needs: Default + Copy {
    /// `text` is in the plain spelling.
    fn of(text: &str) -> Self;
    fn and(self, other: Self) -> Self;
}

impl<T: Needs> Readings<T> {
    fn is_open(&self) -> bool {
        self.misfits.contains(&None)
    }

    fn observe(&mut self, spellings: &[Spelling; 2], cell: &str, line: u64) {
        let read = [0, 1].map(|at| {
            let text = self.misfits[at].is_none().then(|| spellings[at].read(cell)).flatten();
            match &text {
                Some(text) => self.needs[at] = self.needs[at].and(T::of(text)),
                None => self.misfits[at] = self.misfits[at].or(Some(line)),
            }
            text
        });
        if self.difference.is_none() && matches!(&read, [Some(one), Some(other)] if one != other) {
            self.difference = Some((line, cell.into()));
        }
    }

    fn merge(&mut self, later: Self) {
        for at in 0..2 {
            self.needs[at] = self.needs[at].and(later.needs[at]);
            self.misfits[at] = self.misfits[at].or(later.misfits[at]);
        }
        self.difference = self.difference.take().or(later.difference);
    }
}

#[derive(Debug, Clone)]
pub(super) struct Evidence {
    pub values: u64,
    /// How many of them start as a number does.
    pub numerals: u64,
    /// Whether a cell is a word such as `NA`.
    pub has_null_word: bool,
    pub is_boolean: bool,
    /// In the order of [`Spelling::NUMBERS`].
    pub numbers: Readings<numbers::Range>,
    pub dates: Readings<dates::Precision>,
    /// The first cell with a comma, among those that may be numbers.
    pub comma: Option<Witness>,
    /// The type of the vectors or matrices, and text once a cell is neither.
    pub tensor: DataType,
    /// The first cell in which `...` stands for the rest of an array.
    pub abridged: Option<Witness>,
}

impl Default for Evidence {
    fn default() -> Self {
        let (values, numerals, has_null_word, numbers, dates, comma, abridged) = Default::default();
        Self {
            values,
            numerals,
            has_null_word,
            is_boolean: true,
            numbers,
            dates,
            comma,
            tensor: DataType::Null,
            abridged,
        }
    }
}

impl Evidence {
    pub fn observe(&mut self, cell: &str, line: u64, date_spellings: &[Spelling; 2]) {
        let Some(cell) = value(Some(cell)) else {
            self.has_null_word |= !cell.trim().is_empty();
            return;
        };
        self.values += 1;
        self.is_boolean = self.is_boolean
            && (cell.eq_ignore_ascii_case("true") || cell.eq_ignore_ascii_case("false"));
        self.numerals += u64::from(numbers::starts_as_number(cell));
        if let Some(integer) = numbers::plain_integer(cell) {
            self.numbers.needs = self.numbers.needs.map(|range| range.and_integer(integer));
        } else if self.numbers.is_open() {
            if self.comma.is_none() && cell.contains(',') {
                self.comma = Some((line, cell.into()));
            }
            self.numbers.observe(&Spelling::NUMBERS, cell, line);
        }
        if self.dates.is_open() {
            self.dates.observe(date_spellings, cell, line);
        }
        if self.tensor != DataType::Utf8 {
            match vectors::type_of(cell) {
                Ok(own) if own == self.tensor => {}
                Ok(own) => self.tensor = widen(&self.tensor, &own),
                Err(vectors::Abridged) => _ = self.abridged.get_or_insert((line, cell.into())),
            }
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.values += later.values;
        self.numerals += later.numerals;
        self.has_null_word |= later.has_null_word;
        self.is_boolean &= later.is_boolean;
        self.numbers.merge(later.numbers);
        self.dates.merge(later.dates);
        self.comma = self.comma.take().or(later.comma);
        self.tensor = widen(&self.tensor, &later.tensor);
        self.abridged = self.abridged.take().or(later.abridged);
    }

    /// Whether `cell` is the sum of several numbers, up to the rounding of each to a cent.
    pub fn adds_up_to(&self, cell: &str) -> bool {
        let is_sum = |way: usize| {
            let total = Spelling::NUMBERS[way].read(cell).and_then(|it| it.parse::<f64>().ok());
            let is_near = |it: f64| {
                (it - self.numbers.needs[way].sum).abs() <= 0.005 * (self.values as f64).sqrt()
            };
            self.numbers.misfits[way].is_none() && total.is_some_and(is_near)
        };
        self.values > 1 && (0..2).any(is_sum)
    }

    /// Whether there are values, and all are numbers or all are dates.
    pub fn is_measured(&self) -> bool {
        self.values > 0 && (self.numbers.is_open() || self.dates.is_open())
    }
}
