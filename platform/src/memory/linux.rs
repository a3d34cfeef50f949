//! Linux's limits on a process. Each counts something else as being in use.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use super::{Memory, cgroup};

static CGROUP_BYTES: LazyLock<usize> =
    LazyLock::new(|| cgroup::memory_limit(Path::new("/")).unwrap_or(usize::MAX));

pub(super) fn memory(ram_bytes: usize) -> Memory {
    let Usage { addresses, data, anonymous } = Usage::now().unwrap_or_default();
    let [address_limit, data_limit] = rlimits();
    let limits =
        [(ram_bytes.min(*CGROUP_BYTES), anonymous), (address_limit, addresses), (data_limit, data)];
    limits.into_iter().fold(
        Memory { total: usize::MAX, free: usize::MAX },
        |least, (limit, used)| Memory {
            total: least.total.min(limit),
            free: least.free.min(limit.saturating_sub(used)),
        },
    )
}

pub(crate) fn has_rlimit() -> bool {
    rlimits() != [usize::MAX; 2]
}

/// The limits of `ulimit -v` and `ulimit -d`. It allocates nothing, as the allocator calls it.
fn rlimits() -> [usize; 2] {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
        // SAFETY: `limit` is valid for the write, and a failure leaves it as it is.
        unsafe { libc::getrlimit(resource, &mut limit) };
        usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX)
    })
}

#[derive(Default)]
struct Usage {
    addresses: usize,
    data: usize,
    /// What is resident, less the pages of files, which the kernel can drop.
    anonymous: usize,
}

impl Usage {
    fn now() -> Option<Self> {
        // SAFETY: `sysconf` has no precondition.
        let page = usize::try_from(unsafe { libc::sysconf(libc::_SC_PAGESIZE) }).ok()?;
        let pages = fs::read_to_string("/proc/self/statm").ok()?;
        let sizes = pages.split_whitespace().map(|pages| Some(pages.parse::<usize>().ok()? * page));
        let [addresses, resident, shared, _, _, data, ..] = sizes.collect::<Option<Vec<_>>>()?[..]
        else {
            return None;
        };
        Some(Self { addresses, data, anonymous: resident.saturating_sub(shared) })
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    #[test]
    fn memory_that_is_written_is_no_longer_free() {
        let before = crate::memory();
        let held = black_box(vec![1u8; 64 << 20]);
        assert!(before.free < before.total && crate::memory().free + held.len() / 2 < before.free);
    }
}
