//! The lines of a text file that hold data, with their numbers for error messages.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use datafusion::common::{DataFusionError, Result};

use super::text::{self, NOT_UTF8, Text};
use super::{fault, fault_at};
use crate::types::quoted;

const LONGEST_LINE_BYTES: u64 = 64 << 20;

pub(super) struct Lines {
    path: PathBuf,
    source: BufReader<Text>,
    bytes: Vec<u8>,
    number: u64,
}

/// One line, without the space around it.
#[derive(Clone, Copy)]
pub(super) struct Line<'a> {
    pub text: &'a str,
    path: &'a Path,
    pub number: u64,
    /// Whether the file ends right after the text, which may then have been cut short.
    pub is_unfinished: bool,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        let source = BufReader::new(text::open(path, &Default::default())?);
        Ok(Self { path: path.into(), source, bytes: Vec::new(), number: 0 })
    }

    /// The next line that is neither empty nor a comment.
    pub fn next_data(&mut self) -> Result<Option<Line<'_>>> {
        self.next_unless(|line| {
            line.starts_with(b"#") || line.starts_with(b"%") || line.starts_with(b"//")
        })
    }

    /// The next line that is neither empty nor `skipped`. A spreadsheet's row of bare separators is empty.
    pub fn next_unless(&mut self, skipped: impl Fn(&[u8]) -> bool) -> Result<Option<Line<'_>>> {
        loop {
            self.bytes.clear();
            self.number += 1;
            let read =
                self.source.by_ref().take(LONGEST_LINE_BYTES).read_until(b'\n', &mut self.bytes);
            match read.map_err(|cause| fault(&self.path, cause))? as u64 {
                0 => return Ok(None),
                LONGEST_LINE_BYTES => {
                    return Err(self.line("").fault("the line is longer than 64 MiB"));
                }
                _ => {}
            }
            let line = self.bytes.trim_ascii();
            if !skipped(line) && !line.iter().all(|byte| b" \t,;".contains(byte)) {
                break;
            }
        }
        match std::str::from_utf8(self.bytes.trim_ascii()) {
            Ok(text) if text.contains('\r') => Err(self
                .line(text)
                .fault("lines end in a bare carriage return; save them with LF or CRLF")),
            Ok(text) => Ok(Some(self.line(text))),
            Err(_) => Err(self.line("").fault(NOT_UTF8)),
        }
    }

    pub fn fault(&self, cause: impl Display) -> DataFusionError {
        fault(&self.path, cause)
    }

    fn line<'a>(&'a self, text: &'a str) -> Line<'a> {
        let is_unfinished = !self.bytes.last().is_some_and(u8::is_ascii_whitespace);
        Line { text, path: &self.path, number: self.number, is_unfinished }
    }
}

impl Line<'_> {
    pub fn fault(&self, cause: impl Display) -> DataFusionError {
        fault_at(self.path, self.number, cause)
    }

    pub fn integer(&self, field: &str) -> Result<i64> {
        whole_number(field)
            .ok_or_else(|| self.fault(format_args!("{} is not a 64-bit integer", quoted(field))))
    }

    pub fn real(&self, field: &str) -> Result<f64> {
        // Fortran writes the exponent of a double with a D.
        match field.parse::<f64>().or_else(|_| field.replace(['d', 'D'], "e").parse()) {
            Ok(value) if value.is_nan() => Ok(f64::NAN),
            Ok(value)
                if value.is_finite() || !field.contains(|letter: char| letter.is_ascii_digit()) =>
            {
                Ok(value)
            }
            Ok(_) => Err(self.fault(format_args!("{} is too large for DOUBLE", quoted(field)))),
            Err(_) if field.contains(',') => Err(self.fault(format_args!(
                "{} is not a number; write decimals with a point",
                quoted(field)
            ))),
            Err(_) => Err(self.fault(format_args!("{} is not a number", quoted(field)))),
        }
    }
}

/// Also reads `3.0` and `3e+00`, as NumPy's `savetxt` writes integers, while they are exact.
pub(crate) fn whole_number(field: &str) -> Option<i64> {
    let exact =
        |value: &f64| value.fract() == 0.0 && value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    field.parse().ok().or_else(|| field.parse().ok().filter(exact).map(|value| value as i64))
}
