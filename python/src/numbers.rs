//! A column of plain numbers as NumPy wants it: in one piece.

use std::mem::MaybeUninit;
use std::sync::LazyLock;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use gemmdb::arrow::buffer::Buffer;
use gemmdb::arrow::datatypes::DataType;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rayon::prelude::*;

use crate::tasks::ForkGuard;

const BYTES_PER_TASK: usize = 256 << 10;

/// rayon's threads do not survive a fork.
static THREADS: LazyLock<ForkGuard> = LazyLock::new(ForkGuard::here);

/// It keeps alive the memory that it shows NumPy.
#[pyclass(frozen, module = "gemmdb._native")]
pub struct Numbers {
    address: usize,
    shape: Vec<usize>,
    /// As NumPy names the type.
    code: String,
    /// The batches' own memory, if they lie end to end.
    shared: Vec<Buffer>,
    _copy: Box<[MaybeUninit<u64>]>,
}

impl Numbers {
    /// `None` unless `parts` hold some numbers, vectors or matrices, and no NULL.
    pub fn of(mut parts: Vec<ArrayRef>) -> Option<Self> {
        parts.retain(|part| !part.is_empty());
        let mut shape = vec![parts.iter().map(|part| part.len()).sum()];
        let letter = loop {
            parts.iter().all(|part| part.null_count() == 0).then_some(())?;
            match parts.first()?.data_type() {
                &DataType::FixedSizeList(_, size @ 1..) => shape.push(size as usize),
                number if number.is_floating() => break 'f',
                number if number.is_signed_integer() => break 'i',
                number if number.is_unsigned_integer() => break 'u',
                _ => return None,
            }
            parts = parts.iter().map(|part| part.as_fixed_size_list().values().clone()).collect();
        };
        let code = format!("={letter}{}", parts[0].data_type().primitive_width()?);
        let shared = Vec::from_iter(parts.iter().map(|part| part.to_data().buffers()[0].clone()));
        if shared.windows(2).all(|pair| pair[0].as_ptr_range().end == pair[1].as_ptr()) {
            return Some(Self {
                address: shared[0].as_ptr().expose_provenance(),
                shape,
                code,
                shared,
                _copy: Box::default(),
            });
        }
        let mut copy = joined(&shared);
        Some(Self {
            address: copy.as_mut_ptr().expose_provenance(),
            shape,
            code,
            shared: Vec::new(),
            _copy: copy,
        })
    }
}

/// As words, so that it is aligned for any number.
fn joined(parts: &[Buffer]) -> Box<[MaybeUninit<u64>]> {
    let bytes: usize = parts.iter().map(Buffer::len).sum();
    let is_shared_out = bytes > 2 * BYTES_PER_TASK && THREADS.is_here();
    let mut copy = Box::new_uninit_slice(bytes.div_ceil(size_of::<u64>()));
    // SAFETY: the words hold at least that many bytes, and nothing else refers to them meanwhile.
    let mut room: &mut [MaybeUninit<u8>] =
        unsafe { std::slice::from_raw_parts_mut(copy.as_mut_ptr().cast(), bytes) };
    let pieces = parts.iter().flat_map(|part| part.chunks(BYTES_PER_TASK));
    let pieces =
        Vec::from_iter(pieces.filter_map(|it| Some((room.split_off_mut(..it.len())?, it))));
    let fill =
        |(place, piece): (&mut [MaybeUninit<u8>], &[u8])| _ = place.write_copy_of_slice(piece);
    if is_shared_out {
        pieces.into_par_iter().for_each(fill)
    } else {
        pieces.into_iter().for_each(fill)
    }
    copy
}

#[pymethods]
impl Numbers {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("data", (self.address, !self.shared.is_empty()))?;
        interface.set_item("shape", pyo3::types::PyTuple::new(py, &self.shape)?)?;
        interface.set_item("typestr", &self.code)?;
        Ok(interface)
    }
}
