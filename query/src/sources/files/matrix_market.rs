//! `read_mtx(path)`: the entries `i, j, v` of a Matrix Market file, with its symmetry spelled out.

use std::path::Path;
use std::sync::Arc;

use compute_bridge::Scalar;
use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;

use super::Reader;
use super::lines::{Line, Lines};
use super::text::compression_of;
use crate::types::quoted;

#[derive(Clone, Copy, PartialEq)]
enum Values {
    Real,
    Integer,
    /// Every entry is 1.
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

#[derive(Clone, Copy)]
struct Header {
    /// Whether values come column by column, without their positions.
    is_array: bool,
    values: Values,
    symmetry: Symmetry,
    rows: i64,
    columns: i64,
    /// The number of lines of data.
    stored: u128,
}

struct MatrixMarket {
    lines: Lines,
    header: Header,
    lines_read: u128,
    /// The next position of an array.
    cursor: (i64, i64),
}

pub(super) fn open(path: &Path) -> Result<Box<dyn Reader>> {
    let mut lines = Lines::open(path)?;
    let Some(banner) = lines.next_unless(|_| false)? else {
        return Err(lines.fault("the file is empty"));
    };
    let kind = Header::from_banner(banner)?;
    let Some(sizes) = lines.next_data()? else {
        return Err(lines.fault("the line of sizes is missing"));
    };
    let header = kind.with_sizes(sizes)?;
    let plain = path.metadata().ok().filter(|it| it.is_file() && compression_of(path).is_none());
    if let Some(file) = plain.filter(|file| header.stored > file.len().into()) {
        return Err(sizes.fault(format_args!(
            "a file of {} bytes cannot hold {} entries",
            file.len(),
            header.stored
        )));
    }
    Ok(Box::new(MatrixMarket { lines, header, lines_read: 0, cursor: (1, 1) }))
}

impl Header {
    fn from_banner(line: Line<'_>) -> Result<Self> {
        let banner = line.text.to_ascii_lowercase();
        let words: Vec<_> = banner.trim_start_matches('%').split_ascii_whitespace().collect();
        let ["matrixmarket", "matrix", layout, values, symmetry] = words[..] else {
            return Err(line.fault(
                "a Matrix Market file starts like %%MatrixMarket matrix coordinate real general",
            ));
        };
        let unknown =
            |word| line.fault(format_args!("{} is not a form of Matrix Market file", quoted(word)));
        let is_array = match layout {
            "array" => true,
            "coordinate" => false,
            other => return Err(unknown(other)),
        };
        let values = match values {
            "real" | "double" => Values::Real,
            "integer" | "unsigned-integer" => Values::Integer,
            "pattern" if !is_array => Values::Pattern,
            "complex" => return Err(line.fault("complex matrices are not supported")),
            other => return Err(unknown(other)),
        };
        let symmetry = match symmetry {
            "general" => Symmetry::General,
            "symmetric" | "hermitian" => Symmetry::Symmetric,
            "skew-symmetric" => Symmetry::Skew,
            other => return Err(unknown(other)),
        };
        Ok(Self { is_array, values, symmetry, rows: 0, columns: 0, stored: 0 })
    }

    fn with_sizes(self, line: Line<'_>) -> Result<Self> {
        let sizes = line
            .text
            .split_ascii_whitespace()
            .map(|size| line.integer(size))
            .collect::<Result<Vec<_>>>()?;
        let (rows, columns, stored) = match (&sizes[..], self.is_array) {
            (&[rows @ 0..=i64::MAX, columns @ 0..=i64::MAX, entries @ 0..=i64::MAX], false) => {
                (rows, columns, entries as u128)
            }
            (&[rows @ 0..=i64::MAX, columns @ 0..=i64::MAX], true) => {
                let (cells, diagonal) = (rows as u128 * columns as u128, rows as u128);
                let stored = match self.symmetry {
                    Symmetry::General => cells,
                    Symmetry::Symmetric => (cells + diagonal) / 2,
                    Symmetry::Skew => cells.saturating_sub(diagonal) / 2,
                };
                (rows, columns, stored)
            }
            (_, true) => return Err(line.fault("expected the numbers of rows and columns")),
            (_, false) => {
                return Err(line.fault("expected the numbers of rows, columns and entries"));
            }
        };
        if self.symmetry != Symmetry::General && rows != columns {
            return Err(line
                .fault(format_args!("a matrix of shape [{rows}, {columns}] cannot be symmetric")));
        }
        Ok(Self { rows, columns, stored, ..self })
    }

