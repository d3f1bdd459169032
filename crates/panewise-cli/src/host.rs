//! What another front end needs in order to take the command's options, as the Python package does.
//!
//! ```
//! use panewise_cli::host::{JobFile, Stages};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("bars.toml");
//! std::fs::write(&path, "time = 'ts'\nsize = '1m'\nmetric = 'count(*)'\nthreads = 2")?;
//! let file = JobFile::read(&path, false)?;
//! assert_eq!(Stages::of(file.stages())?.job.build()?.time(), Some("ts"));
//! assert_eq!(file.run_options(), [("threads".into(), vec!["2".into()])]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use clap::CommandFactory;

use crate::arguments::Cli;
pub use crate::arguments::{parse_share, parse_size};
pub use crate::job_file::JobFile;
pub use crate::pace::{Line, Pace};
pub use crate::stages::{Stage, Stages, Stated};

/// Each flag of `run`, with its help.
pub fn flags() -> Vec<(String, String)> {
    let command = Cli::command();
    let arguments = command.find_subcommand("run").into_iter().flat_map(clap::Command::get_arguments);
    arguments.filter_map(|flag| Some((flag.get_long()?.into(), flag.get_help()?.to_string()))).collect()
}
