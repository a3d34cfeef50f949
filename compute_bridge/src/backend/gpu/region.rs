use std::ops::Range;

/// A rectangle cut from row-major values. On the device its rows lie end to end.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Region {
    /// The position of the first value.
    pub start: usize,
    pub rows: usize,
    pub row_len: usize,
    /// The distance between the starts of neighbouring rows.
    pub pitch: usize,
}

impl Region {
    pub fn span(values: Range<usize>) -> Self {
        Self { start: values.start, rows: 1, row_len: values.len(), pitch: values.len() }
    }

    /// `rows` and `columns` of a matrix that is `pitch` wide.
    pub fn rectangle(rows: Range<usize>, columns: Range<usize>, pitch: usize) -> Self {
        if columns.len() == pitch {
            return Self::span(rows.start * pitch..rows.end * pitch);
        }
        Self {
            start: rows.start * pitch + columns.start,
            rows: rows.len(),
            row_len: columns.len(),
            pitch,
        }
    }

    pub fn len(&self) -> usize {
        self.rows * self.row_len
    }

    /// Where the `index`th value of the region lies among the host's values.
    pub fn position(&self, index: usize) -> usize {
        self.start + index / self.row_len * self.pitch + index % self.row_len
    }

    /// The unbroken runs of host values that make up `part` of the region.
    pub fn runs(self, part: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let mut next = part.start;
        std::iter::from_fn(move || {
            (next < part.end).then(|| {
                let start = self.position(next);
                let len = (self.row_len - next % self.row_len).min(part.end - next);
                next += len;
                start..start + len
            })
        })
    }
}
