//! Has the linker put similar functions side by side, which makes the wheel a sixth smaller.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

const SORT: &str = "-Wl,--bp-compression-sort=both";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if variable("PROFILE") == "release" && linker_can_sort() {
        println!("cargo::rustc-link-arg-cdylib={SORT}");
    }
}

/// Only LLD can, and only a trial tells which linker this toolchain and its flags choose.
fn linker_can_sort() -> bool {
    Command::new(variable("RUSTC"))
        .args(["-", "--crate-type=cdylib", "--target", &variable("TARGET")])
        .args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'))
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg(format!("-Clink-arg={SORT}"))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("trial"))
        .stdin(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
