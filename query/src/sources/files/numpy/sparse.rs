//! A matrix from SciPy's `save_npz`, as `i, j, v` with positions from 1.

use std::io::Read;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef};
use datafusion::common::{Result, exec_err};

use super::archive::Archive;
use super::array::{Array, Header};
use crate::sources::files::Reader;
use crate::types::convert;

pub(super) struct Sparse {
    archive: Archive,
    format: [u8; 3],
    values: Header,
    entries: Option<Entries>,
}

struct Entries {
    values: Array,
    /// The columns of a CSR or COO matrix, and the rows of a CSC matrix.
    minor: Array,
    major: Major,
    read: usize,
}

enum Major {
    Listed(Array),
    /// Where the entries of each position start.
    Compressed(Int64Array),
}

impl Sparse {
    pub fn is_made_of(names: &[String]) -> bool {
        ["format", "shape", "data"].iter().all(|part| names.iter().any(|name| name == part))
    }

    pub fn new(mut archive: Archive) -> Result<Self> {
        // The name is an array of one string, in bytes or in UTF-32.
        let mut name = Vec::new();
        archive.member("format")?.take(1024).read_to_end(&mut name)?;
        name.retain(|&byte| byte != 0);
        match name.last_chunk() {
            Some(&format) if [b"csr", b"csc", b"coo"].contains(&&format) => {
                Ok(Self { values: archive.header("data")?, archive, format, entries: None })
            }
            _ => exec_err!("a sparse matrix must be CSR, CSC or COO; save its .tocsr()"),
        }
    }

    fn unpack(&mut self) -> Result<Entries> {
        let (archive, count) = (&mut self.archive, self.values.rows);
        let (major, minor) = if self.format == *b"coo" {
            (Major::Listed(archive.unpack("row")?), "col")
        } else {
            let len = archive.header("indptr")?.rows;
            let starts = integers(&mut archive.unpack("indptr")?, len)?;
            let all = starts.values();
            if all.first() != Some(&0) || all.last() != Some(&(count as i64)) || !all.is_sorted() {
                return exec_err!("indptr does not describe {count} entries");
            }
            (Major::Compressed(starts), "indices")
        };
        Ok(Entries {
            values: archive.unpack("data")?,
            minor: archive.unpack(minor)?,
            major,
            read: 0,
        })
    }
}

fn integers(array: &mut Array, rows: usize) -> Result<Int64Array> {
    Ok(convert(&array.read(rows)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone())
}

fn from_one(array: &mut Array, rows: usize) -> Result<ArrayRef> {
    Ok(Arc::new(integers(array, rows)?.unary::<_, Int64Type>(|at| at.saturating_add(1))))
}

impl Reader for Sparse {
    fn schema(&self) -> SchemaRef {
        let types = [DataType::Int64, DataType::Int64, self.values.data_type()];
        let fields = ["i", "j", "v"].into_iter().zip(types);
        Arc::new(Schema::new(Vec::from_iter(fields.map(|(name, it)| Field::new(name, it, false)))))
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let (schema, entries) = (self.schema(), self.entries.take());
        let entries = entries.map_or_else(|| self.unpack(), Ok)?;
        let entries = self.entries.insert(entries);
        let rows = rows.min(self.values.rows - entries.read);
        if rows == 0 {
            return Ok(RecordBatch::new_empty(schema));
        }
        let major = match &mut entries.major {
            Major::Listed(positions) => from_one(positions, rows)?,
            Major::Compressed(starts) => {
                let of = |entry| starts.values().partition_point(|&start| start <= entry) as i64;
                Arc::new(Int64Array::from_iter_values((entries.read as i64..).take(rows).map(of)))
            }
        };
        entries.read += rows;
        let mut columns =
            vec![major, from_one(&mut entries.minor, rows)?, entries.values.read(rows)?];
        if self.format == *b"csc" {
            columns.swap(0, 1);
        }
        Ok(RecordBatch::try_new(schema, columns)?)
    }
}
