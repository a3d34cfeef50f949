//! An edge list is a CSV file with habits of its own, whose columns are `src, dst [, weight]`.

use std::path::Path;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use super::CsvFile;
use super::dialect::{Dialect, Separator};
use super::layout::Layout;
use super::numbers::{is_number, whole_number};
use super::records::Row;
use super::table::Table;
use crate::sources::files::chunks::Chunk;
use crate::sources::files::{Options, Threads, fault_at};

const MOST_TITLES: usize = 3;
/// How a header calls the ends, which is how it is told from an edge between names.
const SOURCES: [&str; 6] = ["src", "source", "from", "node1", "source_id", "from_id"];
const TARGETS: [&str; 7] = ["dst", "target", "to", "node2", "target_id", "to_id", "destination"];

impl CsvFile {
    pub async fn open_edges(path: &Path, options: &Options, threads: &Threads) -> Result<Self> {
        let (dialect, start) = Dialect::start_of(path, options)?;
        let dialect = sniffed(Dialect { is_edge_list: true, ..dialect }, &start, options);
        let read = async |may_have_titles| {
            let (mut table, sample) = Table::start(path, options, dialect)?;
            table.layout = layout(&sample, options, may_have_titles);
            let skips_rows = sample.first().is_some_and(|it| it.line < table.layout.first_line);
            let is_guess = skips_rows && position_of(&SOURCES, &table.layout.headings).is_none();
            Self::surveyed(table, &sample, threads).await.map(|file| (file.into_edges(), is_guess))
        };
        let file = match read(true).await? {
            // Among names, the rows above the first integers are edges too.
            (file, true) if file.has_names() => read(false).await?.0,
            (file, _) => file,
        };
        match likely_hashtag(&file, &start) {
            Some(line) => Err(fault_at(
                path,
                line,
                "this may be a comment or an edge; put a space after the #, or the name in quotes",
            )),
            None => Ok(file),
        }
    }

    fn has_names(&self) -> bool {
        self.columns[0].1.data_type().is_string()
    }

    /// Puts the ends and the weight first, and any other columns after them.
    fn into_edges(mut self) -> Self {
        let (headings, evidence) = (&self.table.layout.headings, &self.survey.columns);
        // pandas writes its index first, without a heading.
        let has_index =
            self.table.layout.has_header && headings.len() > 2 && headings[0].is_empty();
        let mut rest = Vec::from_iter(usize::from(has_index)..headings.len());
        let mut take = |wanted: Option<usize>, from: usize| {
            let named = rest.iter().position(|&at| Some(at) == wanted);
            let at = named.or(rest.iter().position(|&at| at >= from)).unwrap_or(0);
            rest.remove(at)
        };
        let src = take(position_of(&SOURCES, headings), 0);
        let dst = take(position_of(&TARGETS, headings), src);
        // A column that starts with a number is taken for the weight, so that a typo is an error.
        let starts_with_number = |&at: &usize| {
            let first = Some(self.table.layout.first_line);
            evidence[at].numbers.misfits.iter().any(|&misfit| misfit != first)
        };
        let next = rest.iter().copied().find(|&at| at > src.max(dst)).filter(starts_with_number);
        let weight = position_of(&["weight"], headings).filter(|at| rest.contains(at)).or(next);
        rest.retain(|&at| Some(at) != weight);

        let are_integers = [src, dst].iter().all(|&at| self.conventions.is_whole(&evidence[at]));
        let id = if are_integers { DataType::Int64 } else { DataType::Utf8View };
        let ends = [(src, "src"), (dst, "dst")]
            .map(|(at, name)| (at, Field::new(name, id.clone(), false)));
        let weight = weight.map(|at| (at, Field::new("weight", DataType::Float64, false)));
        let others = rest.into_iter().map(|at| self.columns[at].clone());
        self.columns = ends.into_iter().chain(weight).chain(others).collect();
        self
    }
}

fn position_of(names: &[&str], headings: &[impl AsRef<str>]) -> Option<usize> {
    headings.iter().position(|it| names.contains(&&*it.as_ref().to_ascii_lowercase()))
}

fn joins_integers(row: &Row) -> bool {
    whole_number(row.cell(0)).and(whole_number(row.cell(1))).is_some()
}

