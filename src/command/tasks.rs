//! `gemmdb devices`, `gemmdb calibrate` and `gemmdb check`.

use std::io::{self, Write};
use std::path::Path;

use super::arguments::Format;
use super::console::Console;
use super::output::print_warnings;
use super::{Result, progress};
use crate::preview::table;
use crate::printable::printable;
use crate::{Calibration, CheckReport, Crossover, Database};

pub fn devices(format: Format) -> Result<()> {
    let database = Database::in_memory()?;
    // Only an open card's sensors are read. Why one does not open is among the warnings.
    let _ = database.open_gpu();
    Console::new(database, format).run("SELECT * FROM system.devices")
}

pub fn database_on(adapter: Option<&str>) -> Result<Database> {
    let database = Database::in_memory()?;
    if adapter.is_some() {
        database.bridge().set_adapter(adapter)?;
    }
    Ok(database)
}

pub fn calibrate(adapter: Option<&str>) -> Result<()> {
    let database = database_on(adapter)?;
    let mut out = io::stdout();
    let Calibration { adapter, crossovers, path, .. } =
        progress::with_steps(|step| database.calibrate(step))?;
    match adapter {
        Ok(adapter) => {
            let headings =
                ["op", "family", "dtype", "with operands on the GPU", "with operands uploaded"];
            let size = |size: Option<String>| size.unwrap_or("at no measured size".into());
            let row = |Crossover { op, family, dtype, resident, uploaded, .. }| {
                vec![op.into(), family.into(), dtype.to_string(), size(resident), size(uploaded)]
            };
            writeln!(out, "Where {} starts to beat the CPU:", printable(&adapter.name))?;
            writeln!(
                out,
                "{}",
                table(&headings, &Vec::from_iter(crossovers.into_iter().map(row)))?
            )?;
        }
        Err(reason) => writeln!(
            out,
            "Only the CPU was measured, so there is no crossover: {}.",
            printable(&reason)
        )?,
    }
    if let Some(path) = path {
        writeln!(out, "Saved in {}", printable(&path.to_string_lossy()))?;
    }
    Ok(print_warnings(&database)?)
}

pub fn check(path: &Path) -> Result<()> {
    let CheckReport { tables, rows, verified_bytes, damage, .. } = crate::check(path)?;
    if !damage.is_empty() {
        return Err(format!("{} is damaged:\n{}", path.display(), damage.join("\n")).into());
    }
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (tables, rows) = (counted(tables, "table"), counted(rows, "row"));
    Ok(writeln!(io::stdout(), "ok: {tables}, {rows}, {verified_bytes} bytes verified")?)
}
