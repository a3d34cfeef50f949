//! Arrays of vectors, end to end, as one operand of a program.

use std::ops::Range;
use std::sync::Arc;

use compute_bridge::{FloatType, Owner, Segment, with_float};
use core_db::Chunk;
use datafusion::arrow::array::{Array, ArrayRef, BooleanBufferBuilder, new_null_array};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::{ArrowPrimitiveType, DataType};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::memory_pool::MemoryReservation;

use crate::types::tensor::{Real, Shape, TensorType, list_parts};
use crate::types::{Tensors, dense_column};

const READER: &str = "a tensor program";

/// Rows of one width, where they lie. A NULL has its room, with any values.
#[derive(Debug, Clone)]
pub(super) struct Block {
    pub float: FloatType,
    pub width: usize,
    /// Of each row, if that is a matrix.
    pub columns: usize,
    pub segments: Vec<(Buffer, Option<Owner>)>,
    /// Lets them stay on the GPU as a whole.
    pub owner: Option<Owner>,
}

impl Block {
    /// One segment that no other query reads.
    pub fn of<T: Real>(values: Vec<T>, width: usize) -> Self {
        let segments = vec![(Buffer::from_vec(values), None)];
        Self { float: T::FLOAT_TYPE, width, columns: width, segments, owner: None }
    }

    /// Some of its rows, end to end. `T` is their type.
    pub fn rows<T: Real>(&self, rows: impl ExactSizeIterator<Item = usize>) -> Vec<T> {
        let (segments, mut values) =
            (self.segments::<T>(), Vec::with_capacity(rows.len() * self.width));
        for row in rows {
            let own = &segments[segments.partition_point(|it| it.first_row <= row) - 1];
            values
                .extend_from_slice(&own.values[(row - own.first_row) * self.width..][..self.width]);
        }
        values
    }

    /// None, unless `T` is their type.
    pub fn segments<T: Real>(&self) -> Vec<Segment<'_, T>> {
        let (mut segments, mut first_row) = (Vec::new(), 0);
        for (values, owner) in self.segments.iter().filter(|_| self.float == T::FLOAT_TYPE) {
            segments.push(Segment {
                first_row,
                values: values.typed_data(),
                owner: owner.as_ref(),
            });
            first_row += values.len() / size_of::<T>() / self.width;
        }
        segments
    }
}

#[derive(Debug)]
pub(super) struct Stacked {
    arrays: Vec<ArrayRef>,
    /// The first row of each array, and then the number of rows.
    starts: Vec<usize>,
    pub nulls: Option<NullBuffer>,
    /// `None` if they differ in shape, are empty or have a NULL element.
    block: Option<Arc<Block>>,
}

impl Stacked {
    /// `parts` are slices of those chunks, if they are stored. What is copied is added to `memory`.
    pub fn new(
        parts: Vec<(ArrayRef, Option<Arc<Chunk>>)>,
        float: FloatType,
        is_lasting: bool,
        memory: &MemoryReservation,
    ) -> Result<Self> {
        let block = with_float!(float, T => pack::<T>(&parts, is_lasting, memory))?.map(Arc::new);
        let arrays = Vec::from_iter(parts.into_iter().map(|(array, _)| array));
        let (mut starts, mut valid) = (vec![0], BooleanBufferBuilder::new(0));
        for array in &arrays {
            starts.push(starts[starts.len() - 1] + array.len());
            match array.logical_nulls() {
                Some(nulls) => valid.append_buffer(nulls.inner()),
                None => valid.append_n(array.len(), true),
            }
        }
        let nulls = Some(NullBuffer::new(valid.finish())).filter(|nulls| nulls.null_count() > 0);
        Ok(Self { arrays, starts, nulls, block })
    }

    pub fn rows(&self) -> usize {
        self.starts[self.arrays.len()]
    }

    pub fn block(&self) -> Result<Arc<Block>> {
        self.block
            .clone()
            .ok_or_else(|| exec_datafusion_err!("{READER} needs sound vectors of one length"))
    }

    /// The mean bytes of a row.
    pub fn row_bytes(&self) -> usize {
        let bytes = self.arrays.iter().map(|it| it.to_data().get_slice_memory_size().unwrap_or(0));
        bytes.sum::<usize>() / self.rows().max(1)
    }