    /// The entry on `line`, which is at `cursor` if the file is an array.
    fn entry(&self, line: Line<'_>, cursor: (i64, i64)) -> Result<(i64, i64, f64)> {
        let mut fields = line.text.split_ascii_whitespace();
        let mut field = || fields.next().ok_or_else(|| line.fault("the entry has too few fields"));
        let (i, j) =
            if self.is_array { cursor } else { (line.integer(field()?)?, line.integer(field()?)?) };
        let value = match self.values {
            Values::Real => line.real(field()?)?,
            Values::Pattern => 1.0,
            Values::Integer => match line.integer(field()?)? {
                exact if exact as f64 as i128 == exact.into() => exact as f64,
                inexact => return Err(line.fault(format_args!("no DOUBLE equals {inexact}"))),
            },
        };
        if fields.next().is_some_and(|extra| !extra.starts_with('%')) {
            return Err(line.fault("the entry has too many fields"));
        }
        let Self { rows, columns, .. } = *self;
        if !(1..=rows).contains(&i) || !(1..=columns).contains(&j) {
            return Err(line.fault(format_args!("({i}, {j}) lies outside the shape [{rows}, {columns}], whose positions count from 1")));
        }
        Ok((i, j, value))
    }
}

impl MatrixMarket {
    fn next_entry(&mut self) -> Result<Option<(i64, i64, f64)>> {
        let Header { is_array, symmetry, rows, columns, stored, .. } = self.header;
        let (i, j) = self.cursor;
        if is_array {
            self.cursor = match symmetry {
                _ if i < rows => (i + 1, j),
                Symmetry::General => (1, j + 1),
                _ => (j + 1, j + 1),
            };
            // An array has every cell, and a skew-symmetric one leaves its diagonal unsaid.
            if symmetry == Symmetry::Skew && i == j && j <= columns {
                return Ok(Some((i, j, 0.0)));
            }
        }
        match (self.lines.next_data()?, self.lines_read < stored) {
            (Some(line), true) => {
                self.lines_read += 1;
                let entry = self.header.entry(line, (i, j))?;
                if line.is_unfinished && self.lines_read == stored {
                    return Err(line.fault(
                        "the file may be cut short, as its last line has no end; if it is whole, add a line break",
                    ));
                }
                Ok(Some(entry))
            }
            (Some(line), false) => Err(line.fault(format_args!(
                "there are more entries than the {stored} that the header gives"
            ))),
            (None, true) => Err(self.lines.fault(format_args!(
                "the file ends after {} of its {stored} entries",
                self.lines_read
            ))),
            (None, false) => Ok(None),
        }
    }
}

impl Reader for MatrixMarket {
    fn schema(&self) -> SchemaRef {
        let fields = [("i", DataType::Int64), ("j", DataType::Int64), ("v", DataType::Float64)];
        Arc::new(Schema::new(
            fields.map(|(name, data_type)| Field::new(name, data_type, false)).to_vec(),
        ))
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let mut entries: (Vec<i64>, Vec<i64>, Vec<f64>) = Default::default();
        while entries.0.len() < rows
            && let Some((i, j, value)) = self.next_entry()?
        {
            let mirrored = match self.header.symmetry {
                Symmetry::Symmetric if i != j => Some((j, i, value)),
                Symmetry::Skew if i != j => Some((j, i, (-value).canonical())),
                _ => None,
            };
            entries.extend([(i, j, value)].into_iter().chain(mirrored));
        }
        let (i, j, v) = entries;
        let columns: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(i)),
            Arc::new(Int64Array::from(j)),
            Arc::new(Float64Array::from(v)),
        ];
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}
