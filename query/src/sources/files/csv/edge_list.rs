//! An edge list is a CSV file with habits of its own, whose columns are `src, dst [, weight]`.

use std::path::Path;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use super::dialect::{Dialect, Separator};
use super::layout::Layout;
use super::numbers::{is_number, whole_number};
use super::records::Row;
use super::table::Table;
use super::{CsvFile, hashtags};
use crate::sources::files::chunks::Chunk;
use crate::sources::files::{Options, Threads};

const MOST_TITLES: usize = 3;
/// How a header calls the ends, which is how it is told from an edge between names.
const SOURCES: [&str; 6] = ["src", "source", "from", "node1", "source_id", "from_id"];
const TARGETS: [&str; 7] = ["dst", "target", "to", "node2", "target_id", "to_id", "destination"];

impl CsvFile {
    pub async fn open_edges(path: &Path, options: &Options, threads: &Threads) -> Result<Self> {
        let (dialect, start) = Dialect::start_of(path, options)?;
        let dialect =
            sniffed(Dialect { is_edge_list: true, is_padded: true, ..dialect }, &start, options);
        let read = async |options: &Options, dialect, may_have_titles| {
            let (mut table, sample) = Table::start(path, options, dialect)?;
            table.layout = layout(&sample, options, may_have_titles);
            let skipped = &sample[..sample.partition_point(|it| it.line < table.layout.first_line)];
            let is_guess = skipped.last().is_some_and(|row| !is_header(row));
            Self::surveyed(table, &sample, threads).await.map(|file| (file.into_edges(), is_guess))
        };
        let (file, is_guess) = read(options, dialect, true).await?;
        if !file.has_names() {
            return Ok(file);
        }
        // Among names, the rows above the first integers are edges too.
        let file = if is_guess { read(options, dialect, false).await?.0 } else { file };
        let Some(first_line) = hashtags::first_line_of_edges(&file.table)? else { return Ok(file) };
        let options = Options { skipped_lines: first_line - 1, ..options.clone() };
        Ok(read(&options, Dialect { has_hashtags: true, ..dialect }, false).await?.0)
    }

    fn has_names(&self) -> bool {
        self.columns[0].1.data_type().is_string()
    }

    /// Puts the ends and the weight first, and any other columns after them.
    fn into_edges(mut self) -> Self {
        let (headings, evidence) = (&self.table.layout.headings, &self.survey.columns);
        // pandas writes its index first, without a heading.
        let has_index =
            self.table.layout.header_line.is_some() && headings.len() > 2 && headings[0].is_empty();
        let mut rest = Vec::from_iter(usize::from(has_index)..headings.len());
        let mut take = |wanted: Option<usize>, from: usize| {
            let named = rest.iter().position(|&at| Some(at) == wanted);
            let at = named.or(rest.iter().position(|&at| at >= from)).unwrap_or(0);
            rest.remove(at)
        };
        let ends = position_of(&SOURCES, headings).zip(position_of(&TARGETS, headings));
        let src = take(ends.map(|(src, _)| src), 0);
        let dst = take(ends.map(|(_, dst)| dst), src);
        // Mostly numbers are enough, so that a typo is an error.
        let has_numbers = |&at: &usize| {
            evidence[at].is_measured() || 2 * evidence[at].numerals >= evidence[at].values
        };
        let is_no_date = |&at: &usize| !self.columns[at].1.data_type().is_temporal();
        let next = rest
            .iter()
            .copied()
            .find(|&at| at > src.max(dst))
            .filter(has_numbers)
            .filter(is_no_date);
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

/// Where `row`, as a header, has the two ends.
pub(super) fn ends_in(row: &Row) -> Option<(usize, usize)> {
    let cells = Vec::from_iter(row.cells());
    position_of(&SOURCES, &cells).zip(position_of(&TARGETS, &cells))
}

pub(super) fn is_header(row: &Row) -> bool {
    let first = row.cell(0).trim_start_matches('#');
    ends_in(row).is_some() || position_of(&SOURCES, &[first]).is_some()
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
    let has_tabs = options.is_tsv && start.bytes.contains(&b'\t');
    if options.settings.separator.is_none() && !has_tabs {
        // Of equals, the last wins.
        let separators = [Separator::Blanks].into_iter().chain(b"|,;\t".map(Separator::Byte));
        let best = separators.max_by_key(score).filter(|it| score(it) > (0, 0, 0));
        dialect.separator = best.unwrap_or(Separator::Blanks);
    }
    dialect
}

fn layout(rows: &[Row], options: &Options, may_have_titles: bool) -> Layout {
    let start = &rows[..rows.len().min(MOST_TITLES + 1)];
    let is_title = |row: &&Row| !row.cell(0).starts_with(|first: char| first.is_ascii_digit());
    let titles = start.iter().take_while(is_title).count();
    let is_above_table = |header: usize| {
        rows[..header].iter().all(|row| row.len() != rows[header].len() || row.filled_len() < 2)
            || rows.get(header + 1).is_some_and(joins_integers)
    };
    let told = options.header_rows.or(options.settings.header.map(usize::from));
    let skipped = match (told, start.iter().position(is_header)) {
        (Some(header_rows), _) => header_rows.min(rows.len()),
        (None, Some(header)) if is_above_table(header) => header + 1,
        _ if may_have_titles && start.get(titles).is_some_and(joins_integers) => titles,
        // Only a title has no second field.
        _ => start.iter().take_while(|row| row.filled_len() < 2 && rows.len() > 1).count(),
    };
    let first = rows.get(skipped);
    let header = if told.is_some() { rows[..skipped].first() } else { rows[..skipped].last() };
    let header = header.filter(|it| first.is_none_or(|row| it.len() >= row.filled_len()));
    let width = first.or(header).map_or(0, Row::filled_len).max(2);
    let named = header.filter(|it| is_header(it)).map_or(0, Row::filled_len);
    let heading = |at| header.map_or("", |row| row.cell(at)).to_owned();
    Layout {
        first_line: first.map_or(u64::MAX, |row| row.line),
        header_line: header.map(|row| row.line),
        width: width.max(named),
        headings: (0..width.max(named)).map(heading).collect(),
    }
}

/// The weight among the `attributes` that NetworkX has written. As there, it is 1 by default.
pub(super) fn weight_in(attributes: &[u8]) -> &[u8] {
    let keys: [&[u8]; 2] = [b"'weight':", b"\"weight\":"];
    let mut depth = 0;
    let found = attributes.iter().enumerate().find_map(|(at, byte)| {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        keys.iter()
            .find(|key| depth == 1 && attributes[at..].starts_with(key))
            .map(|key| at + key.len())
    });
    let Some(start) = found else { return b"1" };
    let value = attributes[start..].split(|byte| b",})".contains(byte)).next().unwrap_or_default();
    value.rsplit(|&byte| byte == b'(').next().unwrap_or_default().trim_ascii()
}
