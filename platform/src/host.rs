//! The host's processor, memory and folders.

use std::path::PathBuf;

use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

/// The processor's model.
pub fn cpu_name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map_or("", |cpu| cpu.brand().trim());
    if brand.is_empty() { std::env::consts::ARCH } else { brand }.into()
}

/// The memory of the machine or, if that is less, of this process's container.
pub fn memory_bytes() -> Option<usize> {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(ram);
    let container = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory);
    usize::try_from(system.total_memory().min(container)).ok().filter(|&bytes| bytes > 0)
}

/// Where gemmdb keeps, for this user, what it can work out again.
pub fn cache_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("gemmdb"))
}
