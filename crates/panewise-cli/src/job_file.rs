//! A job file: the options of a job and of its stages, and any of a run's, which become flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command, CommandFactory};
use panewise::JobBuilder;
use panewise_core::internal::message;
use panewise_io::{Error, Result};
use toml::{Table, Value};

use crate::arguments::Cli;
use crate::job::builder;

/// The options whose values are paths, by their ids.
const PATHS: [&str; 11] = [
    "inputs",
    "probes",
    "output",
    "late_output",
    "bad_output",
    "stats",
    "checkpoint",
    "lookup",
    "lookups",
    "kafka_config",
    "schema_registry",
];

pub struct JobFile {
    path: PathBuf,
    job: JobBuilder,
    stage_outputs: Vec<(String, PathBuf)>,
}

/// A file while it is being read.
struct Reader<'a> {
    path: &'a Path,
    /// The command that it is for, and the flags that this was given.
    command: &'a Command,
    given: &'a ArgMatches,
    flags: Vec<OsString>,
    inputs: Vec<OsString>,
}

/// A stage as the file has it.
struct Stage {
    job: JobBuilder,
    name: Option<String>,
    output: Option<PathBuf>,
}

/// The option of a run that a file calls `name`. Those of a job are none.
fn run_option(name: &str) -> Option<Arg> {
    let name = if name == "input" { "inputs".into() } else { name.replace('-', "_") };
    let is_it =
        |flag: &&Arg| flag.get_id() == &name || flag.get_long().is_some_and(|long| long.replace('-', "_") == name);
    let command = Cli::command();
    let flags = command.find_subcommand("run")?.get_arguments();
    flags.filter(|flag| flag.get_help_heading() != Some("Job")).find(is_it).cloned()
}

