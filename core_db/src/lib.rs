//! Tables as lists of immutable Arrow segments, in memory or in a folder.
//!
//! A write never changes a [`Segment`], a [`Table`] or a [`Snapshot`]. It derives new ones that
//! share what is unchanged, and [`Catalog::commit`] makes the new snapshot the current one. So a
//! reader needs no lock, a rollback is a drop, and anything derived from a segment stays right for
//! as long as that segment exists.

mod bounds;
mod catalog;
mod check;
mod chunk;
mod compaction;
mod definition;
mod deletions;
mod disk;
mod edit;
mod error;
mod index;
mod layout;
mod new_rows;
mod reads;
mod reshape;
mod segment;
mod snapshot;
mod store;
mod table;
#[cfg(test)]
mod tests;

pub use bounds::{Bounds, ZONE_ROWS};
pub use catalog::Catalog;
pub use check::{CheckReport, check};
pub use chunk::{Chunk, ChunkId};
pub use definition::{Column, Constraint, Identity, Rule};
pub use deletions::Deletions;
pub use disk::{Disk, FORMAT_VERSION, Step};
pub use error::{Error, Result};
pub use index::{Index, IndexDefinition, Method, Part};
pub use layout::{least_bytes, row_bytes, value_bytes};
pub use new_rows::NewRows;
pub use reads::Reads;
pub use segment::Segment;
pub use snapshot::{Entry, Name, Snapshot, View};
pub use store::{Allowance, Store};
pub use table::Table;
