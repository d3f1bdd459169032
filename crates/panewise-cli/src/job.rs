//! The job's flags and job files, both made from the engine's table of options.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use panewise::host::Spelling;
use panewise::{Job, JobBuilder, OptionKind};
use panewise_core::internal::message;
use panewise_io::{Error, Result};
use toml::Value;

const MAY_BEGIN_WITH_A_MINUS: [&str; 7] = ["offset", "where", "weight", "rolling", "at", "event_where", "probe_where"];

const FOREIGN: [&str; 4] = ["every", "period", "by", "group-by"];

/// Starts a job whose messages name flags.
pub fn builder() -> JobBuilder {
    Job::builder().spelling(Spelling::Flags)
}

pub struct JobArguments {
    file: Option<PathBuf>,
    flags: Vec<(&'static str, Vec<String>)>,
}

impl Args for JobArguments {
    fn augment_args(command: Command) -> Command {
        let flags = JobBuilder::OPTIONS.iter().map(|option| {
            let flag =
                Arg::new(option.name).long(option.name.replace('_', "-")).help(option.help).value_name(option.value);
            match option.kind {
                OptionKind::Switch => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
                OptionKind::Repeated => flag.action(ArgAction::Append).allow_hyphen_values(option.name != "key"),
                _ => {
                    flag.allow_hyphen_values(MAY_BEGIN_WITH_A_MINUS.contains(&option.name)).allow_negative_numbers(true)
                }
            }
        });
        let file = Arg::new("job")
            .long("job")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file of these options; flags override it");
        // Other tools' names are taken only to say what they are called here.
        let foreign = FOREIGN.map(|name| Arg::new(name).long(name).hide(true));
        command.args([file].into_iter().chain(flags).chain(foreign).map(|flag| flag.help_heading("Job")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for JobArguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| Some((name, matches.get_many::<String>(name)?.cloned().collect()));
        Ok(Self {
            file: matches.get_one("job").cloned(),
            flags: JobBuilder::OPTIONS.iter().map(|option| option.name).chain(FOREIGN).filter_map(given).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

impl JobArguments {
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    pub fn build(&self) -> Result<Job> {
        let builder = self.file.as_deref().map_or(Ok(builder()), read_file)?;
        Ok(self.flags.iter().try_fold(builder, |builder, (name, values)| builder.set_all(name, values))?.build()?)
    }
}

fn read_file(path: &Path) -> Result<JobBuilder> {
    let refused = |detail: String| Error::Options(message!("the job file {}: {detail}", path.display()));
    if !path.exists() && path.to_string_lossy().contains("://") {
        return Err(Error::Options("--job is a URL, and a job file must be local; download it first".into()));
    }
    let text = std::fs::read_to_string(path).map_err(|error| refused(error.to_string()))?;
    let text = text.trim_start_matches('\u{feff}');
    let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
        let line =
            error.span().map_or(0, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count()) + 1;
        refused(format!("line {line}: {}; text goes in quotes, as in size = \"1m\"", error.message()))
    })?;
    table.into_iter().try_fold(builder(), |builder, (name, value)| {
        let text = |value: Value| match value {
            Value::String(text) => Ok(text),
            Value::Datetime(time) => Ok(time.to_string()),
            Value::Array(_) | Value::Table(_) => {
                Err(refused(format!("{name} must be text, a number, true or false, or a list of those")))
            }
            plain => Ok(plain.to_string()),
        };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        builder
            .set_once(&name, values.into_iter().map(text).collect::<Result<Vec<_>>>()?)
            .map_err(|error| refused(error.to_string()))
    })
}
