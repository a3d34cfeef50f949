//! The allocator of the command and of the Python package.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::Once;

use mimalloc::{MiMalloc, sys};

const SMALL_ARENA_KIB: std::ffi::c_long = 32 << 10;
const LARGEST_IN_ARENA_KIB: std::ffi::c_long = 512;

/// mimalloc, because planning is mostly small allocations.
///
/// It maps arenas of a gigabyte and never unmaps them, and an rlimit counts all of that as in use.
/// So under one, its arenas are small, and each large block has a mapping of its own.
#[derive(Debug)]
pub struct Allocator;

/// The first allocation maps the first arena, and may come before `main`.
#[inline]
fn configured() -> MiMalloc {
    static CONFIGURED: Once = Once::new();
    CONFIGURED.call_once(|| {
        if crate::memory::has_rlimit() {
            mimalloc::option_set(sys::mi_option_arena_reserve, SMALL_ARENA_KIB);
            mimalloc::option_set(sys::mi_option_arena_max_object_size, LARGEST_IN_ARENA_KIB);
        }
    });
    MiMalloc
}

// SAFETY: each call goes unchanged to `MiMalloc`, and configuring that allocates nothing.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { configured().alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { configured().alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.realloc(block, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { MiMalloc.dealloc(block, layout) }
    }
}

/// Returns to the system the freed memory that [`Allocator`] would keep for a while.
pub fn release_freed_memory() {
    mimalloc::collect(true);
}
