//! Columns of tensors as slices, with every NULL and ragged row accounted for.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use datafusion::arrow::compute::{cast, filter, is_not_null};
use datafusion::arrow::datatypes::{ArrowPrimitiveType, Field};
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::ColumnarValue;

use super::lists::Lists;
use super::tensor::{Real, Shape, TensorType, sql_name};

/// One row's value, row-major.
#[derive(Clone, Copy)]
pub(crate) struct Tensor<'a, T> {
    pub shape: Shape,
    pub values: &'a [T],
}

/// A column of scalars, vectors or matrices. It shares the array's memory if that holds `T`.
pub(crate) struct Tensors<T: Real> {
    /// Who is reading, for error messages.
    function: &'static str,
    pub(super) values: ScalarBuffer<T>,
    len: usize,
    rows: Rows,
    /// Whether the only row stands for every row.
    is_constant: bool,
}

enum Rows {
    /// No row is NULL or faulty, all have one shape, and they lie end to end.
    Dense(Shape),
    Mixed(Vec<Row>),
}

/// A fault is an error only if its row is read.
#[derive(Clone, Copy)]
enum Row {
    Sound { start: usize, shape: Shape },
    Null,
    NullElement,
    Ragged(usize, usize),
}

impl<T: Real> Tensors<T> {
    pub fn of_argument(function: &'static str, argument: &ColumnarValue) -> Result<Self> {
        match argument {
            ColumnarValue::Array(array) => Self::new(function, array),
            ColumnarValue::Scalar(value) => {
                Ok(Self { is_constant: true, ..Self::new(function, &value.to_array()?)? })
            }
        }
    }

    pub fn new(function: &'static str, array: &ArrayRef) -> Result<Self> {
        let tensor_type = TensorType::of(array.data_type()).ok_or_else(|| {
            exec_datafusion_err!("{function} cannot read {}", sql_name(array.data_type()))
        })?;
        let mut levels = Vec::new();
        let mut elements = array.clone();
        for _ in tensor_type.shape.sizes() {
            let level = Lists::new(&elements)?;
            elements = level.items.clone();
            levels.push(level);
        }
        let elements = cast(&elements, &T::Arrow::DATA_TYPE)?;
        let null_elements = elements.nulls().filter(|nulls| nulls.null_count() > 0);
        let has_nulls = null_elements.is_some() || levels.iter().any(|level| level.nulls.is_some());
        let rows = match tensor_type.shape.fixed() {
            Some(shape) if !has_nulls => Rows::Dense(shape),
            _ => Rows::from_each(
                (0..array.len()).map(|row| Row::read(&levels, null_elements, row)).collect(),
            ),
        };
        Ok(Self {
            function,
            values: elements.as_primitive::<T::Arrow>().values().clone(),
            len: array.len(),
            rows,
            is_constant: false,
        })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_constant(&self) -> bool {
        self.is_constant
    }

    pub fn is_null(&self, row: usize) -> bool {
        matches!(self.row(row), Row::Null)
    }

    /// `None` for a NULL, and an error for a value with a NULL element or rows of unequal length.
    pub fn get(&self, row: usize) -> Result<Option<Tensor<'_, T>>> {
        match self.row(row) {
            Row::Sound { start, shape } => {
                Ok(Some(Tensor { shape, values: &self.values[start..start + shape.len()] }))
            }
            Row::Null => Ok(None),
            Row::NullElement => {
                exec_err!("{}: a vector or matrix has a NULL element", self.function)
            }
            Row::Ragged(first, other) => exec_err!(
                "{}: a matrix is ragged, with rows of shapes [{first}] and [{other}]",
                self.function
            ),
        }
    }

    /// `None` for a NULL, and for a value with a fault.
    pub fn if_sound(&self, row: usize) -> Option<&[T]> {
        match self.row(row) {
            Row::Sound { start, shape } => Some(&self.values[start..start + shape.len()]),
            _ => None,
        }
    }

    /// The shape of every row and all their values, if nothing is NULL, faulty or unequal.
    pub fn dense(&self) -> Option<(Shape, &ScalarBuffer<T>)> {
        match self.rows {
            Rows::Dense(shape) => Some((shape, &self.values)),
            Rows::Mixed(_) => None,
        }
    }

    fn row(&self, row: usize) -> Row {
        let row = if self.is_constant { 0 } else { row };
        match &self.rows {
            Rows::Dense(shape) => Row::Sound { start: row * shape.len(), shape: *shape },
            Rows::Mixed(rows) => rows[row],
        }
    }
}

impl Rows {
    fn from_each(rows: Vec<Row>) -> Self {
        match rows.first() {
            Some(&Row::Sound { shape: first, .. })
                if rows
                    .iter()
                    .all(|row| matches!(row, Row::Sound { shape, .. } if *shape == first)) =>
            {
                Self::Dense(first)
            }
            _ => Self::Mixed(rows),
        }
    }
}

impl Row {
    fn read(levels: &[Lists], null_elements: Option<&NullBuffer>, row: usize) -> Self {
        let sound = |elements: Range<usize>, shape| match null_elements {
            Some(nulls) if nulls.slice(elements.start, elements.len()).null_count() > 0 => {
                Self::NullElement
            }
            _ => Self::Sound { start: elements.start, shape },
        };
        match levels {
            [] if null_elements.is_some_and(|nulls| nulls.is_null(row)) => Self::Null,
            [] => Self::Sound { start: row, shape: Shape::Scalar },
            [outer, ..] if outer.is_null(row) => Self::Null,
            [vectors] => sound(vectors.range(row), Shape::Vector(vectors.range(row).len())),
            [matrices, vectors, ..] => {
                let own = matrices.range(row);
                if own.clone().any(|vector| vectors.is_null(vector)) {
                    return Self::NullElement;
                }
                let mut lens = own.clone().map(|vector| vectors.range(vector).len());
                let columns = lens.next().or(vectors.fixed_size()).unwrap_or(0);
                match lens.find(|&len| len != columns) {
                    Some(other) => Self::Ragged(columns, other),
                    None => sound(vectors.span(own.clone()), Shape::Matrix(own.len(), columns)),
                }
            }
        }
    }
}

/// One list that holds the items of `items` that are not NULL, or is NULL if there are none.
pub(crate) fn without_null_rows(items: &ArrayRef) -> Result<ArrayRef> {
    let kept = filter(items, &is_not_null(items)?)?;
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    let nulls = NullBuffer::from(vec![!kept.is_empty()]);
    Ok(Arc::new(ListArray::try_new(
        field,
        OffsetBuffer::from_lengths([kept.len()]),
        kept,
        Some(nulls),
    )?))
}
