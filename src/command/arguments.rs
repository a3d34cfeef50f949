use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};

use crate::Placement;

/// An embedded SQL database for vectors, matrices and graphs.
///
/// Runs each -c and -f in the order given, or else standard input, and stops at the first error.
/// On a terminal, standard input is a shell.
#[derive(Parser)]
#[command(
    name = "gemmdb",
    bin_name = "gemmdb",
    version,
    args_conflicts_with_subcommands = true,
    disable_help_subcommand = true
)]
pub struct Arguments {
    #[command(subcommand)]
    pub task: Option<Task>,

    /// The folder of a database, which is created if need be. Without one, tables live in memory
    pub database: Option<PathBuf>,

    /// Only read the database, beside any process that writes to it
    #[arg(long, requires = "database")]
    pub read_only: bool,

    /// Run these statements
    #[arg(short = 'c', long = "command", value_name = "SQL", allow_hyphen_values = true)]
    commands: Vec<String>,

    /// Run the statements in this file
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,

    /// Where kernels run
    #[arg(long, value_name = "auto|cpu|gpu", default_value_t = Placement::Auto)]
    pub device: Placement,

    #[arg(skip)]
    pub sources: Vec<Source>,
}

#[derive(Subcommand)]
pub enum Task {
    /// List the processor and the graphics adapters
    Devices {
        /// How to print them
        #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
        format: Format,
    },
    /// Measure every kernel on this machine, and print from which size the GPU is faster
    Calibrate {
        /// Measure this adapter, and not the fastest
        #[arg(long, value_name = "NAME")]
        adapter: Option<String>,
    },
    /// Find the fastest correct kernels for this GPU, or judge a shader of your own
    Tune(TuneRequest),
    /// Verify every checksum of a database, and name what is damaged
    Check {
        /// The folder of the database
        database: PathBuf,
    },
    /// Share the queries of processes that have this one in compute.workers, and the same GEMMDB_CLUSTER_TOKEN
    Worker(WorkerRequest),
}

#[derive(Args)]
pub struct WorkerRequest {
    /// The host and port to serve on. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0")]
    pub listen: String,
    /// Read only beneath these
    #[arg(long, value_name = "FOLDER_OR_BUCKET", default_value = ".")]
    pub allow: Vec<String>,
    /// Use this adapter, and not the fastest
    #[arg(long, value_name = "NAME")]
    pub adapter: Option<String>,
    /// A setting of this worker, such as compute.vram_budget=8GB
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
    /// Serve TLS, with this chain of certificates
    #[arg(long, value_name = "FILE.pem", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The key of that certificate
    #[arg(long, value_name = "FILE.pem", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Serve other machines without TLS. Anyone on the network can then read the token and the rows
    #[arg(long, conflicts_with = "tls_cert")]
    pub trust_network: bool,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it needs a name, = and a value")?;
    Ok((name.trim().into(), value.trim().into()))
}

#[derive(Args)]
pub struct TuneRequest {
    /// gemm, spmm, topk or stencil. Without one, all are tuned
    pub op: Option<String>,

    /// Print a working shader, whose header says what a candidate must do
    #[arg(long, requires = "op", group = "task", conflicts_with_all = ["json", "svg"])]
    pub template: bool,

    /// Judge this shader, and exit with status 1 unless it is correct
    #[arg(long, value_name = "FILE.wgsl", requires = "op", groups = ["task", "shaders"])]
    pub candidate: Option<PathBuf>,

    /// In each round, give this command a prompt on its standard input, and judge the shader that it prints
    #[arg(long, value_name = "COMMAND", requires = "op", groups = ["task", "shaders"], conflicts_with = "svg")]
    pub generator: Option<String>,

    /// How often to ask the generator
    #[arg(long, value_name = "N", default_value_t = 5, requires = "generator", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    pub rounds: usize,

    /// How long the generator may take in a round
    #[arg(long, value_name = "SECONDS", default_value_t = 300, requires = "generator", value_parser = clap::value_parser!(u64).range(1..=86_400))]
    pub timeout: u64,

    /// Use the candidate, or the best generated shader, for the shapes on which it beats the built-in kernel
    #[arg(long, requires = "shaders")]
    pub keep: bool,

    /// List the shaders that are kept
    #[arg(long, group = "task", conflicts_with_all = ["op", "svg"])]
    pub kept: bool,

    /// Remove the shader that is kept for the operation
    #[arg(long, requires = "op", group = "task", conflicts_with_all = ["json", "svg"])]
    pub forget: bool,

    /// Print one JSON object, and not a table
    #[arg(long)]
    pub json: bool,

    /// Also draw the roofline in this file
    #[arg(long, value_name = "FILE.svg")]
    pub svg: Option<PathBuf>,

    /// `gpu` accepts a software adapter, with small sizes
    #[arg(long, value_name = "auto|gpu", default_value_t = Placement::Auto)]
    pub device: Placement,

    /// Use this adapter, and not the fastest
    #[arg(long, value_name = "NAME")]
    pub adapter: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Aligned columns, for people
    Table,
    /// A line for each column, for rows that are wide
    #[value(alias = "line")]
    Vertical,
    /// A header and a line for each row
    Csv,
    /// A JSON object for each row
    Jsonl,
}

pub enum Source {
    Text(String),
    File(PathBuf),
    StandardInput,
}

impl Arguments {
    pub fn from_words(words: impl IntoIterator<Item = OsString>) -> Self {
        let matches = Self::command().get_matches_from(words);
        let mut arguments =
            Self::from_arg_matches(&matches).unwrap_or_else(|mistake| mistake.exit());
        let positions = |name| matches.indices_of(name).into_iter().flatten();
        let commands = positions("commands").zip(arguments.commands.drain(..).map(Source::Text));
        let mut sources: Vec<_> = commands
            .chain(positions("files").zip(arguments.files.drain(..).map(Source::File)))
            .collect();
        sources.sort_by_key(|&(position, _)| position);
        arguments.sources = sources.into_iter().map(|(_, source)| source).collect();
        if arguments.sources.is_empty() {
            arguments.sources.push(Source::StandardInput);
        }
        arguments
    }
}
