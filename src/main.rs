//! The `gemmdb` command.

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: gemmdb::frontend::Allocator = gemmdb::frontend::Allocator;

fn main() -> ExitCode {
    // SAFETY: no other thread exists yet.
    unsafe { gemmdb::frontend::quieten_drivers() };
    gemmdb::frontend::command(std::env::args_os()).into()
}
