//! One array in the `.npy` format, with a row for each index of its first axis.

use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, FixedSizeListArray, make_array};
use datafusion::arrow::buffer::MutableBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use crate::sources::files::source::Source;
use crate::types::quoted;
use crate::types::tensor::Shape;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy refuses longer headers too.
const LONGEST_HEADER: usize = 10_000;

#[derive(Clone)]
pub(super) struct Header {
    element: DataType,
    element_bytes: usize,
    needs_byte_swap: bool,
    /// Whether the first axis varies fastest.
    is_fortran: bool,
    pub rows: usize,
    shape: Shape,
    data_start: u64,
}

impl Header {
    /// Of a `file` that is `len` bytes long.
    pub fn read(file: impl Read, len: u64) -> Result<Self> {
        let (text, data_start) = header_text(file)?;
        let header = Self::parse(&text, data_start).map_err(|it| exec_datafusion_err!("{it}"))?;
        let claimed = header.rows as u128 * header.row_bytes() as u128;
        let present = len.saturating_sub(data_start);
        if claimed != present.into() {
            return exec_err!(
                "the header describes {claimed} bytes of data, but the file has {present}"
            );
        }
        Ok(header)
    }

    /// `text` is a Python dictionary: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
    fn parse(text: &str, data_start: u64) -> Result<Self, String> {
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
            data_start,
            shape: shape.within_limit().map_err(|cause| cause.message().into_owned())?,
        })
    }

    pub fn row_bytes(&self) -> usize {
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

    pub fn data_type(&self) -> DataType {
        self.shape.sizes().into_iter().rfold(self.value_type(), |inner, size| {
            DataType::new_fixed_size_list(inner, size as i32, true)
        })
    }
}

pub(super) struct Array {
    file: Box<dyn Source>,
    header: Header,
    rows_read: usize,
}

/// The header's text, and where the data starts.
fn header_text(file: impl Read) -> Result<(String, u64)> {
    let mut start = Vec::new();
    file.take(LONGEST_HEADER as u64).read_to_end(&mut start)?;
    let (len, rest) = match start.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u16::from_le_bytes([*a, *b]).into(), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => {
            (u32::from_le_bytes([*a, *b, *c, *d]) as usize, rest)
        }
        _ => return exec_err!("this is not a .npy file"),
    };
    let Some(text) = rest.get(..len) else {
        return exec_err!("the header is cut short, or too long");
    };
    Ok((String::from_utf8_lossy(text).into(), (start.len() - rest.len() + len) as u64))
}

impl Array {
    pub fn new(header: Header, file: Box<dyn Source>) -> Self {
        Self { file, header, rows_read: 0 }
    }

    /// Fills `out` with the next `rows` rows, row-major and in this machine's byte order.
    fn read_rows(&mut self, rows: usize, out: &mut [u8]) -> io::Result<()> {
        let Header { element_bytes, shape, rows: all_rows, data_start, .. } = self.header;
        let mut read_at = |element: usize, out: &mut [u8]| {
            self.file.seek(SeekFrom::Start(data_start + (element * element_bytes) as u64))?;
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

    /// The next `rows`, which it must have.
    pub fn read(&mut self, rows: usize) -> Result<ArrayRef> {
        let mut bytes = MutableBuffer::from_len_zeroed(rows * self.header.row_bytes());
        self.read_rows(rows, &mut bytes)?;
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
        self.rows_read += rows;
        Ok(v)
    }
}
