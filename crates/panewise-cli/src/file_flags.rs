//! The run's options in a job file, as flags of the command.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::CommandFactory;
use clap::parser::ValueSource;
use panewise_io::Result;

use crate::arguments::Cli;
use crate::job_file::{JobFile, run_option};

/// Reads the job file that `arguments` name, if they do, and adds to them the run's options that are only in that.
pub fn add(arguments: &mut Vec<OsString>) -> Result<Option<JobFile>> {
    // The flags may lack what the file has. Any other fault in them is reported when they are parsed again.
    let command = Cli::command();
    let Ok(matches) = command.clone().ignore_errors(true).try_get_matches_from(&*arguments) else {
        return Ok(None);
    };
    let Some((name, given)) = matches.subcommand() else { return Ok(None) };
    let path = given.try_get_one::<PathBuf>("job").ok().flatten();
    let Some((path, command)) = path.zip(command.find_subcommand(name)) else { return Ok(None) };
    let is_given =
        |id: &str| given.try_contains_id(id).is_ok() && given.value_source(id) == Some(ValueSource::CommandLine);
    let file = JobFile::read(path, is_given("then"))?;

    let mut flags: Vec<OsString> = vec![];
    let mut inputs: Vec<OsString> = vec![];
    for (name, texts) in file.run_options() {
        let Some(option) = run_option(name) else { continue };
        if is_given(option.get_id().as_str()) || command.get_arguments().all(|own| own.get_id() != option.get_id()) {
            continue;
        }
        let Some(long) = option.get_long() else {
            inputs.extend(texts.iter().map(Into::into));
            continue;
        };
        let needs_value = option.get_action().takes_values();
        for text in texts {
            match text.as_str() {
                "true" if !needs_value || option.is_require_equals_set() => flags.push(format!("--{long}").into()),
                "false" if !needs_value || option.is_require_equals_set() => {}
                _ if !needs_value => return Err(file.refused(format!("{name} must be true or false"))),
                _ => flags.push(format!("--{long}={text}").into()),
            }
        }
    }
    // They follow the program and the subcommand.
    arguments.splice(2..2, flags);
    if !inputs.is_empty() {
        arguments.push("--".into());
        arguments.extend(inputs);
    }
    Ok(Some(file))
}
