//! A database in a folder. docs/storage.md describes the format and the order of a commit.

mod blocks;
mod changes;
mod folder;
mod follower;
mod head;
pub(crate) mod ipc;
mod journal;
mod log;
mod manifest;
mod records;
mod reserve;
mod segment_file;
mod sled_catalog;
mod steps;

pub(crate) use blocks::Blocks;
pub(crate) use folder::Folder;
pub(crate) use follower::Follower;
pub use head::FORMAT_VERSION;
pub(crate) use journal::Journal;
pub(crate) use segment_file::{Extent, SegmentFile};
pub(crate) use steps::RealDisk;
pub use steps::{Disk, Step};
