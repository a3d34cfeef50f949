//! The allocator of the command and of the Python package.

#[cfg(target_os = "linux")]
mod mappings;

// Only Linux has rlimits that we read, so elsewhere this is never called.
#[cfg(not(target_os = "linux"))]
use std::alloc::System as Mappings;
use std::alloc::{GlobalAlloc, Layout};
use std::sync::LazyLock;

#[cfg(target_os = "linux")]
use mappings::Mappings;
use mimalloc::{MiMalloc, sys};

const SMALL_ARENA_KIB: std::ffi::c_long = 32 << 10;
const LARGEST_IN_ARENA_BYTES: usize = 128 << 10;
const SMALLEST_PAGE_BYTES: usize = 4 << 10;

/// mimalloc, because planning is mostly small allocations.
///
/// It maps arenas of a gigabyte and never unmaps them, and an rlimit counts all of that as in use.
/// So under one, its arenas are small, and each large block is a mapping of its own. mimalloc does
/// not make those either, as it keeps a table for every address that it has used.
#[derive(Debug)]
pub struct Allocator;

/// The first allocation maps the first arena, and may come before `main`.
static HAS_RLIMIT: LazyLock<bool> = LazyLock::new(|| {
    let has_rlimit = crate::memory::has_rlimit();
    if has_rlimit {
        mimalloc::option_set(sys::mi_option_arena_reserve, SMALL_ARENA_KIB);
    }
    has_rlimit
});

#[inline]
fn has_own_mapping(size: usize, align: usize) -> bool {
    *HAS_RLIMIT && size > LARGEST_IN_ARENA_BYTES && align <= SMALLEST_PAGE_BYTES
}

/// Calls a method of the allocator that serves `layout`.
macro_rules! route {
    ($layout:ident, $method:ident($($argument:expr),*)) => {
        match has_own_mapping($layout.size(), $layout.align()) {
            true => Mappings.$method($($argument),*),
            false => MiMalloc.$method($($argument),*),
        }
    };
}

// SAFETY: a block's layout says which allocator made it, so each goes back to where it came from.
// Reading the rlimits allocates nothing.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { route!(layout, alloc(layout)) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { route!(layout, alloc_zeroed(layout)) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let align = layout.align();
        // SAFETY: the caller promises that `block` has `layout`, and that `size` makes a valid one.
        unsafe {
            if has_own_mapping(layout.size(), align) == has_own_mapping(size, align) {
                return route!(layout, realloc(block, layout, size));
            }
            let moved = self.alloc(Layout::from_size_align_unchecked(size, align));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size().min(size));
                self.dealloc(block, layout);
            }
            moved
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { route!(layout, dealloc(block, layout)) }
    }
}

/// Returns to the system the freed memory that [`Allocator`] would keep for a while.
pub fn release_freed_memory() {
    mimalloc::collect(true);
}
