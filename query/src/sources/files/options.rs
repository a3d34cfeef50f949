//! How to read files, as said by a table function, by COPY FROM or by an external table.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ExtensionOptions;
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::execution::SessionState;
use encoding_rs::Encoding;

use super::FileSettings;
use crate::sql::type_called;

const OF_ALL: &str = "filename, hive_partitioning and union_by_name";
const OF_JSON: &str = "columns, compression, ignore_errors, types";
const OF_CSV: &str = "all_varchar, columns, comment, compression, date_order, dateformat, \
    decimal_separator, delim, encoding, escape, footer, header, header_rows, ignore_errors, names, \
    null_padding, nullstr, quote, skip, timestampformat, types";

/// What is left open, the files' contents decide.
#[derive(Debug, Clone, Default)]
pub(crate) struct Options {
    pub(super) settings: FileSettings,
    /// Tabs then separate the fields, unless there are none.
    pub(super) is_tsv: bool,
    pub(super) compression: Option<FileCompressionType>,
    pub(super) encoding: Option<&'static Encoding>,
    /// `Some(None)` is for text in which nothing is quoted.
    pub(super) quote: Option<Option<u8>>,
    pub(super) escape: Option<u8>,
    pub(super) comment: Option<u8>,
    pub(super) line_end: Option<u8>,
    pub(super) skipped_lines: u64,
    pub(super) header_rows: Option<usize>,
    pub(super) footer_rows: Option<usize>,
    pub(super) null_words: Vec<String>,
    /// In the notation of `strptime`.
    pub(super) date_formats: Vec<String>,
    pub(super) pads_rows: bool,
    pub(super) skips_bad_rows: bool,
    /// For the first columns of a CSV file, or all that are read of a JSON file.
    pub(super) names: Vec<String>,
    /// Whether `names` are all the columns that there are.
    pub(super) names_all: bool,
    /// Each goes by name or, without one, by position.
    pub(super) types: Vec<(Option<String>, DataType)>,
    pub(super) is_all_text: bool,
    pub(super) unites_by_name: bool,
    pub(super) adds_filename: bool,
    pub(super) ignores_partitions: bool,
}

impl Options {
    /// The session's `files.…` settings.
    pub fn of(state: &SessionState) -> Self {
        Self { settings: FileSettings::of(state), ..Self::default() }
    }

    pub fn says_header(&self) -> bool {
        self.settings.header.is_some()
    }

    pub fn without_header(mut self) -> Self {
        self.settings.header = Some(false);
        self
    }

    /// Takes an option by DuckDB's name for it.
    pub fn set(
        &mut self,
        state: &SessionState,
        format: super::Format,
        name: &str,
        value: &ScalarValue,
    ) -> Result<()> {
        let given = Given { name, value };
        let (is_csv, is_json) = (format.is_delimited(), format == super::Format::Json);
        match name {
            "filename" => self.adds_filename = given.flag()?,
            "hive_partitioning" => self.ignores_partitions = !given.flag()?,
            "union_by_name" => self.unites_by_name = given.flag()?,
            _ if !is_csv && !is_json => {
                return plan_err!("there is no option {name} here; there are {OF_ALL}");
            }
            "compression" => {
                self.compression = match &*given.text()?.to_lowercase() {
                    "auto" | "auto_detect" => None,
                    "none" => Some(FileCompressionType::UNCOMPRESSED),
                    other => Some(other.parse()?),
                }
            }
            "columns" => {
                let types = given.types(state)?;
                self.names = types.iter().filter_map(|(name, _)| name.clone()).collect();
                self.types.splice(..0, types);
                self.names_all = !self.names.is_empty();
            }
            "types" | "dtypes" | "column_types" => self.types.extend(given.types(state)?),
            "ignore_errors" => self.skips_bad_rows = given.flag()?,
            // Every row is examined, and both layouts of JSON are told from the file.
            "auto_detect" | "sample_size" | "maximum_object_size" | "max_line_size" => {}
            "format" | "array" if is_json => {}
            _ if is_json => {
                return plan_err!("there is no option {name} here; there are {OF_JSON}, {OF_ALL}");
            }
            _ => return self.set_for_csv(given),
        }
        Ok(())
    }

