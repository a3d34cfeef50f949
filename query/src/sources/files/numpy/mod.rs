//! NumPy's files: an array as `id, v`, or an archive with a column for each array.

mod archive;
mod array;
mod sparse;

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Result, exec_err};

use self::archive::Archive;
use self::array::{Array, Header};
use self::sparse::Sparse;
use super::source::{self, Source};
use super::{Reader, fault};

const MOST_BATCH_BYTES: usize = 64 << 20;

pub(super) fn open(path: &Path) -> Result<Box<dyn Reader>> {
    let reader = reader(source::open(path)?).map_err(|cause| fault(path, cause.message()))?;
    Ok(Box::new(Named(path.into(), reader)))
}

fn reader(mut file: Box<dyn Source>) -> Result<Box<dyn Reader>> {
    let mut start = Vec::new();
    file.by_ref().take(2).read_to_end(&mut start)?;
    let len = file.seek(SeekFrom::End(0))?;
    file.rewind()?;
    if start != b"PK" {
        let header = Header::read(&mut file, len)?;
        let array = Array::new(header.clone(), file);
        return Ok(Box::new(Columns::new(vec![("v".into(), header)], vec![array], None)?));
    }
    let mut archive = Archive::new(file)?;
    let names = archive.names();
    if Sparse::is_made_of(&names) {
        return Ok(Box::new(Sparse::new(archive)?));
    }
    let headers = names.into_iter().map(|name| archive.header(&name).map(|it| (name, it)));
    let headers = headers.collect::<Result<_>>()?;
    Ok(Box::new(Columns::new(headers, Vec::new(), Some(archive))?))
}

/// Adds the file's path to the errors of a reader.
struct Named(PathBuf, Box<dyn Reader>);

impl Reader for Named {
    fn schema(&self) -> SchemaRef {
        self.1.schema()
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        self.1.read(rows).map_err(|cause| fault(&self.0, cause.message()))
    }
}

/// Arrays side by side.
struct Columns {
    headers: Vec<(String, Header)>,
    arrays: Vec<Array>,
    /// Holds the arrays until the first row is wanted.
    archive: Option<Archive>,
    rows_read: usize,
}

impl Columns {
    fn new(
        headers: Vec<(String, Header)>,
        arrays: Vec<Array>,
        archive: Option<Archive>,
    ) -> Result<Self> {
        let Some((first, own)) = headers.first() else { return exec_err!("it holds no array") };
        if let Some((other, its)) = headers.iter().find(|(_, it)| it.rows != own.rows) {
            return exec_err!(
                "the arrays {first} and {other} have {} and {} rows; save them in two files",
                own.rows,
                its.rows
            );
        }
        Ok(Self { headers, arrays, archive, rows_read: 0 })
    }

    fn adds_ids(&self) -> bool {
        self.headers.len() == 1 || self.headers.iter().all(|(name, _)| name != "id")
    }
}

impl Reader for Columns {
    fn schema(&self) -> SchemaRef {
        let field = |(name, header): &(String, Header)| {
            Field::new(if self.headers.len() == 1 { "v" } else { name }, header.data_type(), false)
        };
        let id = self.adds_ids().then(|| Field::new("id", DataType::Int64, false));
        Arc::new(Schema::new(Vec::from_iter(id.into_iter().chain(self.headers.iter().map(field)))))
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        if let Some(mut archive) = self.archive.take() {
            let arrays = self.headers.iter().map(|(name, _)| archive.unpack(name));
            self.arrays = arrays.collect::<Result<_>>()?;
        }
        let row_bytes = self.headers.iter().map(|(_, it)| it.row_bytes()).sum();
        let rows_left = self.headers[0].1.rows - self.rows_read;
        let rows = rows.min(MOST_BATCH_BYTES.div_ceil(row_bytes)).min(rows_left);
        if rows == 0 {
            return Ok(RecordBatch::new_empty(self.schema()));
        }
        let ids = Int64Array::from_iter_values((self.rows_read as i64 + 1..).take(rows));
        self.rows_read += rows;
        let ids = self.adds_ids().then(|| Ok(Arc::new(ids) as _));
        let columns = ids.into_iter().chain(self.arrays.iter_mut().map(|array| array.read(rows)));
        let columns = columns.collect::<Result<_>>()?;
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}
