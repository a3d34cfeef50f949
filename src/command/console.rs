//! Runs SQL and dot commands, from a script or from the shell.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::arguments::Format;
use super::output::{Style, print_warnings};
use super::progress::StatementBar;
use super::{Failure, Result, is_closed_pipe, read_file};
use crate::frontend::InterruptibleTask;
use crate::{Database, Error};

const DEEPEST_READING: usize = 16;

/// Set by Ctrl-C, once the shell has taken that over.
pub static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Console {
    pub database: Database,
    pub style: Style,
    pub has_timer: bool,
    pub has_quit: bool,
    /// How many files are being read, one within another.
    files: usize,
}

impl Console {
    pub fn new(database: Database, format: Format) -> Self {
        Self { database, style: Style::whole(format), has_timer: false, has_quit: false, files: 0 }
    }

    /// Runs `text` up to its first error. A line between statements may be a dot command.
    pub fn run(&mut self, text: &str) -> Result<()> {
        let mut sql = String::new();
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            if !(is_dot_command(line) && is_complete(&sql)) {
                sql.push_str(line);
                continue;
            }
            // Errors go on counting lines from the top.
            self.run_sql(std::mem::replace(&mut sql, "\n".repeat(number)))?;
            self.run_dot_command(line.trim())?;
            if self.has_quit {
                return Ok(());
            }
        }
        self.run_sql(sql)
    }

    /// Runs the file at `path`, whose name its errors get.
    pub fn read(&mut self, path: &Path) -> Result<()> {
        if self.files == DEEPEST_READING {
            return Err(format!("files read one another more than {DEEPEST_READING} deep").into());
        }
        let text = read_file(path)?;
        self.files += 1;
        let outcome = self.run(&text);
        self.files -= 1;
        outcome.map_err(|failure| match self.files == 0 && !is_closed_pipe(&failure) {
            true => format!("in {}: {failure}", path.display()).into(),
            false => failure,
        })
    }

    fn run_sql(&self, sql: String) -> Result<()> {
        let (task, database) = InterruptibleTask::on(&self.database);
        let mut watcher = StatementBar::new();
        let bar = watcher.bar();
        let style = self.style;
        let has_timer = self.has_timer;
        let work = async move || {
            let run = async {
                let mut statements = database.statements(&sql, &[])?;
                while !statements.is_finished() {
                    let started = Instant::now();
                    style.print(statements.run_next().await?, &bar).await?;
                    let milliseconds = started.elapsed().as_secs_f64() * 1e3;
                    bar.suspend(|| {
                        print_warnings(&database)?;
                        if has_timer {
                            writeln!(io::stderr(), "{milliseconds:.1} ms")
                        } else {
                            Ok(())
                        }
                    })?;
                }
                Ok(())
            };
            run.await.map_err(|failure| with_excerpt(failure, &sql))
        };
        IS_INTERRUPTED.store(false, Ordering::Relaxed);
        task.run(work, |line| {
            line.into_iter().for_each(|line| watcher.show(line));
            IS_INTERRUPTED.load(Ordering::Relaxed)
        })?
    }
}

fn with_excerpt(failure: Failure, sql: &str) -> Failure {
    match failure.downcast_ref().and_then(|error: &Error| error.excerpt(sql)) {
        Some(excerpt) => format!("{failure}\n{excerpt}").into(),
        None => failure,
    }
}

pub fn is_dot_command(line: &str) -> bool {
    line.trim_start().strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_alphabetic))
}

/// Whether `sql` ends between statements, and not within one, a string or a comment.
pub fn is_complete(sql: &str) -> bool {
    match Tokenizer::new(&GenericDialect, sql).tokenize() {
        Ok(tokens) => {
            let last = tokens.iter().rfind(|token| !matches!(token, Token::Whitespace(_)));
            matches!(last, None | Some(Token::SemiColon))
        }
        Err(mistake) => {
            let is_open = ["Unterminated", "EOF"].iter().any(|it| mistake.message.contains(it));
            !is_open && sql.trim_end().ends_with(';')
        }
    }
}
