//! The host's processor and folders.

use std::path::PathBuf;

use sysinfo::{CpuRefreshKind, RefreshKind, System};

/// The processor's model.
pub fn cpu_name() -> String {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing()));
    let brand = system.cpus().first().map_or("", |cpu| cpu.brand().trim());
    if brand.is_empty() { std::env::consts::ARCH } else { brand }.into()
}

/// Where gemmdb keeps, for this user, what it can work out again.
pub fn cache_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("gemmdb"))
}
