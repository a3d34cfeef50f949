use std::path::Path;

use crate::{Catalog, Chunk, Result};

/// What a check of a whole database found.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct CheckReport {
    /// The number of tables.
    pub tables: usize,
    /// The number of rows in all of them.
    pub rows: usize,
    /// The number of bytes of values whose checksums hold.
    pub verified_bytes: usize,
    /// A line for each damaged stretch of a column, which names the file. None means all is well.
    pub damage: Vec<String>,
}

/// Verifies every checksum of the database at `path`. Damage that keeps it shut is an error.
pub fn check(path: &Path) -> Result<CheckReport> {
    let snapshot = Catalog::open_read_only(path)?.snapshot();
    let mut report = CheckReport::default();
    for (name, table) in snapshot.tables() {
        let mut rows = 0;
        for segment in table.segments() {
            for (chunk, field) in segment.chunks().iter().zip(table.schema().fields()) {
                match verify(chunk) {
                    Ok(()) => report.verified_bytes += chunk.bytes(),
                    Err(cause) => report.damage.push(format!(
                        "table {name}, column {:?}, rows {} to {}: {cause}",
                        field.name(),
                        rows + 1,
                        rows + segment.rows()
                    )),
                }
            }
            rows += segment.rows();
        }
        for index in &table.indexes {
            for chunk in index.stored().flat_map(|part| part.chunks()) {
                match verify(chunk) {
                    Ok(()) => report.verified_bytes += chunk.bytes(),
                    Err(cause) => report
                        .damage
                        .push(format!("table {name}, index {:?}: {cause}", index.definition.name)),
                }
            }
        }
        report.tables += 1;
        report.rows += table.rows();
    }
    Ok(report)
}

fn verify(chunk: &Chunk) -> Result<()> {
    let blocks = chunk.place().and_then(|place| Some(place.file.read(place.blocks?)));
    chunk.values().and(chunk.bounds()).and(blocks.transpose()).map(drop)
}
