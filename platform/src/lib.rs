//! What the machine is and how it is doing: its cores, memory and caches, and its sensors.

mod allocator;
mod host;
mod memory;
mod pages;
mod panics;
mod sensors;

pub use allocator::{Allocator, release_freed_memory};
pub use host::{cache_folder, cpu_name};
pub use memory::{Memory, memory};
pub use pages::Pages;
pub use panics::catch_panic;
pub use sensors::{Reading, Sensor, cpu_sensor, gpu_sensor};

/// The number of threads that arithmetic can keep busy.
///
/// Sibling hyperthreads share one set of vector units, so only physical cores count, and no more
/// of them than the process is allowed to use.
pub fn compute_threads() -> usize {
    num_cpus::get_physical().min(num_cpus::get())
}

/// Asks the processor to start loading `values` into its cache.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks((64 / size_of::<T>()).max(1)) {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}
