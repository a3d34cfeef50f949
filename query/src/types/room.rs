//! The last defence for memory that nobody reserves, such as a table's or a collected result's.
//!
//! A failed allocation aborts the process, so a statement has to fail a little before that.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytesize::ByteSize;
use datafusion::common::{Result, exec_err};

/// Measuring the process takes some microseconds, so it is done once for this many bytes.
pub(crate) const MEASURING_STEP_BYTES: usize = 16 << 20;

/// The process's memory, less a margin for what is allocated between two measurements.
pub(crate) fn spare_memory() -> platform::Memory {
    let platform::Memory { total, free } = platform::memory();
    platform::Memory { total, free: free.saturating_sub(MEASURING_STEP_BYTES + total / 16) }
}

/// Fails if allocating `bytes` would leave the process next to no memory.
pub(crate) fn check_room(purpose: &str, bytes: usize) -> Result<()> {
    static UNMEASURED: AtomicUsize = AtomicUsize::new(0);
    let counted = bytes.min(MEASURING_STEP_BYTES);
    if UNMEASURED.fetch_add(counted, Relaxed) + counted < MEASURING_STEP_BYTES {
        return Ok(());
    }
    let platform::Memory { total, free: spare } = spare_memory();
    if bytes > spare {
        let [wanted, spare, total] = [bytes, spare, total].map(in_units);
        return exec_err!(
            "out of memory: {purpose} needs {wanted} more, \
             and this process can spare {spare} of the {total} that it may have"
        );
    }
    UNMEASURED.store(0, Relaxed);
    Ok(())
}

pub(crate) fn in_units(bytes: usize) -> impl std::fmt::Display {
    ByteSize(bytes as u64).display().si()
}