    fn set_for_csv(&mut self, given: Given<'_>) -> Result<()> {
        match given.name {
            "delim" | "sep" | "delimiter" => self.settings.separator = given.byte()?,
            "header" => self.settings.header = Some(given.flag()?),
            "decimal_separator" => self.settings.set("decimal_mark", given.text()?)?,
            "date_order" => self.settings.set("date_order", given.text()?)?,
            "quote" => self.quote = Some(given.byte()?),
            "escape" => self.escape = given.byte()?,
            "comment" => self.comment = given.byte()?,
            "new_line" => self.line_end = given.byte()?,
            "skip" => self.skipped_lines = given.count()? as u64,
            "header_rows" => self.header_rows = Some(given.count()?),
            "footer" => self.footer_rows = Some(given.count()?),
            "nullstr" | "null" => self.null_words = given.texts()?,
            "dateformat" | "timestampformat" => self.date_formats.push(given.text()?.into()),
            "null_padding" => self.pads_rows = given.flag()?,
            "names" | "column_names" => self.names = given.texts()?,
            "encoding" => {
                let label = given.text()?.to_lowercase().replace("latin-", "latin");
                self.encoding = Encoding::for_label(label.as_bytes())
                    .map_or_else(|| given.wants("an encoding"), |it| Ok(Some(it)))?;
            }
            "all_varchar" => self.is_all_text = given.flag()?,
            other => {
                return plan_err!("there is no option {other} here; there are {OF_CSV}, {OF_ALL}");
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Given<'a> {
    name: &'a str,
    value: &'a ScalarValue,
}

impl<'a> Given<'a> {
    fn wants<T>(self, what: &str) -> Result<T> {
        plan_err!("{} must be {what}, not {}", self.name, self.value)
    }

    fn text(self) -> Result<&'a str> {
        self.value.try_as_str().flatten().map_or_else(|| self.wants("text"), Ok)
    }

    fn flag(self) -> Result<bool> {
        match self.value.cast_to(&DataType::Boolean) {
            Ok(ScalarValue::Boolean(Some(flag))) => Ok(flag),
            _ => self.wants("true or false"),
        }
    }

    fn count(self) -> Result<usize> {
        let count = self.value.to_string().parse::<u32>();
        count.map_or_else(|_| self.wants("a count"), |count| Ok(count as usize))
    }

    fn byte(self) -> Result<Option<u8>> {
        match self.text()?.as_bytes() {
            b"" => Ok(None),
            b"\\t" | b"tab" => Ok(Some(b'\t')),
            b"\\n" | b"\\r\\n" | b"\r\n" => Ok(Some(b'\n')),
            b"\\r" => Ok(Some(b'\r')),
            &[byte] => Ok(Some(byte)),
            _ => self.wants("one ASCII character"),
        }
    }

    /// The fields of a struct, the items of a list, or the value alone.
    fn parts(self) -> Result<Vec<(Option<String>, String)>> {
        let text = |value: ScalarValue| Given { value: &value, ..self }.text().map(String::from);
        match self.value {
            ScalarValue::Struct(record) => std::iter::zip(record.fields(), record.columns())
                .map(|(field, value)| {
                    Ok((Some(field.name().clone()), text(ScalarValue::try_from_array(value, 0)?)?))
                })
                .collect(),
            ScalarValue::List(list) => (0..list.value(0).len())
                .map(|at| Ok((None, text(ScalarValue::try_from_array(&list.value(0), at)?)?)))
                .collect(),
            _ => Ok(vec![(None, self.text()?.into())]),
        }
    }

    fn texts(self) -> Result<Vec<String>> {
        Ok(self.parts()?.into_iter().map(|(_, text)| text).collect())
    }

    fn types(self, state: &SessionState) -> Result<Vec<(Option<String>, DataType)>> {
        self.parts()?
            .into_iter()
            .map(|(name, text)| Ok((name, type_called(state, &text)?)))
            .collect()
    }
}
