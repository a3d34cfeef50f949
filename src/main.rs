//! The `gemmdb` command.

use std::process::ExitCode;

/// Planning is mostly small allocations.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { gemmdb::frontend::quieten_drivers() };
    gemmdb::frontend::command(std::env::args_os()).into()
}
