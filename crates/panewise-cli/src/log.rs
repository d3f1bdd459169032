//! Messages on standard error, for people or for a collector of logs.

use std::ffi::OsString;
use std::io::Write;

use panewise_io::printable;
use tracing::Dispatch;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Copy)]
pub enum Level {
    Error,
    Warning,
    Note,
}

#[derive(Clone)]
pub struct Log {
    /// `None` for text. It is not made the global one, which would be given the events of libraries too.
    json: Option<Dispatch>,
}

impl Log {
    /// As `arguments` ask. They are not parsed for this, so that a fault in them is told in the right form too.
    pub fn of(arguments: &[OsString]) -> Self {
        let is_json = arguments.iter().any(|word| word == "--log-format=json")
            || arguments.windows(2).any(|pair| pair == ["--log-format", "json"]);
        let json = || {
            let format = tracing_subscriber::fmt().json().flatten_event(true).with_target(false);
            Dispatch::new(format.with_writer(std::io::stderr).finish())
        };
        Self { json: is_json.then(json) }
    }

    pub fn is_json(&self) -> bool {
        self.json.is_some()
    }

    pub fn tell(&self, level: Level, message: &str) {
        let Some(json) = &self.json else {
            let kind = match level {
                Level::Error => "error",
                Level::Warning => "warning",
                Level::Note => "note",
            };
            // There is nowhere left to report a failure to print.
            drop(writeln!(std::io::stderr(), "{kind}: {}", printable(message)));
            return;
        };
        tracing::dispatcher::with_default(json, || match level {
            Level::Error => tracing::error!("{message}"),
            Level::Warning => tracing::warn!("{message}"),
            Level::Note => tracing::info!("{message}"),
        });
    }
}
