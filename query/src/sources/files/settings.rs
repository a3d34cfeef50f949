//! `SET files.…`, which settles what a CSV file leaves open.

use std::any::Any;

use datafusion::common::config::{ConfigEntry, ConfigExtension, ExtensionOptions};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;

/// The order of day and month in a date that ends with its year.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// `None` is `auto`: the file's contents decide.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FileSettings {
    pub(super) separator: Option<u8>,
    pub(super) header: Option<bool>,
    pub(super) decimal_mark: Option<char>,
    pub(super) date_order: Option<DateOrder>,
}

const SEPARATORS: &[(&str, u8)] =
    &[(",", b','), (";", b';'), ("|", b'|'), ("tab", b'\t'), (" ", b' ')];
const HEADERS: &[(&str, bool)] = &[("true", true), ("false", false)];
const DECIMAL_MARKS: &[(&str, char)] = &[(".", '.'), (",", ',')];
const DATE_ORDERS: &[(&str, DateOrder)] =
    &[("dmy", DateOrder::DayFirst), ("mdy", DateOrder::MonthFirst)];

impl FileSettings {
    pub(super) fn of(state: &SessionState) -> Self {
        state.config_options().extensions.get().copied().unwrap_or_default()
    }
}

impl ConfigExtension for FileSettings {
    const PREFIX: &'static str = "files";
}

impl ExtensionOptions for FileSettings {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(*self)
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        match key {
            "separator" => self.separator = choose(key, value, SEPARATORS)?,
            "header" => self.header = choose(key, value, HEADERS)?,
            "decimal_mark" => self.decimal_mark = choose(key, value, DECIMAL_MARKS)?,
            "date_order" => self.date_order = choose(key, value, DATE_ORDERS)?,
            _ => {
                let known: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return plan_err!(
                    "there is no setting files.{key}; there are {}",
                    known.join(", ")
                );
            }
        }
        Ok(())
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        vec![
            entry(
                "separator",
                self.separator,
                SEPARATORS,
                "What stands between a CSV file's fields",
            ),
            entry(
                "header",
                self.header,
                HEADERS,
                "Whether a CSV file's first row names the columns",
            ),
            entry(
                "decimal_mark",
                self.decimal_mark,
                DECIMAL_MARKS,
                "The decimal mark in CSV files",
            ),
            entry(
                "date_order",
                self.date_order,
                DATE_ORDERS,
                "How to read 01/02/2024 in CSV files",
            ),
        ]
    }
}

fn choose<T: Copy>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<Option<T>> {
    match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value)) {
        Some(&(_, choice)) => Ok(Some(choice)),
        None if value.eq_ignore_ascii_case("auto") => Ok(None),
        None => {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("'{name}'")).collect();
            plan_err!("files.{key} must be {} or 'auto', not {value:?}", names.join(", "))
        }
    }
}

fn entry<T: Copy + PartialEq>(
    key: &str,
    value: Option<T>,
    choices: &[(&str, T)],
    description: &'static str,
) -> ConfigEntry {
    let name =
        choices.iter().find(|&&(_, choice)| Some(choice) == value).map_or("auto", |(name, _)| name);
    ConfigEntry {
        key: format!("{}.{key}", FileSettings::PREFIX),
        value: Some(name.into()),
        description,
    }
}