impl Reader<'_> {
    fn refused(&self, detail: impl std::fmt::Display) -> Error {
        Error::Options(message!("the job file {}: {}", self.path.display(), detail.to_string()))
    }

    fn table(&self) -> Result<Table> {
        if !self.path.exists() && self.path.to_string_lossy().contains("://") {
            return Err(Error::Options("--job is a URL, and a job file must be local; download it first".into()));
        }
        let text = std::fs::read_to_string(self.path).map_err(|error| self.refused(error))?;
        let text = text.trim_start_matches('\u{feff}');
        text.parse().map_err(|error: toml::de::Error| {
            let before = error.span().map_or(0, |span| span.start);
            let line = text.bytes().take(before).filter(|byte| *byte == b'\n').count() + 1;
            self.refused(format!("line {line}: {}; text goes in quotes, as in size = \"1m\"", error.message()))
        })
    }

    /// `text`, with the environment's value in the place of each `${NAME}`.
    fn expanded(&self, text: &str) -> Result<String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            let Some((name, after)) = after.split_once('}') else {
                return Err(self.refused(format!("the path {text:?} has ${{ without }}")));
            };
            // An empty value would turn `${OUT}/bars/` into a folder at the root.
            let Some(value) = std::env::var(name).ok().filter(|value| !value.is_empty()) else {
                return Err(self.refused(format!("the path {text:?} needs {name}; set it in the environment")));
            };
            expanded.extend([before, &value]);
            rest = after;
        }
        Ok(expanded + rest)
    }

    /// A path of the file as one from the folder that the command runs in. That of an input may have a label.
    fn located(&self, id: &str, text: &str) -> Result<String> {
        let text = self.expanded(text)?;
        // A pipe is in no folder.
        let folder = self.path.parent().filter(|_| self.path.is_file()).unwrap_or(Path::new(""));
        let (label, path) = match id {
            "inputs" | "probes" => panewise_io::split_label(text.as_ref(), folder),
            _ => (None, text.into()),
        };
        let path = if path == "-" || path.to_string_lossy().contains("://") { path.into() } else { folder.join(path) };
        Ok(format!("{}{}", label.map(|label| format!("{label}=")).unwrap_or_default(), path.display()))
    }

    /// The values of the option `name`, whose id is `id`, as they would be typed.
    fn texts(&self, name: &str, id: &str, value: Value) -> Result<Vec<String>> {
        let text = |value: Value| match value {
            Value::String(text) if PATHS.contains(&id) => self.located(id, &text),
            Value::String(text) => Ok(text),
            Value::Datetime(time) => Ok(time.to_string()),
            Value::Array(_) | Value::Table(_) => {
                Err(self.refused(format!("{name} must be text, a number, true or false, or a list of those")))
            }
            plain => Ok(plain.to_string()),
        };
        let values = if let Value::Array(values) = value { values } else { vec![value] };
        values.into_iter().map(text).collect()
    }

    fn take_text(&self, table: &mut Table, name: &str) -> Result<Option<String>> {
        match table.remove(name) {
            None => Ok(None),
            Some(text @ Value::String(_)) => Ok(self.texts(name, name, text)?.pop()),
            Some(_) => Err(self.refused(format!("{name} must be one text, in quotes"))),
        }
    }

    fn is_given(&self, id: &str) -> bool {
        self.given.try_contains_id(id).is_ok() && self.given.value_source(id) == Some(ValueSource::CommandLine)
    }

    /// Adds the flags for an option of a run, unless the command was given its own or has no such option.
    fn add_flags(&mut self, name: &str, option: &Arg, texts: Vec<String>) -> Result<()> {
        if self.is_given(option.get_id().as_str())
            || self.command.get_arguments().all(|own| own.get_id() != option.get_id())
        {
            return Ok(());
        }
        let Some(long) = option.get_long() else {
            self.inputs.extend(texts.into_iter().map(Into::into));
            return Ok(());
        };
        let needs_value = option.get_action().takes_values();
        for text in texts {
            match text.as_str() {
                "true" if !needs_value || option.is_require_equals_set() => self.flags.push(format!("--{long}").into()),
                "false" if !needs_value || option.is_require_equals_set() => {}
                _ if !needs_value => return Err(self.refused(format!("{name} must be true or false"))),
                _ => self.flags.push(format!("--{long}={text}").into()),
            }
        }
        Ok(())
    }

    /// `number` is that of its `[[stage]]`, unless it is the top of the file.
    fn stage(&mut self, mut table: Table, number: Option<usize>) -> Result<Stage> {
        let name = self.take_text(&mut table, "name")?;
        let place = name.clone().or(number.map(|number| number.to_string())).filter(|_| number.is_some());
        let place = place.map(|place| format!("in [[stage]] {place}, ")).unwrap_or_default();
        let output = self.take_text(&mut table, "output")?.map(Into::into);
        let mut job = builder();
        if let Some(name) = &name {
            job = job.name(name);
        }
        if let Some(source) = self.take_text(&mut table, "source")? {
            job = job.source(&source);
        }
        for (name, value) in table {
            match run_option(&name) {
                Some(_) if number.is_some() => {
                    return Err(
                        self.refused(format!("{place}{name} is for the whole run; put it before the first [[stage]]"))
                    );
                }
                Some(option) => self.add_flags(&name, &option, self.texts(&name, option.get_id().as_str(), value)?)?,
                None => {
                    let set = job.set_once(&name, self.texts(&name, &name, value)?);
                    job = set.map_err(|error| self.refused(format!("{place}{error}")))?;
                }
            }
        }
        Ok(Stage { job, name, output })
    }

    fn read(&mut self) -> Result<JobFile> {
        let mut top = self.table()?;
        let later = top.remove("stage").map_or(Ok(vec![]), Value::try_into::<Vec<Table>>);
        let later = later.map_err(|_| self.refused("each stage begins with a line [[stage]], in double brackets"))?;
        let is_a_stage = later.is_empty() || ["metric", "metrics"].iter().any(|name| top.contains_key(*name));
        let mut stages = vec![self.stage(top, None)?];
        for (number, table) in (1..).zip(later) {
            stages.push(self.stage(table, Some(number))?);
        }

        // The run's output is that of the last stage. If that states its own, the one at the top is the first stage's.
        let last = stages.len() - 1;
        let has_more_stages = self.is_given("then");
        let mut output = stages[last].output.take_if(|_| last == 0 || !has_more_stages);
        if output.is_none() {
            output = stages[0].output.take();
        }
        if stages[0].output.is_some() && !is_a_stage {
            return Err(self.refused("output is given both at the top and in the last [[stage]]; leave one out"));
        }
        if let Some((option, path)) = run_option("output").zip(output) {
            self.add_flags("output", &option, vec![path.display().to_string()])?;
        }

        let mut job: Option<JobBuilder> = None;
        let mut stage_outputs = vec![];
        for (number, mut stage) in (usize::from(is_a_stage)..).zip(stages) {
            if let Some(path) = stage.output {
                let name = stage.name.unwrap_or_else(|| number.to_string());
                stage.job = stage.job.name(&name).with_output();
                stage_outputs.push((name, path));
            }
            job = Some(match job {
                Some(job) => job.then(stage.job),
                None => stage.job,
            });
        }
        Ok(JobFile { path: self.path.into(), job: job.unwrap_or_else(builder), stage_outputs })
    }
}

impl JobFile {
    /// Reads the file that `arguments` name, if they do, and adds to them the run's options that are only in that.
    pub fn read(arguments: &mut Vec<OsString>) -> Result<Option<Self>> {
        // The flags may lack what the file has. Any other fault in them is reported when they are parsed again.
        let command = Cli::command();
        let Ok(matches) = command.clone().ignore_errors(true).try_get_matches_from(&*arguments) else {
            return Ok(None);
        };
        let Some((name, given)) = matches.subcommand() else { return Ok(None) };
        let path = given.try_get_one::<PathBuf>("job").ok().flatten();
        let Some((path, command)) = path.zip(command.find_subcommand(name)) else { return Ok(None) };
        let mut reader = Reader { path, command, given, flags: vec![], inputs: vec![] };
        let file = reader.read()?;
        // They follow the program and the subcommand.
        arguments.splice(2..2, reader.flags);
        if !reader.inputs.is_empty() {
            arguments.push("--".into());
            arguments.extend(reader.inputs);
        }
        Ok(Some(file))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn job(&self) -> JobBuilder {
        self.job.clone()
    }

    /// The name of each stage before the last that has an output, and its path.
    pub fn stage_outputs(&self) -> &[(String, PathBuf)] {
        &self.stage_outputs
    }
}
