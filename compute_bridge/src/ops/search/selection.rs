//! Which rows of an index are searched, and how they are cut up for a device.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::codes::Codes;
use super::flat_index::FlatIndex;
use crate::tensor::{Element, Error, Owner, Result, steps};

/// The rows of an index that are searched. A place counts those rows alone.
#[derive(Clone, Copy)]
pub struct Selection<'a, T> {
    /// The vectors.
    pub index: &'a FlatIndex<T>,
    /// In rising order, with a row as often as it is an item. `None` for all.
    pub rows: Option<&'a RowList>,
}

/// Some rows of an index.
#[derive(Debug)]
pub struct RowList {
    rows: Vec<u32>,
    pub(super) owner: Option<Owner>,
}

impl RowList {
    /// Fails unless `rows` are in order.
    pub fn new(rows: Vec<u32>) -> Result<Self> {
        match rows.is_sorted() {
            true => Ok(Self { rows, owner: None }),
            false => Err(Error::Invalid("the selected rows must be in order".into())),
        }
    }

    /// Lets its copy stay on the GPU until it is dropped.
    pub fn lasting(self) -> Self {
        Self { owner: Some(Arc::new(())), ..self }
    }
}

impl Deref for RowList {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.rows
    }
}

impl<'a, T: Element> Selection<'a, T> {
    pub(super) fn len(&self) -> usize {
        self.rows.map_or(self.index.rows(), |rows| rows.len())
    }

    pub(super) fn is_valid(&self) -> bool {
        self.rows
            .and_then(|rows| rows.last())
            .is_none_or(|&last| (last as usize) < self.index.rows())
    }

    #[inline]
    pub(super) fn row_at(&self, place: usize) -> usize {
        self.rows.map_or(place, |rows| rows[place] as usize)
    }

    /// The places of the selected ones among `rows`.
    pub(super) fn places_of(&self, rows: Range<usize>) -> Range<usize> {
        let before = |end: usize| {
            self.rows.map_or(end, |rows| rows.partition_point(|&row| (row as usize) < end))
        };
        before(rows.start)..before(rows.end)
    }

    /// Blocks of up to `most_rows` of the index, and up to as many places. None is empty.
    pub(super) fn blocks(
        self,
        start: usize,
        most_rows: usize,
        codes: Option<&'a Codes>,
    ) -> impl Iterator<Item = Block<'a, T>> {
        steps(self.index.rows(), most_rows).flat_map(move |rows| {
            let places = self.places_of(rows.clone());
            steps(places.len(), most_rows).map(move |own| Block {
                selection: self,
                start,
                rows: rows.clone(),
                places: places.start + own.start..places.start + own.end,
                members: None,
                codes,
            })
        })
    }
}

/// As much of an index as a device takes at once. Its own places count from 0.
pub(crate) struct Block<'a, T> {
    pub selection: Selection<'a, T>,
    /// The position, in the whole search, of the selection's first place.
    pub start: usize,
    pub rows: Range<usize>,
    pub places: Range<usize>,
    /// On the CPU, it may keep to the positions of one group.
    pub members: Option<&'a [u32]>,
    /// Those of the index, if they are screened instead of its values.
    pub(super) codes: Option<&'a Codes>,
}

impl<T: Element> Block<'_, T> {
    pub fn len(&self) -> usize {
        self.members.map_or(self.places.len(), <[u32]>::len)
    }

    pub fn positions(&self) -> Range<usize> {
        self.start + self.places.start..self.start + self.places.end
    }

    #[inline]
    pub fn position(&self, place: usize) -> usize {
        self.members.map_or(self.start + self.places.start + place, |it| it[place] as usize)
    }

    pub fn vectors(&self, places: &[usize]) -> Vec<&[T]> {
        self.selection.index.vectors(places.iter().map(|&place| self.row(place))).collect()
    }

    #[inline]
    pub fn norm(&self, place: usize) -> T {
        self.selection.index.norms[self.row(place)]
    }

    #[inline]
    pub fn row(&self, place: usize) -> usize {
        self.selection.row_at(self.position(place) - self.start)
    }
}
