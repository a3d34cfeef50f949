//! CSV as people save it. The start of a file shows its layout, and all of it its columns' types.

mod dates;
mod dialect;
mod doubts;
mod edge_list;
mod evidence;
mod hashtags;
mod layout;
mod numbers;
mod records;
mod spelling;
mod survey;
mod table;
mod vectors;

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringBuilder};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::Result;

use self::dialect::{Dialect, Separator};
use self::layout::Layout;
use self::records::Row;
use self::spelling::Conventions;
pub(super) use self::spelling::Spelling;
pub(crate) use self::spelling::is_null_word;
use self::survey::Survey;
use self::table::Table;
use super::chunks::{Chunk, Chunks};
use super::listing::Listed;
use super::text_table::{Conversion, TextFile, Wanted, raw_batch};
use super::{Options, Threads, fault_at};

#[derive(Debug)]
pub(super) struct CsvFile {
    table: Arc<Table>,
    survey: Survey,
    conventions: Conventions,
    /// What it gives, each with its position in a row.
    columns: Vec<(usize, Field)>,
}

impl CsvFile {
    /// `None` for a file without a row.
    pub async fn open(path: &Path, options: &Options, threads: &Threads) -> Result<Option<Self>> {
        let (plain, start) = Dialect::start_of(path, options)?;
        let is_told =
            options.settings.separator.is_some() || options.names_all && options.names.len() == 1;
        let sniffed = if is_told { plain } else { plain.sniffed(&start) };
        for dialect in [sniffed.with_padding_of(&start), plain] {
            let (mut table, sample) = Table::start(path, options, dialect)?;
            let Some(first) = sample.first() else { break };
            table.layout =
                Layout::of(&sample, options).map_err(|(line, it)| fault_at(path, line, it))?;
            // Otherwise what looked like a separator is part of the only column's text.
            if first.len() > 1 || table.layout.width > 1 || dialect.separator == plain.separator {
                return Self::surveyed(table, &sample, threads).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn surveyed(table: Table, sample: &[Row], threads: &Threads) -> Result<Self> {
        let data = &sample[sample.partition_point(|row| row.line < table.layout.first_line)..];
        let table = Arc::new(table);
        let survey = Survey::of(&table, data, threads).await?;
        let has_commas = table.dialect.separator == Separator::Byte(b',');
        let conventions =
            Conventions::of(&Vec::from_iter(&survey.columns), has_commas, &table.options);
        let mut file = Self { table, survey, conventions, columns: Vec::new() };
        file.choose_types();
        Ok(file)
    }

    fn choose_types(&mut self) {
        let (Layout { headings, width, .. }, evidence) = (&self.table.layout, &self.survey.columns);
        let filled = evidence.iter().rposition(|cells| cells.values > 0).map_or(0, |last| last + 1);
        let field = |at: usize| {
            (at, Field::new(&headings[at], self.conventions.type_of(&evidence[at]), true))
        };
        self.columns = (0..filled.max(*width)).map(field).collect();
    }

    /// What one file leaves open about its numbers and dates, the others may settle.
    pub fn share_conventions(files: &mut [(Listed, Self)]) {
        let [(_, first), _, ..] = &*files else { return };
        let all = Vec::from_iter(files.iter().flat_map(|(_, file)| &file.survey.columns));
        let shared = Conventions::of(&all, false, &first.table.options);
        for (_, file) in files.iter_mut().filter(|(_, file)| !file.table.dialect.is_edge_list) {
            file.conventions.follow(&shared);
            file.choose_types();
        }
    }
}

impl TextFile for CsvFile {
    fn columns(&self) -> Vec<Field> {
        self.columns.iter().map(|(_, field)| field.clone()).collect()
    }

    fn has_order(&self) -> bool {
        true
    }

    fn chunks(&self, all: &[Wanted]) -> Result<Chunks> {
        let is_text = |&position: &usize| {
            all.iter().any(|(at, it)| self.columns[*at].0 == position && it.is_string())
        };
        // Whoever declares those columns as text has said that words belong there.
        let mut doubts = self.survey.doubts.iter();
        match doubts.find(|it| it.misfits.is_empty() || !it.misfits.iter().all(is_text)) {
            Some(doubt) => Err(fault_at(&self.table.path, doubt.line, &doubt.message)),
            None => self.table.chunks(),
        }
    }

    fn raw_batches(
        &self,
        chunk: &Chunk,
        wanted: &[Wanted],
        most_rows: usize,
    ) -> Result<Vec<RecordBatch>> {
        let (table, mut rows, mut row) = (&self.table, self.table.rows(chunk), Row::default());
        let data = table.layout.first_line..self.survey.end_line;
        let builder = |(at, _): &Wanted| (self.columns[*at].0, StringBuilder::with_capacity(0, 0));
        let (mut builders, mut batches) = (Vec::from_iter(wanted.iter().map(builder)), Vec::new());
        loop {
            let mut lines = Vec::new();
            while lines.len() < most_rows && rows.advance(&mut row)? {
                if data.contains(&row.line) && table.admits(&row)? {
                    for (position, cells) in &mut builders {
                        cells.append_option(table.cell(&row, *position));
                    }
                    lines.push(row.line);
                }
            }
            if lines.is_empty() {
                return Ok(batches);
            }
            let cells = builders.iter_mut().map(|(_, cells)| Arc::new(cells.finish()) as _);
            batches.push(raw_batch(cells.collect(), lines)?);
        }
    }

    fn conversion(&self, (column, target): &Wanted) -> Result<Conversion> {
        let spelling =
            self.conventions.spelling_of(&self.survey.columns[self.columns[*column].0], target);
        let spelling = spelling.map_err(|(line, doubt)| fault_at(&self.table.path, line, doubt))?;
        let target: DataType = target.clone();
        Ok(Box::new(move |cells| spelling.convert(cells, &target)))
    }
}
