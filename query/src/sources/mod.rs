//! Where rows come from: stored tables, files and the system's tables.

pub(crate) mod files;
pub(crate) mod manual;
mod stored;
mod system;

pub(crate) use self::stored::{
    InputRows, POSITION_COLUMN, SegmentScanExec, StoredTable, keys, live_stretches,
};
pub(crate) use self::system::{TABLES, system_schema};