    pub fn row(&self, row: usize) -> Result<ArrayRef> {
        let (part, row) = self.locate(row);
        let array =
            self.arrays.get(part).ok_or_else(|| exec_datafusion_err!("there is no row {row}"))?;
        Ok(array.slice(row, 1))
    }

    /// `rows`, without a copy if they lie in one array.
    pub fn slice(&self, rows: Range<usize>, data_type: &DataType) -> Result<ArrayRef> {
        match self.locate(rows.start) {
            (part, start) if rows.end <= self.starts[part + 1] => {
                Ok(self.arrays[part].slice(start, rows.len()))
            }
            _ => self.take(rows.map(Some), data_type),
        }
    }

    pub fn take(
        &self,
        rows: impl Iterator<Item = Option<usize>>,
        data_type: &DataType,
    ) -> Result<ArrayRef> {
        let rows = Vec::from_iter(rows);
        let tensor = TensorType::of(data_type).filter(|it| it.data_type() == *data_type);
        if let (Some(block), Some(tensor), None) = (&self.block, tensor, &self.nulls)
            && let Some(shape) = tensor.shape.fixed().filter(|_| tensor.dtype == block.float)
            && let Some(rows) = rows.iter().copied().collect::<Option<Vec<_>>>()
        {
            // Arrow takes several times as long for each list.
            return with_float!(block.float, T => dense_column(tensor, shape, rows.len(), block.rows::<T>(rows.into_iter()).into(), None));
        }
        let null = new_null_array(data_type, 1);
        let arrays = Vec::from_iter(self.arrays.iter().chain([&null]).map(AsRef::as_ref));
        let picks =
            rows.iter().map(|row| row.map_or((self.arrays.len(), 0), |row| self.locate(row)));
        Ok(interleave(&arrays, &Vec::from_iter(picks))?)
    }

    fn locate(&self, row: usize) -> (usize, usize) {
        let part = self.starts.partition_point(|&start| start <= row) - 1;
        (part, row - self.starts[part])
    }
}

fn pack<T: Real>(
    parts: &[(ArrayRef, Option<Arc<Chunk>>)],
    is_lasting: bool,
    memory: &MemoryReservation,
) -> Result<Option<Block>> {
    let columns = parts
        .iter()
        .map(|(array, _)| Tensors::<T>::new(READER, array))
        .collect::<Result<Vec<_>>>()?;
    let mut shapes = columns
        .iter()
        .flat_map(|it| (0..it.len()).filter_map(|row| Some(it.get(row).ok()??.shape)));
    let declared =
        parts.first().and_then(|(array, _)| TensorType::of(array.data_type())?.shape.fixed());
    // Packing tells lengths apart, but matrices of as many values may yet differ in shape.
    let shape = declared.or_else(|| {
        shapes
            .next()
            .filter(|&first| matches!(first, Shape::Vector(_)) || shapes.all(|it| it == first))
    });
    let Some(shape) = shape.filter(|shape| shape.len() > 0) else { return Ok(None) };
    let width = shape.len();
    let mut segments = Vec::new();
    for (column, (array, chunk)) in columns.iter().zip(parts) {
        let packed = column.packed(width, memory)?;
        if packed.nulls.len() > array.logical_null_count() {
            return Ok(None);
        }
        let values = packed.values.into_inner();
        let chunk = chunk.clone().filter(|chunk| chunk.holds(&values));
        if !holds_floats::<T>(array.data_type()) {
            memory.try_grow(values.len())?;
        }
        // A matrix of one segment goes by that segment's owner.
        let own = || (is_lasting && parts.len() == 1).then(|| Arc::new(()) as Owner);
        segments.push((values, chunk.map(|chunk| chunk as Owner).or_else(own)));
    }
    let owner = (is_lasting && parts.len() > 1).then(|| Arc::new(()) as Owner);
    let columns = shape.sizes().pop().unwrap_or(1);
    Ok(Some(Block { float: T::FLOAT_TYPE, width, columns, segments, owner }))
}

/// Whether values of this type are read as `T` without a copy.
fn holds_floats<T: Real>(data_type: &DataType) -> bool {
    match list_parts(data_type) {
        Some((item, _)) => holds_floats::<T>(item),
        None => *data_type == T::Arrow::DATA_TYPE,
    }
}
