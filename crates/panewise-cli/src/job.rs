//! The job's flags, made from the engine's table of options, and the job that they make together with a job file.

use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, value_parser};
use panewise::host::Spelling;
use panewise::{Job, JobBuilder, OptionKind};
use panewise_io::Result;

use crate::arguments::given_twice;
use crate::job_file::JobFile;
use crate::stages::Stages;

const MAY_BEGIN_WITH_A_MINUS: [&str; 7] = ["offset", "where", "weight", "rolling", "at", "event_where", "probe_where"];

const FOREIGN: [&str; 4] = ["every", "period", "by", "group-by"];

/// Starts a job whose messages name flags.
pub fn builder() -> JobBuilder {
    Job::builder().spelling(Spelling::Flags)
}

/// The options of one stage, each with its values.
type Flags = Vec<(&'static str, Vec<String>)>;

pub struct JobArguments {
    file: Option<PathBuf>,
    of_file: Stages,
    /// Those before the first `--then`, and those after each.
    stages: Vec<Flags>,
}

impl Args for JobArguments {
    fn augment_args(command: Command) -> Command {
        let flags = JobBuilder::OPTIONS.iter().map(|option| {
            let flag =
                Arg::new(option.name).long(option.name.replace('_', "-")).help(option.help).value_name(option.value);
            match option.kind {
                OptionKind::Switch => flag.num_args(0..=1).require_equals(true).default_missing_value("true"),
                OptionKind::Repeated => {
                    flag.allow_hyphen_values(["metric", "fill", "holiday", "probe_key"].contains(&option.name))
                }
                _ => {
                    flag.allow_hyphen_values(MAY_BEGIN_WITH_A_MINUS.contains(&option.name)).allow_negative_numbers(true)
                }
            }
        });
        let then = Arg::new("then")
            .long("then")
            .num_args(0)
            .default_missing_value("true")
            .help("The job options that follow make a stage that reads the output of the one before");
        // Other tools' names are taken only to say what they are called here.
        let foreign = FOREIGN.map(|name| Arg::new(name).long(name).hide(true));
        // Each stage may give any of them again.
        let flags = flags.chain([then]).chain(foreign).map(|flag| flag.action(ArgAction::Append));
        let file = Arg::new("job")
            .long("job")
            .value_name("FILE")
            .value_parser(value_parser!(PathBuf))
            .help("A TOML file of any of the options, and of later stages; flags override it");
        command.args([file].into_iter().chain(flags).map(|flag| flag.help_heading("Job")))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for JobArguments {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let places = |name| matches.indices_of(name).into_iter().flatten();
        let thens: Vec<_> = places("then").collect();
        let mut stages = vec![Flags::new(); thens.len() + 1];
        for name in JobBuilder::OPTIONS.iter().map(|option| option.name).chain(FOREIGN) {
            for (place, value) in places(name).zip(matches.get_many::<String>(name).into_iter().flatten()) {
                let flags = &mut stages[thens.partition_point(|then| *then < place)];
                match flags.last_mut().filter(|(last, _)| *last == name) {
                    Some((_, values)) => values.push(value.clone()),
                    None => flags.push((name, vec![value.clone()])),
                }
            }
        }
        Ok(Self { file: None, of_file: Stages { job: builder(), outputs: vec![] }, stages })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

fn with_flags(mut stage: JobBuilder, flags: &Flags) -> Result<JobBuilder> {
    for (name, values) in flags {
        let takes_one =
            JobBuilder::OPTIONS.iter().any(|option| option.name == *name && option.kind != OptionKind::Repeated);
        let [first, others @ ..] = &values[..] else { continue };
        if let Some(other) = others.iter().find(|other| takes_one && *other != first) {
            return Err(given_twice(&name.replace('_', "-"), first.as_ref(), other.as_ref()));
        }
        stage = stage.set_all(name, if takes_one { &values[..1] } else { values })?;
    }
    Ok(stage)
}

impl JobArguments {
    /// Is given the file that `--job` names, which is read before the flags can be.
    pub fn set_file(&mut self, file: Option<JobFile>) -> Result<()> {
        if let Some(file) = file {
            self.of_file = Stages::of(file.stages())?;
            self.file = Some(file.path().into());
        }
        Ok(())
    }

    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// The name of each stage before the last that has an output, and its path.
    pub fn stage_outputs(&self) -> &[(String, PathBuf)] {
        &self.of_file.outputs
    }

    pub fn build(&self) -> Result<Job> {
        let mut job = with_flags(self.of_file.job.clone(), &self.stages[0])?;
        for flags in &self.stages[1..] {
            job = job.then(with_flags(builder(), flags)?);
        }
        Ok(job.build()?)
    }
}
