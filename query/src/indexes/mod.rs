//! What the indexes of CREATE INDEX hold, and how they follow their tables.

pub(crate) mod ivf;
pub(crate) mod kmeans;
pub(crate) mod text;

use core_db::{Chunk, Index, Method, Part, Store, Table};
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::ArrowPrimitiveType;
use datafusion::common::{Result, exec_datafusion_err};

use crate::runtime::{Engine, Kernels};
use crate::types::OrFail;

/// A smaller chunk is read as it is. Later writes soon merge it away, so a small commit builds nothing.
const SMALLEST_CHUNK_BYTES: usize = 64 << 10;

/// What building an index may use.
#[derive(Clone, Copy)]
pub(crate) struct Builder<'a> {
    pub engine: &'a Engine,
    pub kernels: &'a Kernels,
    pub store: &'a Store,
}

impl Builder<'_> {
    /// `table`, with parts for all its chunks. `changed_rows` gives how many values of a column were just written or deleted.
    pub fn update(self, mut table: Table, changed_rows: &dyn Fn(usize) -> usize) -> Result<Table> {
        for mut index in std::mem::take(&mut table.indexes) {
            index.definition.changed_rows += changed_rows(index.definition.column);
            if ivf::needs_training(&index) {
                index = ivf::trained(self, &index, &table)?;
            }
            self.cover(&mut index, &table)?;
            table.indexes.push(index);
        }
        Ok(table)
    }

    fn cover(self, index: &mut Index, table: &Table) -> Result<()> {
        let column = index.definition.column;
        for chunk in table.segments().iter().map(|segment| &segment.chunks()[column]) {
            if is_due(index, chunk) {
                let parts = match &index.definition.method {
                    Method::Ivf { .. } => ivf::parts(self, index, chunk)?,
                    Method::Text { language } => text::parts(self, language.parse()?, chunk)?,
                };
                index.cover(chunk, parts);
            }
        }
        Ok(())
    }
}

fn is_due(index: &Index, chunk: &Chunk) -> bool {
    chunk.bytes() >= SMALLEST_CHUNK_BYTES && index.parts_of(chunk).is_empty()
}

pub(crate) fn lacks_parts(table: &Table) -> bool {
    let lacks = |index: &Index| {
        table.segments().iter().any(|it| is_due(index, &it.chunks()[index.definition.column]))
    };
    table.indexes.iter().any(lacks)
}

/// The numbers in one array of `part`.
fn numbers<T: ArrowPrimitiveType>(part: &Part, array: usize) -> Result<&[T::Native]> {
    let values = part.chunks().get(array).map(|chunk| chunk.values().or_fail()).transpose()?;
    let numbers = values.and_then(|it| it.as_primitive_opt::<T>());
    Ok(numbers
        .ok_or_else(|| exec_datafusion_err!("an index lacks one of its arrays; DROP it"))?
        .values())
}
