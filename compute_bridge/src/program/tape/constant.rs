//! Dense inputs that a tape owns, or shares with whoever stores them.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use bytemuck::cast_slice;
use rayon::prelude::*;

use crate::program::Shape;
use crate::tensor::{Dtype, Element, FloatType, Owner, RowIndex, Segment, with_float};

/// With no more than this share of values that are not 0, a sparse product is the faster.
const MOST_DENSITY: f64 = 0.05;
/// A product with fewer values takes no time either way.
const LEAST_SPARSE_VALUES: usize = 1 << 12;
const SAMPLED_VALUES: usize = 1 << 12;

type Memory = Box<dyn Deref<Target = [u8]> + Send + Sync>;

/// A row-major matrix that never changes, so its copy on the GPU is reused until it is dropped.
pub struct Constant {
    pub(crate) shape: Shape,
    parts: Vec<(Memory, Owner)>,
    pub(super) owner: Owner,
    /// Those of the parts that came without an owner.
    pub(super) own_bytes: usize,
    is_finite: OnceLock<bool>,
    sparse: OnceLock<Option<Sparse>>,
}

/// The values that are not 0, each with its row and its column.
pub(super) struct Sparse {
    pub values: Arc<Constant>,
    pub places: [Arc<RowIndex>; 2],
}

struct Values<T>(Vec<T>);

impl<T: Element> Deref for Values<T> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        cast_slice(&self.0)
    }
}

impl Constant {
    /// Vectors of `width`, or else scalars.
    pub fn new<T: Element>(values: Vec<T>, width: Option<usize>) -> Arc<Self> {
        Self::stacked(T::FLOAT_TYPE, width, vec![(Values(values), None)], None)
    }

    /// The nearest values of `float`.
    pub fn rounded(
        float: FloatType,
        values: impl IntoIterator<Item = f64>,
        width: Option<usize>,
    ) -> Arc<Self> {
        with_float!(float, T => Self::new(values.into_iter().map(T::rounded).collect(), width))
    }

    /// The rows of `parts`, which are aligned for `float`. With owners, it shares the copies that the GPU has of them.
    pub fn stacked(
        float: FloatType,
        width: Option<usize>,
        parts: Vec<(impl Deref<Target = [u8]> + Send + Sync + 'static, Option<Owner>)>,
        owner: Option<Owner>,
    ) -> Arc<Self> {
        let or_own = |owner: Option<Owner>| owner.unwrap_or_else(|| Arc::new(()));
        let (dtype, bytes) = (Dtype::from(float), parts.iter().map(|it| it.0.len()).sum::<usize>());
        let (is_scalar, width) = (width.is_none(), width.unwrap_or(1));
        Arc::new(Self {
            shape: Shape { dtype, rows: bytes / dtype.bytes() / width.max(1), width, is_scalar },
            own_bytes: parts.iter().filter(|it| it.1.is_none()).map(|it| it.0.len()).sum(),
            parts: parts
                .into_iter()
                .map(|(it, owner)| (Box::new(it) as Memory, or_own(owner)))
                .collect(),
            owner: or_own(owner),
            is_finite: OnceLock::new(),
            sparse: OnceLock::new(),
        })
    }

    pub(crate) fn zeros(shape: Shape) -> Arc<Self> {
        let zeros = std::iter::repeat_n(0.0, shape.rows * shape.width);
        Self::rounded(shape.float(), zeros, shape.columns())
    }

    /// Its type and sizes.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// The memory of its first part, which is all of it unless it was stacked.
    pub fn bytes(&self) -> &[u8] {
        self.parts.first().map_or(&[], |part| &part.0)
    }

    pub(super) fn is_stacked(&self) -> bool {
        self.parts.len() > 1
    }

    /// None, unless `T` is its type.
    pub(super) fn segments<T: Element>(&self) -> Vec<Segment<'_, T>> {
        let (mut segments, mut first_row) = (Vec::new(), 0);
        for (bytes, owner) in self.parts.iter().filter(|_| self.shape.dtype == T::DTYPE) {
            segments.push(Segment { first_row, values: cast_slice(bytes), owner: Some(owner) });
            first_row += bytes.len() / self.shape.row_bytes().max(1);
        }
        segments
    }

    /// Whether it has no NaN and no infinity. Runs on the current rayon pool.
    pub fn is_finite(&self) -> bool {
        *self.is_finite.get_or_init(|| {
            with_float!(self.shape.float(), T => {
                let is_finite = |values: &[T]| values.iter().fold(true, |all, it| all & it.is_finite());
                self.segments::<T>().iter().all(|it| it.values.par_chunks(1 << 14).all(is_finite))
            })
        })
    }

    /// Its entries, if it is mostly zero.
    pub(super) fn sparse(&self) -> Option<&Sparse> {
        self.sparse
            .get_or_init(|| with_float!(self.shape.float(), T => self.entries::<T>()))
            .as_ref()
    }

    fn entries<T: Element>(&self) -> Option<Sparse> {
        let (Shape { rows, width, .. }, segments) = (self.shape, self.segments::<T>());
        let all = || segments.iter().flat_map(|segment| segment.values);
        let most = |len: usize| (len as f64 * MOST_DENSITY) as usize;
        let stride = (rows * width / SAMPLED_VALUES) | 1;
        let sampled = segments.iter().flat_map(|it| it.values.iter().step_by(stride));
        if rows * width < LEAST_SPARSE_VALUES
            || sampled.filter(|it| !it.is_zero()).count() > most(rows * width / stride)
        {
            return None;
        }
        let entries = all().enumerate().filter(|(_, value)| !value.is_zero());
        let (values, (own_rows, columns)): (Vec<T>, (Vec<_>, Vec<_>)) = entries
            .take(2 * most(rows * width))
            .map(|(at, &value)| (value, ((at / width) as u32, (at % width) as u32)))
            .unzip();
        let places = [RowIndex::new(own_rows, rows).ok()?, RowIndex::new(columns, width).ok()?];
        (2..2 * most(rows * width))
            .contains(&values.len())
            .then(|| Sparse { values: Self::new(values, None), places: places.map(Arc::new) })
    }
}
