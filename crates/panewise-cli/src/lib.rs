//! The `panewise` command, as a function, so that the Python package can offer it too.

mod allocator;
mod arguments;
mod bench;
mod file_flags;
mod functions;
pub mod host;
mod inspect;
mod job;
mod job_file;
mod log;
mod pace;
mod progress;
mod run;
mod signals;
mod stages;
mod usage;
mod workloads;

use std::ffi::OsString;
use std::io::Write;

use arguments::{BenchArguments, Cli, Command, RunArguments};
use clap::{CommandFactory, Parser};
use job_file::JobFile;
use log::{Level, Log};
use panewise_io::{Error, Result, printable};

/// `EX_TEMPFAIL`, which schedulers know.
const TRY_AGAIN: u8 = 75;

/// Runs the command with these arguments, the first being its name, and gives its exit status:
/// 0, 2 for a bad job, 1 for bad data or I/O, 75 for a cause that may pass, such as a busy checkpoint, or 130 when
/// SIGTERM stopped it. After Ctrl-C it does not return: once the run has ended, the process dies of that signal.
///
/// ```
/// assert_eq!(panewise_cli::main(["panewise", "run", "--size"]), 2);
/// ```
pub fn main(arguments: impl IntoIterator<Item = impl Into<OsString> + Clone>) -> u8 {
    let mut arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
    let job_file = file_flags::add(&mut arguments);
    let log = Log::of(&arguments);
    let cli = match Cli::try_parse_from(&arguments) {
        Ok(cli) => cli,
        // The flags may be wrong only for want of what is in the file.
        Err(_) if let Err(error) = &job_file => {
            log.tell(Level::Error, &error.to_string());
            return 2;
        }
        Err(error) if log.is_json() && error.use_stderr() => {
            log.tell(Level::Error, error.to_string().trim().trim_start_matches("error: "));
            return 2;
        }
        Err(error) => {
            // There is nowhere left to report a failure to print.
            drop(error.print());
            return error.exit_code() as u8;
        }
    };
    // Decoders and users' functions may panic. That is caught and reported as an error, with its place.
    if std::env::var_os("PANEWISE_DEBUG").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    let work = || arguments::check_repeats(&arguments).and_then(|()| execute(cli.command, job_file?, &log));
    let status = match std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)) {
        Ok(Ok(())) => 0,
        Ok(Err(error)) if error.is_closed_pipe() => 0,
        Ok(Err(error)) => {
            log.tell(Level::Error, &error.to_string());
            match error {
                _ if error.is_passing() => TRY_AGAIN,
                Error::Interrupted => signals::INTERRUPTED,
                _ => 1 + u8::from(error.is_usage()),
            }
        }
        Err(_) => {
            log.tell(
                Level::Error,
                "Panewise failed on a fault of its own; run again with PANEWISE_DEBUG=1 and report what it prints",
            );
            1
        }
    };
    signals::die_after_ctrl_c();
    status
}

fn execute(mut command: Command, job_file: Option<JobFile>, log: &Log) -> Result<()> {
    if let Command::Run(RunArguments { job, .. })
    | Command::Explain(RunArguments { job, .. })
    | Command::Bench(BenchArguments { job, .. }) = &mut command
    {
        job.set_file(job_file)?;
    }
    match command {
        Command::Run(arguments) => run::run(&arguments, log),
        Command::Explain(arguments) => print(&run::configure(&arguments)?.explain()?),
        Command::Inspect(arguments) => print(&inspect::inspect(&arguments, log)?),
        Command::Functions { word } => print(&functions::list(word.as_deref())?),
        Command::Bench(arguments) => bench::bench(&arguments),
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "panewise", &mut script);
            write_out(&script)
        }
    }
}

/// Prints text that may hold names or values from the data.
fn print(text: &str) -> Result<()> {
    write_out(text.lines().map(|line| printable(line) + "\n").collect::<String>().as_bytes())
}

fn write_out(bytes: &[u8]) -> Result<()> {
    std::io::stdout().write_all(bytes).map_err(|error| Error::output("the output", error))
}
