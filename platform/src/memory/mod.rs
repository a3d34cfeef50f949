//! How much memory this process may have, and how much of it is left.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod linux;

use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

#[cfg(target_os = "linux")]
pub(crate) use self::linux::has_rlimit;

/// Both are in bytes, and each is the least that any of the process's limits allows.
#[derive(Debug, Clone, Copy)]
pub struct Memory {
    /// What the process may have in all.
    pub total: usize,
    /// What it may still take. Outside Linux this is not measured, and is the total.
    pub free: usize,
}

static RAM_BYTES: LazyLock<usize> = LazyLock::new(|| {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let bytes = System::new_with_specifics(ram).total_memory();
    usize::try_from(bytes).ok().filter(|&bytes| bytes > 0).unwrap_or(usize::MAX)
});

/// The room that the machine, the process's cgroup and its rlimits leave it now.
pub fn memory() -> Memory {
    #[cfg(target_os = "linux")]
    return linux::memory(*RAM_BYTES);
    #[cfg(not(target_os = "linux"))]
    Memory { total: *RAM_BYTES, free: *RAM_BYTES }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn has_rlimit() -> bool {
    false
}
