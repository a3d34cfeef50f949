//! `read_npy(path)`: a row `id, v` for each index of the first axis of a NumPy array.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayData, ArrayRef, FixedSizeListArray, Int64Array, RecordBatch, make_array,
};
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;

use super::source::{self, Source};
use super::{Reader, fault};
use crate::types::quoted;
use crate::types::tensor::Shape;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy refuses longer headers too.
const LONGEST_HEADER: usize = 10_000;
const MOST_BATCH_BYTES: usize = 64 << 20;

struct Header {
    element: DataType,
    element_bytes: usize,
    needs_byte_swap: bool,
    /// Whether the first axis varies fastest.
    is_fortran: bool,
    rows: usize,
    shape: Shape,
}

impl Header {
    /// `text` is a Python dictionary: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    fn parse(text: &str) -> Result<Self, String> {
        let after = |key: &str| Some(text.split_once(&format!("'{key}':"))?.1.trim_start());
        let value = |key, open, close| Some(after(key)?.strip_prefix(open)?.split_once(close)?.0);
        let descr = value("descr", '\'', '\'')
            .ok_or("only arrays of plain numbers can be read, not records")?;
        let element = match descr.get(1..).unwrap_or_default() {
            "f2" => DataType::Float16,
            "f4" => DataType::Float32,
            "f8" => DataType::Float64,
            "i1" => DataType::Int8,
            "i2" => DataType::Int16,
            "i4" => DataType::Int32,
            "i8" => DataType::Int64,
            "u1" | "b1" => DataType::UInt8,
            "u2" => DataType::UInt16,
            "u4" => DataType::UInt32,
            "u8" => DataType::UInt64,
            _ => {
                return Err(format!(
                    "only floats, integers and booleans can be read, not {}",
                    quoted(descr)
                ));
            }
        };
        let sizes = value("shape", '(', ')')
            .ok_or("the header has no shape")?
            .split(',')
            .map(str::trim)
            .filter(|size| !size.is_empty());
        let sizes =
            sizes.map(|size| size.trim_end_matches('L').parse()).collect::<Result<Vec<usize>, _>>();
        let (rows, shape) =
            match sizes.map_err(|cause| format!("the shape cannot be read: {cause}"))?[..] {
                [rows] => (rows, Shape::Scalar),
                [rows, len @ 1..=usize::MAX] => (rows, Shape::Vector(len)),
                [rows, height @ 1..=usize::MAX, width @ 1..=usize::MAX] => {
                    (rows, Shape::Matrix(height, width))
                }
                _ => {
                    return Err(
                        "the array must have 1 to 3 axes, and only the first may be empty".into()
                    );
                }
            };
        Ok(Self {
            element_bytes: element.primitive_width().unwrap_or(1),
            element,
            needs_byte_swap: descr.starts_with(if cfg!(target_endian = "little") {
                '>'
            } else {
                '<'
            }),
            is_fortran: after("fortran_order").is_some_and(|rest| rest.starts_with("True")),
            rows,
            shape: shape.within_limit().map_err(|cause| cause.message().into_owned())?,
        })
    }

    fn row_bytes(&self) -> usize {
        self.shape.len() * self.element_bytes
    }

    /// Floats keep their type, and so does a lone number.
    fn value_type(&self) -> DataType {
        if self.element.is_floating() || self.shape == Shape::Scalar {
            self.element.clone()
        } else {
            DataType::Float64
        }
    }

    fn data_type(&self) -> DataType {
        self.shape.sizes().into_iter().rfold(self.value_type(), |inner, size| {
            DataType::new_fixed_size_list(inner, size as i32, true)
        })
    }
}

struct Npy {
    path: PathBuf,
    file: Box<dyn Source>,
    header: Header,
    data_start: u64,
    rows_read: usize,
}