/// The separator that makes edges of the most rows. Integer ids count first, and weights last.
fn sniffed(mut dialect: Dialect, start: &Chunk, options: &Options) -> Dialect {
    let score = |&separator: &Separator| {
        let rows = Dialect { separator, ..dialect }.first_rows(start);
        let width = rows.last().map_or(0, Row::filled_len);
        let is_edge = |row: &&Row| {
            width > 1 && row.filled_len() == width && !row.cells().any(|it| it.contains(" {"))
        };
        let edges = || rows.iter().filter(is_edge);
        let weighted = edges().filter(|row| is_number(row.cell(2))).count();
        (rows.iter().filter(|row| joins_integers(row)).count(), edges().count(), weighted)
    };
    if options.settings.separator.is_none() {
        // Of equals, the last wins.
        let separators = [Separator::Blanks].into_iter().chain(b"|,;\t".map(Separator::Byte));
        dialect.separator = separators.max_by_key(score).unwrap_or(Separator::Blanks);
    }
    let is_hashtag = |cell: &str| cell.len() > 1 && cell.starts_with('#');
    dialect.has_hashtags =
        dialect.first_rows(start).iter().any(|row| row.cells().take(2).any(is_hashtag));
    dialect
}

fn layout(rows: &[Row], options: &Options, may_have_titles: bool) -> Layout {
    let start = &rows[..rows.len().min(MOST_TITLES + 1)];
    let is_header = |row: &Row| position_of(&SOURCES, &Vec::from_iter(row.cells())).is_some();
    let is_title = |row: &&Row| !row.cell(0).starts_with(|first: char| first.is_ascii_digit());
    let titles = start.iter().take_while(is_title).count();
    let skipped = match (options.settings.header, start.iter().position(is_header)) {
        (Some(has_header), _) => usize::from(has_header).min(rows.len()),
        (None, Some(header)) if header <= 1 || rows.get(header + 1).is_some_and(joins_integers) => {
            header + 1
        }
        _ if may_have_titles && start.get(titles).is_some_and(joins_integers) => titles,
        // Only a title has no second field.
        _ => start.iter().take_while(|row| row.filled_len() < 2 && rows.len() > 1).count(),
    };
    let first = rows.get(skipped);
    let header =
        rows[..skipped].last().filter(|it| first.is_none_or(|row| it.len() >= row.filled_len()));
    let width = first.or(header).map_or(0, Row::filled_len).max(2);
    let named = header.filter(|it| is_header(it)).map_or(0, Row::filled_len);
    let heading = |at| header.map_or("", |row| row.cell(at)).to_owned();
    Layout {
        first_line: first.map_or(u64::MAX, |row| row.line),
        has_header: header.is_some(),
        headings: (0..width.max(named)).map(heading).collect(),
    }
}

/// The line of a comment such as `#db sql` that would fit in among edges between names.
fn likely_hashtag(file: &CsvFile, start: &Chunk) -> Option<u64> {
    let Table { dialect, layout, options, .. } = &*file.table;
    let rows = Dialect { has_hashtags: true, ..*dialect }.first_rows(start);
    let is_heading = |row: &Row| SOURCES.contains(&&*row.cell(0)[1..].to_ascii_lowercase());
    let fits = |row: &&Row| {
        row.cell(0).starts_with('#')
            && row.filled_len() == layout.headings.len()
            && !is_heading(row)
    };
    let found = rows.iter().find(fits).filter(|_| file.has_names() && !dialect.has_hashtags);
    found.map(|row| row.line + options.skipped_lines)
}

/// The weight among the `attributes` that NetworkX has written. As there, it is 1 by default.
pub(super) fn weight_in(attributes: &[u8]) -> &[u8] {
    let keys: [&[u8]; 2] = [b"'weight':", b"\"weight\":"];
    let found =
        keys.iter().find_map(|key| Some(memchr::memmem::find(attributes, key)? + key.len()));
    let Some(start) = found else { return b"1" };
    let value = attributes[start..].split(|byte| b",})".contains(byte)).next().unwrap_or_default();
    value.rsplit(|&byte| byte == b'(').next().unwrap_or_default().trim_ascii()
}
