//! Tables as lists of immutable Arrow segments.
//!
//! A write never changes a [`Segment`] or a [`Table`]: it puts a new table, which shares the old
//! one's segments, in the [`Catalog`]. So a reader needs no lock, and anything derived from a
//! segment stays right for as long as that segment exists.

mod catalog;
mod error;
mod segment;
mod table;

pub use catalog::{Catalog, Snapshot, TableName};
pub use error::{Error, Result};
pub use segment::{Segment, SegmentId};
pub use table::{NewRows, Table, row_bytes};
