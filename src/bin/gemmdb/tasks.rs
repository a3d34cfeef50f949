//! The subcommands.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use gemmdb::arrow::array::{ArrayRef, RecordBatch, StringArray};
use gemmdb::arrow::util::pretty::pretty_format_batches;
use gemmdb::{Calibration, CheckReport, Crossover, Database};
use indicatif::{ProgressBar, ProgressStyle};

use crate::arguments::Format;
use crate::{Result, output};

pub fn devices(format: Format) -> Result<()> {
    let database = Database::in_memory()?;
    // Only an open card's sensors are read. Why one does not open is among the warnings.
    let _ = database.open_gpu();
    output::print(
        database.sql_blocking("SELECT * FROM system.devices", &[])?,
        format,
        &mut io::stdout(),
    )?;
    Ok(output::print_warnings(&database)?)
}

pub fn calibrate(adapter: Option<&str>) -> Result<()> {
    let database = Database::in_memory()?;
    if let Some(name) = adapter {
        database
            .sql_blocking(&format!("SET compute.adapter = '{}'", name.replace('\'', "''")), &[])?;
    }
    // It draws only on a terminal.
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("measuring {wide_bar} {pos}/{len}")?);
    let calibration = database.calibrate(|done, all| {
        bar.set_length(all as u64);
        bar.set_position(done as u64);
    });
    bar.finish_and_clear();

    let (Calibration { adapter, crossovers, path, .. }, mut out) = (calibration?, io::stdout());
    match adapter {
        Ok(adapter) => {
            writeln!(out, "Where {} starts to beat the CPU:", output::printable(&adapter.name))?;
            writeln!(out, "{}", pretty_format_batches(&[table_of(&crossovers)?])?)?;
        }
        Err(reason) => writeln!(
            out,
            "Only the CPU was measured, so there is no crossover: {}.",
            output::printable(&reason)
        )?,
    }
    if let Some(path) = path {
        writeln!(out, "Saved in {}", output::printable(&path.to_string_lossy()))?;
    }
    Ok(output::print_warnings(&database)?)
}

fn table_of(crossovers: &[Crossover]) -> Result<RecordBatch> {
    let column = |cell: fn(&Crossover) -> Option<String>| -> ArrayRef {
        let cells = crossovers.iter().map(|row| cell(row).unwrap_or("at no measured size".into()));
        Arc::new(StringArray::from_iter_values(cells))
    };
    Ok(RecordBatch::try_from_iter([
        ("op", column(|row| Some(row.op.into()))),
        ("family", column(|row| Some(row.family.into()))),
        ("dtype", column(|row| Some(row.dtype.to_string()))),
        ("with operands on the GPU", column(|row| row.resident.clone())),
        ("with operands uploaded", column(|row| row.uploaded.clone())),
    ])?)
}

pub fn check(path: &Path) -> Result<()> {
    let CheckReport { tables, rows, verified_bytes, damage, .. } = gemmdb::check(path)?;
    if !damage.is_empty() {
        return Err(format!("{} is damaged:\n{}", path.display(), damage.join("\n")).into());
    }
    let counted = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let (tables, rows) = (counted(tables, "table"), counted(rows, "row"));
    Ok(writeln!(io::stdout(), "ok: {tables}, {rows}, {verified_bytes} bytes verified")?)
}
