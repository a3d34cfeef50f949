//! An allocator that asks Linux for each block, and hands each back when it is freed.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::null_mut;

use libc::{MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MREMAP_MAYMOVE, PROT_READ, PROT_WRITE};

use super::SMALLEST_PAGE_BYTES;

pub struct Mappings;

// SAFETY: each block is a mapping of its own, which is zeroed and starts on a page. Stricter
// alignments are refused.
unsafe impl GlobalAlloc for Mappings {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > SMALLEST_PAGE_BYTES {
            return null_mut();
        }
        let (access, kind) = (PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no memory that is in use.
        or_null(unsafe { libc::mmap(null_mut(), layout.size(), access, kind, -1, 0) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the same contract.
        unsafe { self.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller promises that `block` is our mapping of this size, and gives it up.
        or_null(unsafe { libc::mremap(block.cast(), layout.size(), size, MREMAP_MAYMOVE) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller promises that `block` is our mapping of this size, and gives it up.
        unsafe { libc::munmap(block.cast(), layout.size()) };
    }
}

fn or_null(block: *mut libc::c_void) -> *mut u8 {
    if block == MAP_FAILED { null_mut() } else { block.cast() }
}
