//! Results as text for people.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::arrow::util::pretty::pretty_format_batches;

use crate::fitting::fit;
use crate::printable::printable;

/// A list of more values than this is cut to its first few.
const LONGEST_WHOLE: usize = 8;
const SHOWN_OF_LONG: usize = 3;
const LONGEST_TEXT: usize = 120;
pub(crate) const OPTIONS: FormatOptions<'_> = FormatOptions::new().with_null("NULL");

pub(crate) fn text_batch(
    headings: impl IntoIterator<Item = String>,
    columns: impl IntoIterator<Item = StringArray>,
) -> Result<RecordBatch> {
    let fields = headings.into_iter().map(|heading| Field::new(heading, DataType::Utf8, true));
    let columns = columns.into_iter().map(|column| Arc::new(column) as ArrayRef);
    RecordBatch::try_new(Arc::new(Schema::new(Vec::from_iter(fields))), columns.collect())
}

/// `rows` in aligned columns.
pub(crate) fn table<H: ToString>(headings: &[H], rows: &[Vec<String>]) -> Result<String> {
    let column = |at: usize| StringArray::from_iter_values(rows.iter().map(|row| &row[at]));
    let batch = text_batch(headings.iter().map(H::to_string), (0..headings.len()).map(column))?;
    Ok(pretty_format_batches(&[batch])?.to_string())
}

/// The first and the last rows of a result, with long vectors and texts abbreviated.
#[derive(Debug)]
pub struct Preview {
    schema: SchemaRef,
    most_rows: usize,
    count: usize,
    first: Vec<RecordBatch>,
    /// Enough of the latest batches to fill the second half.
    last: VecDeque<RecordBatch>,
    rows_in_last: usize,
}

impl Preview {
    /// A preview of at most `most_rows`.
    pub fn new(schema: SchemaRef, most_rows: usize) -> Self {
        Self {
            schema,
            most_rows,
            count: 0,
            first: Vec::new(),
            last: VecDeque::new(),
            rows_in_last: 0,
        }
    }

    /// Takes the next rows of the result.
    pub fn push(&mut self, batch: &RecordBatch) {
        let rows = batch.num_rows();
        let early = self.most_rows.div_ceil(2).saturating_sub(self.count).min(rows);
        self.first.extend((early > 0).then(|| batch.slice(0, early)));
        self.last.extend((early < rows).then(|| batch.slice(early, rows - early)));
        (self.count, self.rows_in_last) = (self.count + rows, self.rows_in_last + rows - early);
        while let excess @ 1.. = self.rows_in_last.saturating_sub(self.most_rows / 2)
            && let Some(oldest) = self.last.pop_front()
        {
            let dropped = excess.min(oldest.num_rows());
            if dropped < oldest.num_rows() {
                self.last.push_front(oldest.slice(dropped, oldest.num_rows() - dropped));
            }
            self.rows_in_last -= dropped;
        }
    }

    /// The names of the columns.
    pub fn headings(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| printable(field.name())).collect()
    }

    /// The rows, with one of ellipses for those that are left out.
    pub fn cells(&self) -> Result<Vec<Vec<String>>> {
        let rows_of = |batch: &RecordBatch| -> Vec<Result<Vec<String>>> {
            let columns = || batch.columns().iter().zip(self.schema.fields());
            let row = |row| columns().map(|(values, field)| cell(values, field, row)).collect();
            (0..batch.num_rows()).map(row).collect()
        };
        let gap = self.left_out().map(|_| Ok(vec!["…".into(); self.schema.fields().len()]));
        let first = self.first.iter().flat_map(rows_of);
        first.chain(gap).chain(self.last.iter().flat_map(rows_of)).collect()
    }

    /// If some rows are left out, how many there are in all.
    pub fn left_out(&self) -> Option<String> {
        (self.count > self.most_rows).then(|| format!("{} of {} rows", self.most_rows, self.count))
    }

    /// The rows in aligned columns.
    pub fn table(&self) -> Result<String> {
        table(&self.headings(), &self.cells()?)
    }

    /// The same within `width` characters, and a remark if that has taken some columns out.
    pub(crate) fn fitted(&self, width: usize) -> Result<(String, Option<String>)> {
        // What EXPLAIN gives is of use only as a whole.
        if self.schema.column_with_name("plan").is_some() {
            return Ok((self.table()?, None));
        }
        let mut rows = [vec![self.headings()], self.cells()?].concat();
        let (all, shown) = (self.schema.fields().len(), fit(&mut rows, width));
        let remark = (shown < all).then(|| format!("{shown} of {all} columns"));
        Ok((table(&rows[0], &rows[1..])?, remark))
    }
}

fn cell(values: &ArrayRef, field: &Field, row: usize) -> Result<String> {
    let mut text = with_shape(values, row)?;
    // What EXPLAIN gives is of use only as a whole.
    if let Some((cut, _)) = text.char_indices().nth(LONGEST_TEXT)
        && field.name() != "plan"
        && !field.data_type().is_nested()
    {
        text.replace_range(cut.., "…");
    }
    Ok(printable(&text))
}

/// The value, followed by its shape if it is a list that had to be cut.
fn with_shape(values: &ArrayRef, row: usize) -> Result<String> {
    let (mut sizes, mut next) = (Vec::new(), items(values, row));
    while let Some(list) = next {
        sizes.push(list.len());
        next = if list.is_empty() { None } else { items(&list, 0) };
    }
    if sizes.iter().product::<usize>() <= LONGEST_WHOLE {
        return brief(values, row, LONGEST_WHOLE);
    }
    let shape: Vec<_> = sizes.iter().map(usize::to_string).collect();
    let text = brief(values, row, SHOWN_OF_LONG)?;
    Ok(if text.contains('…') { format!("{text} ({})", shape.join("×")) } else { text })
}

fn brief(values: &ArrayRef, row: usize, most_items: usize) -> Result<String> {
    if let Some(list) = items(values, row) {
        let is_of_long_rows =
            !list.is_empty() && items(&list, 0).is_some_and(|it| it.len() > most_items);
        let shown = if is_of_long_rows { 1 } else { list.len().min(most_items) };
        let texts = (0..shown).map(|at| brief(&list, at, most_items));
        let texts = texts.chain((shown < list.len()).then(|| Ok("…".into())));
        return Ok(format!("[{}]", texts.collect::<Result<Vec<_>>>()?.join(", ")));
    }
    if let Some(structs) = values.as_struct_opt().filter(|_| values.is_valid(row)) {
        let field = |(name, values)| Ok(format!("{name}: {}", with_shape(values, row)?));
        let fields = structs.column_names().into_iter().zip(structs.columns()).map(field);
        return Ok(format!("{{{}}}", fields.collect::<Result<Vec<_>>>()?.join(", ")));
    }
    match values.data_type() {
        DataType::Null => Ok("NULL".into()),
        _ => ArrayFormatter::try_new(values, &OPTIONS)?.value(row).try_to_string(),
    }
}

fn items(values: &ArrayRef, row: usize) -> Option<ArrayRef> {
    match values.data_type() {
        _ if values.is_null(row) => None,
        DataType::FixedSizeList(..) => Some(values.as_fixed_size_list().value(row)),
        DataType::List(_) => Some(values.as_list::<i32>().value(row)),
        DataType::LargeList(_) => Some(values.as_list::<i64>().value(row)),
        _ => None,
    }
}
