//! `read_edgelist(path)`: the rows `src, dst [, weight]` of a text file with an edge on each line.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Builder, Int64Builder, RecordBatch, StringViewBuilder,
};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::Result;

use super::Reader;
use super::lines::{Lines, whole_number};

/// How many lines are looked at to learn the layout. A title and a header may be among them.
const SAMPLE_LINES: usize = 4;
/// A space stands for any run of spaces and tabs.
const SEPARATORS: [char; 4] = ['\t', ';', ',', ' '];
/// How a header calls the sources, which is how it is told from an edge between names.
const SOURCE_HEADINGS: [&str; 6] = ["src", "source", "from", "node1", "source_id", "from_id"];

#[derive(Clone, Copy)]
struct Layout {
    lines_before_data: usize,
    separator: char,
    ids_are_integers: bool,
    is_weighted: bool,
}

impl Layout {
    /// Ids are integers if only lines without numbers come before the first edge between two.
    fn of(sample: &[String]) -> Self {
        let layout = |lines_before_data: usize, separator, ids_are_integers| {
            let is_weighted =
                sample.get(lines_before_data).is_some_and(|line| fields(line, separator).len() > 2);
            Self { lines_before_data, separator, ids_are_integers, is_weighted }
        };
        let joins_integers = |line: &str, separator| match fields(line, separator)[..] {
            [src, dst, ..] => whole_number(src).and(whole_number(dst)).is_some(),
            _ => false,
        };
        for (position, line) in sample.iter().enumerate() {
            if let Some(separator) =
                SEPARATORS.into_iter().rev().find(|&separator| joins_integers(line, separator))
            {
                return layout(position, separator, true);
            }
            if line.starts_with(|first: char| first.is_ascii_digit()) {
                break;
            }
        }
        let last = sample.last().map_or("", String::as_str);
        let separator =
            SEPARATORS.into_iter().find(|&separator| last.contains(separator)).unwrap_or(' ');
        let is_header = |line: &String| source_column(line, separator).is_some();
        layout(
            sample.iter().take(2).position(is_header).map_or(0, |header| header + 1),
            separator,
            sample.is_empty(),
        )
    }
}

/// Where `line`, if it is a header, has the sources.
fn source_column(line: &str, separator: char) -> Option<usize> {
    fields(line, separator)
        .iter()
        .position(|field| SOURCE_HEADINGS.contains(&field.to_ascii_lowercase().as_str()))
}

fn fields(line: &str, separator: char) -> Vec<&str> {
    let mut fields: Vec<_> = match separator {
        ' ' => line.split_ascii_whitespace().collect(),
        _ => line.split(separator).map(str::trim).collect(),
    };
    for field in &mut fields {
        *field = field.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(field);
    }
    while fields.pop_if(|last| last.is_empty()).is_some() {}
    fields
}

struct EdgeList {
    lines: Lines,
    layout: Layout,
}

pub(super) fn open(path: &Path) -> Result<Box<dyn Reader>> {
    let (mut lines, mut sample) = (Lines::open(path)?, Vec::new());
    while sample.len() < SAMPLE_LINES
        && let Some(line) = lines.next_data()?
    {
        sample.push(line.text.to_owned());
    }
    let layout = Layout::of(&sample);
    let mut lines = Lines::open(path)?;
    for remaining in (0..layout.lines_before_data).rev() {
        if let Some(header) = lines.next_data()?
            && remaining == 0
            && source_column(header.text, layout.separator).is_some_and(|column| column > 0)
            && fields(header.text, layout.separator).len() <= 3
        {
            return Err(
                header.fault("the columns must be in the order source, destination, weight")
            );
        }
    }
    Ok(Box::new(EdgeList { lines, layout }))
}

impl Reader for EdgeList {
    fn schema(&self) -> SchemaRef {
        let id = |name| {
            Field::new(
                name,
                if self.layout.ids_are_integers { DataType::Int64 } else { DataType::Utf8View },
                false,
            )
        };
        let weight =
            self.layout.is_weighted.then(|| Field::new("weight", DataType::Float64, false));
        Arc::new(Schema::new([id("src"), id("dst")].into_iter().chain(weight).collect::<Vec<_>>()))
    }

    fn read(&mut self, rows: usize) -> Result<RecordBatch> {
        let Layout { separator, ids_are_integers, is_weighted, .. } = self.layout;
        let expected = if is_weighted {
            "a source, a destination and a weight"
        } else {
            "a source and a destination"
        };
        let mut integers = [(); 2].map(|()| Int64Builder::new());
        let mut names = [(); 2].map(|()| StringViewBuilder::new());
        let mut weights = Float64Builder::new();
        for _ in 0..rows {
            let Some(line) = self.lines.next_data()? else { break };
            let fields = fields(line.text, separator);
            if fields.len() != 2 + usize::from(is_weighted)
                || fields.iter().any(|field| field.is_empty() || field.starts_with('"'))
            {
                return Err(
                    line.fault(format_args!("expected {expected}, separated by {separator:?}"))
                );
            }
            for end in 0..2 {
                match ids_are_integers {
                    true => integers[end].append_value(line.integer(fields[end])?),
                    false => names[end].append_value(fields[end]),
                }
            }
            if is_weighted {
                weights.append_value(line.real(fields[2])?);
            }
        }
        let ids: [ArrayRef; 2] = match ids_are_integers {
            true => integers.map(|mut ids| Arc::new(ids.finish()) as _),
            false => names.map(|mut ids| Arc::new(ids.finish()) as _),
        };
        let weights = is_weighted.then(|| Arc::new(weights.finish()) as _);
        Ok(RecordBatch::try_new(self.schema(), ids.into_iter().chain(weights).collect())?)
    }
}
