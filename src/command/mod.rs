//! The `gemmdb` command. It is in the library so that the Python package can offer it too.

mod arguments;
mod console;
mod dot_commands;
mod editor;
mod generator;
mod output;
mod plot;
mod progress;
mod shell;
mod tasks;
mod tune;
mod worker;

use std::error::Error;
use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;

use self::arguments::{Arguments, Source, Task};
use self::console::Console;
use crate::Database;
use crate::printable::printable;

type Failure = Box<dyn Error + Send + Sync>;
type Result<T> = std::result::Result<T, Failure>;

/// Runs the command line `words`, of which the first is the program's name. Returns the exit status.
pub fn command(words: impl IntoIterator<Item = OsString>) -> u8 {
    match run(Arguments::from_words(words)) {
        Ok(succeeded) => u8::from(!succeeded),
        Err(failure) if is_closed_pipe(&failure) => 0,
        Err(failure) => {
            report(&failure);
            1
        }
    }
}

fn run(arguments: Arguments) -> Result<bool> {
    match arguments.task {
        Some(Task::Devices { format }) => tasks::devices(format)?,
        Some(Task::Calibrate { adapter }) => tasks::calibrate(adapter.as_deref())?,
        Some(Task::Tune(request)) => return tune::tune(&request),
        Some(Task::Check { database }) => tasks::check(&database)?,
        Some(Task::Worker(request)) => worker::serve(request)?,
        None => run_sql(&arguments)?,
    }
    Ok(true)
}

fn run_sql(arguments: &Arguments) -> Result<()> {
    let database = match arguments.database.as_ref().filter(|path| **path != Path::new(":memory:"))
    {
        Some(path) if arguments.read_only => Database::open_read_only(path)?,
        Some(path) => Database::open(path)?,
        None => Database::in_memory()?,
    };
    database.sql_blocking(&format!("SET compute.device = '{}'", arguments.device), &[])?;
    let mut console = Console::new(database, arguments.format);
    for source in &arguments.sources {
        match source {
            _ if console.has_quit => {}
            Source::Text(sql) => console.run(sql)?,
            Source::File(path) => console.run(&read_file(path)?)?,
            Source::StandardInput if io::stdin().is_terminal() => shell::converse(&mut console)?,
            Source::StandardInput => console.run(&read("standard input", Ok(io::stdin()))?)?,
        }
    }
    if console.database.is_in_transaction() {
        writeln!(
            io::stderr(),
            "warning: the input ended before COMMIT, so the transaction was rolled back"
        )?;
    }
    Ok(())
}

fn read_file(path: &Path) -> Result<String> {
    read(&path.to_string_lossy(), std::fs::File::open(path))
}

fn read(name: &str, source: io::Result<impl Read>) -> Result<String> {
    let mut bytes = Vec::new();
    source
        .and_then(|mut source| source.read_to_end(&mut bytes))
        .map_err(|cause| format!("cannot read {name}: {cause}"))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => {
            Err(format!("cannot read {name}: it is not {} text", encoding.name()).into())
        }
    }
}

fn is_closed_pipe(failure: &Failure) -> bool {
    failure
        .downcast_ref()
        .is_some_and(|cause: &io::Error| cause.kind() == io::ErrorKind::BrokenPipe)
}

fn report(failure: &Failure) {
    // There is nowhere left to report a failure to write this.
    let _ = writeln!(io::stderr(), "error: {}", printable(&failure.to_string()));
}
