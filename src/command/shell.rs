//! The interactive shell.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering;

use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{Behavior, CompletionType, Config, Editor};

use super::console::{Console, IS_INTERRUPTED};
use super::editor::{SqlHelper, is_farewell};
use super::{Result, is_closed_pipe, report};
use crate::frontend::InterruptibleTask;

const ROWS_SHOWN: usize = 40;
const HISTORY_ENTRIES: usize = 10_000;

pub fn converse(console: &mut Console) -> Result<()> {
    ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Ordering::Relaxed))?;
    let config = Config::builder()
        .max_history_size(HISTORY_ENTRIES)?
        .history_ignore_space(true)
        .completion_type(CompletionType::List)
        .behavior(Behavior::PreferTerm);
    let mut editor = Editor::<_, DefaultHistory>::with_config(config.build())?;
    editor.set_helper(Some(SqlHelper(InterruptibleTask::on(&console.database).1)));
    // The shell works without a history, as it must where there is no home to keep one in.
    let history = history_file();
    let _ = history.as_ref().map(|file| editor.load_history(file));

    console.style.most_rows = ROWS_SHOWN;
    let version = env!("CARGO_PKG_VERSION");
    writeln!(io::stderr(), "gemmdb {version}. End SQL with a semicolon; .help says more.")?;
    while !console.has_quit {
        let prompt = if console.database.is_in_transaction() { "gemmdb*> " } else { "gemmdb> " };
        let input = match editor.readline(prompt) {
            Ok(input) if is_farewell(&input) => break,
            Ok(input) => input,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(ReadlineError::Io(cause)) if cause.kind() == io::ErrorKind::InvalidData => {
                report(&"that input is not UTF-8 text".into());
                continue;
            }
            Err(other) => return Err(other.into()),
        };
        editor.add_history_entry(input.trim_end())?;
        let _ = history.as_ref().map(|file| editor.append_history(file));
        match console.run(&input) {
            Err(failure) if is_closed_pipe(&failure) => return Err(failure),
            Err(failure) => report(&failure),
            Ok(()) => {}
        }
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let folder = dirs::state_dir().or_else(dirs::data_local_dir)?.join("gemmdb");
    std::fs::create_dir_all(&folder).ok().map(|()| folder.join("history"))
}
