//! B10, `auto` against the better forced device; and the budgets, beside NVIDIA's own readings.
//!
//! Arguments: any of `auto`, `vram` and `power`, and the largest size for `auto` in MB.

mod auto;
mod budgets;
mod graphs;
mod workloads;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    let is_wanted = |part: &str| arguments.is_empty() || arguments.iter().any(|word| word == part);
    if is_wanted("auto") {
        auto::run(arguments.iter().find_map(|word| word.parse().ok()).unwrap_or(1024) << 20)?;
    }
    if is_wanted("vram") {
        budgets::vram()?;
    }
    if is_wanted("power") {
        budgets::power()?;
    }
    Ok(())
}
