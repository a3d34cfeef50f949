//! The `gemmdb` command.

mod arguments;
mod output;
mod tasks;

use std::error::Error;
use std::io::{self, BufWriter, IsTerminal, Read, Write};

use std::process::ExitCode;

use gemmdb::Database;

use self::arguments::{Arguments, Source, Task};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> ExitCode {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // Without it, Mesa's layer that orders adapters by display complains on standard error.
        // SAFETY: no other thread exists yet.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }

    match run(&Arguments::from_command_line()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure)
            if failure
                .downcast_ref::<io::Error>()
                .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            // There is nowhere left to report a failure to write this.
            let _ = writeln!(io::stderr(), "error: {}", output::printable(&failure.to_string()));
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    match &arguments.task {
        Some(Task::Devices { format }) => tasks::devices(*format),
        Some(Task::Calibrate { adapter }) => tasks::calibrate(adapter.as_deref()),
        Some(Task::Check { database }) => tasks::check(database),
        None => run_sql(arguments),
    }
}

fn run_sql(arguments: &Arguments) -> Result<()> {
    let database = arguments.database.as_ref().map_or_else(Database::in_memory, Database::open)?;
    database.sql_blocking(&format!("SET compute.device = '{}'", arguments.device), &[])?;
    let mut out = BufWriter::new(io::stdout().lock());
    for source in &arguments.sources {
        for rows in database.statements(&read(source)?, &[])? {
            output::print(rows?, arguments.format, &mut out)?;
            out.flush()?;
            output::print_warnings(&database)?;
        }
    }
    if database.is_in_transaction() {
        writeln!(
            io::stderr(),
            "warning: the input ended before COMMIT, so the transaction was rolled back"
        )?;
    }
    Ok(())
}

fn read(source: &Source) -> Result<String> {
    let (name, bytes) = match source {
        Source::Text(sql) => return Ok(sql.clone()),
        Source::File(path) => (path.display().to_string(), std::fs::read(path)),
        Source::StandardInput => {
            if io::stdin().is_terminal() {
                writeln!(io::stderr(), "Type SQL, then end the input (Ctrl-D) to run it.")?;
            }
            let mut bytes = Vec::new();
            ("standard input".into(), io::stdin().read_to_end(&mut bytes).map(|_| bytes))
        }
    };
    let bytes = bytes.map_err(|cause| format!("cannot read {name}: {cause}"))?;
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (_, encoding, true) => {
            Err(format!("cannot read {name}: it is not {} text", encoding.name()).into())
        }
    }
}
