//! Among edges between names, a line such as `#db sql` may be a comment or an edge.

use datafusion::common::Result;

use super::dialect::Dialect;
use super::edge_list::is_header;
use super::records::{Row, Rows};
use super::table::Table;
use crate::sources::files::fault_at;

/// Where the edges start, if such lines are among them. They are if another name starts with `#`.
pub(super) fn first_line_of_edges(table: &Table) -> Result<Option<u64>> {
    let (dialect, width) = (Dialect { has_hashtags: true, ..table.dialect }, table.layout.width);
    let (mut first_fitting, mut has_hashtag, mut row) = (None, false, Row::default());
    for chunk in table.chunks()? {
        let chunk = chunk?;
        let mut rows = Rows::new(&table.path, dialect, &chunk);
        let has_mark = chunk.bytes.contains(&b'#');
        // A comment need not be a row that can be read.
        while has_mark && rows.advance(&mut row).unwrap_or(false) {
            let is_fitting = row.filled_len() == width && !is_header(&row);
            if is_fitting && row.cell(0).starts_with('#') && !row.is_quoted(0) {
                first_fitting = first_fitting.or(Some(row.line));
            }
            has_hashtag |= is_fitting && row.cell(1).starts_with('#');
        }
    }
    let doubt = "this may be a comment or an edge; put a space after the #, or the name in quotes";
    match first_fitting {
        Some(line) if !has_hashtag => Err(fault_at(&table.path, line, doubt)),
        found => {
            Ok(found
                .map(|line| line.min(table.layout.header_line.unwrap_or(table.layout.first_line))))
        }
    }
}