pub(super) fn open(path: &Path) -> Result<Box<dyn Reader>> {
    let mut file = source::open(path)?;
    let (text, data_start, file_bytes) =
        read_header(&mut file).map_err(|cause| fault(path, cause))?;
    let header = Header::parse(&text).map_err(|cause| fault(path, cause))?;
    let claimed = header.rows as u128 * header.row_bytes() as u128;
    let present = file_bytes.saturating_sub(data_start);
    if claimed != present.into() {
        return Err(fault(
            path,
            format_args!(
                "the header describes {claimed} bytes of data, but the file has {present}"
            ),
        ));
    }
    Ok(Box::new(Npy { path: path.into(), file, header, data_start, rows_read: 0 }))
}

/// The header's text, where the data starts, and where the file ends.
fn read_header(file: &mut impl Source) -> io::Result<(String, u64, u64)> {
    let mut start = Vec::new();
    file.take(LONGEST_HEADER as u64).read_to_end(&mut start)?;
    let (len, rest) = match start.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u16::from_le_bytes([*a, *b]).into(), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => {
            (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest)
        }
        _ if start.starts_with(b"PK") => {
            return Err(io::Error::other(
                "this is an .npz archive; unzip it and read one .npy file",
            ));
        }
        _ => return Err(io::Error::other("this is not a .npy file")),
    };
    let text =
        rest.get(..len).ok_or_else(|| io::Error::other("the header is cut short, or too long"))?;
    Ok((
        String::from_utf8_lossy(text).into(),
        (start.len() - rest.len() + len) as u64,
        file.seek(SeekFrom::End(0))?,
    ))
}

impl Npy {
    /// Fills `out` with the next `rows` rows, row-major and in this machine's byte order.
    fn read_rows(&mut self, rows: usize, out: &mut [u8]) -> io::Result<()> {
        let Header { element_bytes, shape, rows: all_rows, .. } = self.header;
        let mut read_at = |element: usize, out: &mut [u8]| {
            self.file.seek(SeekFrom::Start(self.data_start + (element * element_bytes) as u64))?;
            self.file.read_exact(out)
        };
        if self.header.is_fortran {
            let mut column = vec![0; rows * element_bytes];
            for stored in 0..shape.len() {
                read_at(stored * all_rows + self.rows_read, &mut column)?;
                let position = match shape {
                    Shape::Matrix(height, width) => stored % height * width + stored / height,
                    _ => stored,
                };
                for (row, element) in out
                    .chunks_exact_mut(self.header.row_bytes())
                    .zip(column.chunks_exact(element_bytes))
                {
                    row[position * element_bytes..][..element_bytes].copy_from_slice(element);
                }
            }
        } else {
            read_at(self.rows_read * shape.len(), out)?;
        }
        if self.header.needs_byte_swap {
            out.chunks_exact_mut(element_bytes).for_each(<[u8]>::reverse);
        }
        Ok(())
    }
}

impl Reader for Npy {
    fn schema(&self) -> SchemaRef {
        Arc::new(Schema::new(vec![
            Field::new("id", DataType::Int64, false),
            Field::new("v", self.header.data_type(), false),
        ]))
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let rows = rows
            .min(MOST_BATCH_BYTES.div_ceil(self.header.row_bytes()))
            .min(self.header.rows - self.rows_read);
        if rows == 0 {
            return Ok(RecordBatch::new_empty(self.schema()));
        }
        let mut bytes = MutableBuffer::from_len_zeroed(rows * self.header.row_bytes());
        self.read_rows(rows, &mut bytes).map_err(|cause| fault(&self.path, cause))?;
        let Header { element, shape, .. } = &self.header;
        let mut v = make_array(
            ArrayData::builder(element.clone())
                .len(rows * shape.len())
                .add_buffer(bytes.into())
                .build()?,
        );
        v = cast(&v, &self.header.value_type())?;
        for size in shape.sizes().into_iter().rev() {
            let item = Arc::new(Field::new_list_field(v.data_type().clone(), true));
            v = Arc::new(FixedSizeListArray::try_new(item, size as i32, v, None)?);
        }
        let ids: ArrayRef =
            Arc::new(Int64Array::from_iter_values((self.rows_read as i64 + 1..).take(rows)));
        self.rows_read += rows;
        Ok(RecordBatch::try_new(self.schema(), vec![ids, v])?)
    }
}
