//! A job file: the options of a job and of its stages, and any of a run's.

use std::path::{Path, PathBuf};

use clap::{Arg, CommandFactory};
use panewise_core::internal::message;
use panewise_io::{Error, Result};
use toml::{Table, Value};

use crate::arguments::Cli;
use crate::stages::{Stage, Stated};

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

/// What a job file states, with its paths as they are from the current folder.
pub struct JobFile {
    path: PathBuf,
    stages: Vec<Stage>,
    run_options: Vec<Stated>,
}

/// The option of a run that a file calls `name`. Those of a job are none.
pub fn run_option(name: &str) -> Option<Arg> {
    let name = if name == "input" { "inputs".into() } else { name.replace('-', "_") };
    let is_it =
        |flag: &&Arg| flag.get_id() == &name || flag.get_long().is_some_and(|long| long.replace('-', "_") == name);
    let command = Cli::command();
    let flags = command.find_subcommand("run")?.get_arguments();
    flags.filter(|flag| flag.get_help_heading() != Some("Job")).find(is_it).cloned()
}

impl JobFile {
    /// Reads a file. `is_continued` is whether more stages will follow its own, so that its last is not the run's.
    pub fn read(path: &Path, is_continued: bool) -> Result<Self> {
        let mut file = Self { path: path.into(), stages: vec![], run_options: vec![] };
        let mut top = file.table()?;
        let later = top.remove("stage").map_or(Ok(vec![]), Value::try_into::<Vec<Table>>);
        let later = later.map_err(|_| file.refused("each stage begins with a line [[stage]], in double brackets"))?;
        file.add_stage(top, None)?;
        for (number, table) in (1..).zip(later) {
            file.add_stage(table, Some(number))?;
        }

        // The run's output is that of the last stage. If that states its own, the one at the top is the first stage's.
        let last = file.stages.len() - 1;
        let mut output = file.stages[last].output.take_if(|_| last == 0 || !is_continued);
        if output.is_none() {
            output = file.stages[0].output.take();
        }
        if file.stages[0].output.is_some() && !file.stages[0].has_metrics() {
            return Err(file.refused("output is given both at the top and in the last [[stage]]; leave one out"));
        }
        if let Some(path) = output {
            file.run_options.push(("output".into(), vec![path.display().to_string()]));
        }
        Ok(file)
    }

    /// Where it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The top of the file, and each `[[stage]]`.
    pub fn stages(&self) -> &[Stage] {
        &self.stages
    }

    /// The options that are not a job's, named as their flags are but with underscores. The inputs are `inputs`.
    pub fn run_options(&self) -> &[Stated] {
        &self.run_options
    }

    pub(crate) fn refused(&self, detail: impl std::fmt::Display) -> Error {
        Error::Options(message!("the job file {}: {}", self.path.display(), detail.to_string()))
    }

    fn table(&self) -> Result<Table> {
        if !self.path.exists() && self.path.to_string_lossy().contains("://") {
            return Err(Error::Options("--job is a URL, and a job file must be local; download it first".into()));
        }
        let text = std::fs::read_to_string(&self.path).map_err(|error| self.refused(error))?;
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

    /// `number` is that of its `[[stage]]`, unless it is the top of the file.
    fn add_stage(&mut self, mut table: Table, number: Option<usize>) -> Result<()> {
        let mut stage = Stage {
            name: self.take_text(&mut table, "name")?,
            output: self.take_text(&mut table, "output")?.map(Into::into),
            source: self.take_text(&mut table, "source")?,
            options: vec![],
        };
        let place = number.map(|number| stage.name.clone().unwrap_or_else(|| number.to_string()));
        let place = place.map(|place| format!("in [[stage]] {place}, ")).unwrap_or_default();
        for (name, value) in table {
            match run_option(&name) {
                Some(_) if number.is_some() => {
                    return Err(
                        self.refused(format!("{place}{name} is for the whole run; put it before the first [[stage]]"))
                    );
                }
                Some(option) => {
                    let id = option.get_id().as_str();
                    let texts = self.texts(&name, id, value)?;
                    self.run_options.push((option.get_long().unwrap_or(id).replace('-', "_"), texts));
                }
                None => {
                    let texts = self.texts(&name, &name, value)?;
                    stage.options.push((name, texts));
                }
            }
        }
        drop(stage.builder().map_err(|error| self.refused(format!("{place}{error}")))?);
        self.stages.push(stage);
        Ok(())
    }
}
