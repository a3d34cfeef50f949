//! `.tables`, `.help` and the other commands that are not SQL.

use std::io::{self, Write};
use std::path::Path;

use clap::ValueEnum;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;

use super::Result;
use super::arguments::Format;
use super::console::Console;
use crate::Value;
use crate::printable::printable;

pub const COMMANDS: [(&str, &str, &str); 8] = [
    (".tables", "", "List the tables and views"),
    (".schema", "[TABLE]", "Show the columns of one table, or of all"),
    (".timer", "on|off", "Print how long each statement takes"),
    (
        ".format",
        "table|vertical|csv|jsonl",
        "Choose how results are printed; only a table leaves anything out",
    ),
    (".rows", "NUMBER|all", "Choose how many rows a table shows"),
    (".read", "FILE", "Run the statements and commands in a file"),
    (".help", "[FUNCTION]", "Show this, or what one of gemmdb's functions does"),
    (".quit", "", "Leave, as Ctrl-D does"),
];

impl Console {
    pub fn run_dot_command(&mut self, line: &str) -> Result<()> {
        let line = line.trim_end_matches(';');
        let (name, given) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let (name, given) = (name.to_lowercase(), given.trim());
        let misuse = || match COMMANDS.iter().find(|it| it.0 == name.replace(".mode", ".format")) {
            Some((_, "", _)) => format!("{name} takes no argument"),
            Some((_, takes, _)) => format!("write {name} {takes}"),
            None => format!("there is no command {name}; .help lists them"),
        };
        match (&*name, &*given.to_lowercase()) {
            (".tables", "") => say(&self.tables()?.join("\n"))?,
            (".schema", "") => {
                for table in self.tables()? {
                    // A view may have lost its table.
                    self.describe(&table).or_else(|cause| say(&format!("{table}: {cause}")))?;
                }
            }
            (".schema", _) => self.describe(&TableReference::from(given).to_quoted_string())?,
            (".timer", "") => self.has_timer = !self.has_timer,
            (".timer", setting @ ("on" | "off")) => self.has_timer = setting == "on",
            (".format" | ".mode", format) => {
                self.style.format = Format::from_str(format, true).map_err(|_| misuse())?
            }
            (".rows", "all") => self.style.most_rows = usize::MAX,
            (".rows", number) => self.style.most_rows = number.parse().map_err(|_| misuse())?,
            (".read", path) if !path.is_empty() => {
                self.read(Path::new(given.trim_matches(['\'', '"'])))?
            }
            (".help", "") => self.help()?,
            (".help", function) => self.explain(function)?,
            (".quit" | ".exit" | ".q", "") => self.has_quit = true,
            _ => return Err(misuse().into()),
        }
        Ok(())
    }

    /// Their names, as SQL writes them.
    fn tables(&self) -> Result<Vec<String>> {
        let name = |row: Vec<String>| match (&*row[0], &*row[1], &*row[2]) {
            ("datafusion", "public", table) => TableReference::bare(table),
            ("datafusion", schema, table) => TableReference::partial(schema, table),
            (catalog, schema, table) => TableReference::full(catalog, schema, table),
        };
        Ok(self
            .texts("SHOW TABLES", &[])?
            .into_iter()
            .map(|row| name(row).to_quoted_string())
            .collect())
    }

    fn describe(&self, table: &str) -> Result<()> {
        let column = |row: &Vec<String>| {
            let not_null = if row[2] == "NO" { " NOT NULL" } else { "" };
            let default = if row[3].is_empty() { "" } else { " DEFAULT " };
            format!("  {} {}{not_null}{default}{}", quote_identifier(&row[0]), row[1], row[3])
        };
        let columns: Vec<_> =
            self.texts(&format!("DESCRIBE {table}"), &[])?.iter().map(column).collect();
        say(&format!("{table} (\n{}\n)", columns.join(",\n")))
    }

    fn help(&self) -> Result<()> {
        for (name, takes, about) in COMMANDS {
            say(&format!("{:34}{about}", format!("{name} {takes}")))?;
        }
        say("\nEnd SQL with a semicolon. Tab completes names, and Ctrl-C stops a statement.\n")?;
        let names = self.texts("SELECT topic, name FROM system.functions", &[])?;
        for topic in names.chunk_by(|a, b| a[0] == b[0]) {
            let names: Vec<_> = topic.iter().map(|row| &*row[1]).collect();
            say(&format!("{:25}{}", topic[0][0], names.join(" ")))?;
        }
        Ok(())
    }

    fn explain(&self, function: &str) -> Result<()> {
        let sql = "SELECT call, description, example FROM system.functions WHERE name = $1";
        match &self.texts(sql, &[function.into()])?[..] {
            [row] => say(&format!("{}\n\n{}\n\n{};", row[0], row[1], row[2])),
            _ => {
                Err(format!("{function} is none of gemmdb's own functions; .help lists them")
                    .into())
            }
        }
    }

    fn texts(&self, sql: &str, parameters: &[Value]) -> Result<Vec<Vec<String>>> {
        let rows_of = |batch: &RecordBatch| -> Vec<Result<Vec<String>>> {
            let cells = |row| {
                batch.columns().iter().map(|it| Ok(array_value_to_string(it, row)?)).collect()
            };
            (0..batch.num_rows()).map(cells).collect()
        };
        self.database
            .sql_blocking(sql, parameters)?
            .collect_blocking()?
            .iter()
            .flat_map(rows_of)
            .collect()
    }
}

fn say(text: &str) -> Result<()> {
    if !text.is_empty() {
        writeln!(io::stdout(), "{}", printable(text))?;
    }
    Ok(())
}
