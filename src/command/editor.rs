//! What the line editor asks: how a word may go on, and whether the input is whole.

use std::fs::DirEntry;
use std::path::{Path, is_separator};

use rustyline::completion::Completer;
use rustyline::highlight::Highlighter;
use rustyline::hint::{Hint, Hinter};
use rustyline::validate::{ValidationContext, ValidationResult, Validator};
use rustyline::{Context, Helper, Result};

use super::console::{is_complete, is_dot_command};
use super::dot_commands::COMMANDS;
use crate::Database;
use crate::printable::printable;

const KEYWORDS: &str = "ALTER ANALYZE BACKUP BEGIN BIGINT CAST COMMIT COPY CREATE DELETE DESCRIBE \
    DISTINCT DOUBLE DROP EXPLAIN FLOAT FROM GROUP HAVING INSERT INTO JOIN LIMIT MATRIX ORDER OVER \
    PARTITION QUALIFY ROLLBACK SELECT SUMMARIZE TABLE UPDATE VALUES VARCHAR VECTOR VIEW WHERE WITH";

/// Holds a handle in the shell's own transaction, whose new tables it then sees.
pub struct SqlHelper(pub Database);

impl Completer for SqlHelper {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> Result<(usize, Vec<String>)> {
        if let Some((start, is_quoted)) = path_in(&line[..cursor]) {
            return Ok((start, paths(&line[start..cursor], is_quoted)));
        }
        let start_of = |is_part: fn(char) -> bool| line[..cursor].trim_end_matches(is_part).len();
        let mut words = self.0.session.vocabulary();
        words.extend(COMMANDS.map(|command| command.0.into()));
        let is_lower = line[..cursor].ends_with(char::is_lowercase);
        words.extend(
            KEYWORDS.split(' ').map(|it| if is_lower { it.to_lowercase() } else { it.into() }),
        );
        words.retain(|word| printable(word) == *word);
        words.sort();
        words.dedup();

        let from = |start: usize| {
            let typed = line[start..cursor].to_lowercase();
            let fits = |word: &&String| {
                word.trim_start_matches('"')
                    .to_lowercase()
                    .starts_with(typed.trim_start_matches('"'))
            };
            (start, words.iter().filter(fits).cloned().collect::<Vec<_>>())
        };
        // `system.de` is a table's name, but `e.ds` is an alias and a column's.
        let qualified = from(start_of(|it| it.is_alphanumeric() || "_.\"".contains(it)));
        Ok(match qualified.1.is_empty() {
            true => from(start_of(|it| it.is_alphanumeric() || "_\"".contains(it))),
            false => qualified,
        })
    }
}

/// Where the path starts that `input` ends in, and whether it stands in quotes.
fn path_in(input: &str) -> Option<(usize, bool)> {
    let last_line = input.rsplit('\n').next()?.trim_start();
    match last_line.strip_prefix(".read ") {
        Some(path) => Some((input.len() - path.trim_start_matches([' ', '\'', '"']).len(), false)),
        None => {
            Some((input.rfind('\'')? + 1, true)).filter(|_| input.matches('\'').count() % 2 == 1)
        }
    }
}

/// The ways in which the path that has been `typed` may go on.
fn paths(typed: &str, is_quoted: bool) -> Vec<String> {
    let (folder, start) = typed.split_at(typed.rfind(is_separator).map_or(0, |at| at + 1));
    let entries = Path::new(".").join(folder).read_dir().into_iter().flatten().flatten();
    let path = |entry: DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_hidden = name.starts_with('.') && start.is_empty();
        let ending = if entry.path().is_dir() {
            "/"
        } else if is_quoted {
            "'"
        } else {
            ""
        };
        let written = if is_quoted { name.replace('\'', "''") } else { name.clone() };
        (name.starts_with(start) && !is_hidden && printable(&name) == name)
            .then(|| format!("{folder}{written}{ending}"))
    };
    let mut paths = Vec::from_iter(entries.filter_map(path));
    paths.sort();
    paths
}

impl Validator for SqlHelper {
    fn validate(&self, context: &mut ValidationContext<'_>) -> Result<ValidationResult> {
        let input = context.input();
        let sql: Vec<_> = input.lines().filter(|line| !is_dot_command(line)).collect();
        let is_whole =
            is_complete(&sql.join("\n")) || (is_complete(input) && !is_dot_command(input));
        Ok(match is_whole || is_farewell(input) {
            true => ValidationResult::Valid(None),
            false => ValidationResult::Incomplete,
        })
    }
}

/// Whether it is how one leaves another shell.
pub fn is_farewell(input: &str) -> bool {
    ["exit", "quit", "\\q"].contains(&&*input.trim().trim_end_matches(';').to_lowercase())
}

/// Says why Enter has done nothing. It cannot be completed into the input.
pub struct Unfinished;

impl Hint for Unfinished {
    fn display(&self) -> &str {
        "  -- go on, or end with ;"
    }

    fn completion(&self) -> Option<&str> {
        None
    }
}

impl Hinter for SqlHelper {
    type Hint = Unfinished;

    fn hint(&self, input: &str, _: usize, _: &Context<'_>) -> Option<Unfinished> {
        input.ends_with('\n').then_some(Unfinished)
    }
}

impl Highlighter for SqlHelper {}

impl Helper for SqlHelper {}
