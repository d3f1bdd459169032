//! What can go wrong with files, by kind.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use panewise::host::{Message, Spelling};
use panewise_core::internal::{NamesOptions, message};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every failure of a run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The engine refused the job or failed.
    #[error(transparent)]
    Engine(#[from] panewise::Error),
    /// The run's options are wrong, or do not fit its checkpoint.
    #[error("{0}")]
    Options(Message),
    /// An input cannot be read, or holds something that cannot be used.
    #[error("{place}: {detail}")]
    #[non_exhaustive]
    Input {
        /// The file, and the line or row group if known.
        place: Message,
        /// What is wrong.
        detail: Message,
    },
    /// An output or a checkpoint cannot be written.
    #[error("cannot write {place}: {source}")]
    #[non_exhaustive]
    Output {
        /// The file.
        place: String,
        /// Why not.
        source: std::io::Error,
    },
    /// Another run has an output or the checkpoint, so the same run may work later.
    #[error("{0}")]
    Busy(String),
    /// A store, a broker or a registry does not answer, so the same run may work later.
    #[error("{0}")]
    OutOfReach(Message),
    /// A broker or a schema registry has refused, or no longer has what the run needs.
    #[error("{0}")]
    Broker(Message),
    /// The run was asked to stop.
    #[error("interrupted")]
    Interrupted,
    /// A text column needs a wider type than its first rows showed. A run that can read its input again does so
    /// instead.
    #[error("{0}")]
    Retyped(Message),
}

impl Error {
    /// Whether the job or the options are at fault, as opposed to the data or the machine.
    pub fn is_usage(&self) -> bool {
        matches!(self, Self::Options(_) | Self::Engine(panewise::Error::Job(_)))
    }

    /// Whether the cause may pass, so that the same run is worth trying again.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Busy(_) | Self::OutOfReach(_))
    }

    /// Whether the reader of the output has gone away.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Output { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe)
    }

    /// The same error, with its options written as `spelling` says.
    pub fn spelled(self, spelling: Spelling) -> Self {
        let spell = |message: Message| message.spelled(spelling);
        match self {
            Self::Engine(error) => Self::Engine(error.spelled(spelling)),
            Self::Options(message) => Self::Options(spell(message)),
            Self::Retyped(message) => Self::Retyped(spell(message)),
            Self::OutOfReach(message) => Self::OutOfReach(spell(message)),
            Self::Broker(message) => Self::Broker(spell(message)),
            Self::Input { place, detail } => Self::Input { place: spell(place), detail: spell(detail) },
            Self::Output { .. } | Self::Busy(_) | Self::Interrupted => self,
        }
    }

    /// For a `detail` that names no option, such as another library's error.
    pub(crate) fn input(place: impl Display, detail: impl Display) -> Self {
        Self::advising(place, detail.to_string().into())
    }

    pub(crate) fn advising(place: impl Display, detail: Message) -> Self {
        Self::Input { place: place.to_string().into(), detail }
    }

    /// A failure to get at the bytes of an input.
    pub(crate) fn reading(place: impl Display, error: &(dyn std::error::Error + 'static)) -> Self {
        if Unanswered::is_cause_of(error) {
            Self::OutOfReach(format!("{place}: {error}").into())
        } else {
            Self::input(place, error)
        }
    }

    #[cfg(not(feature = "kafka"))]
    pub(crate) fn without_kafka() -> Self {
        Self::Options("this build cannot reach Kafka; build it with the cargo feature kafka".into())
    }

    /// An [`Error::Output`], unless `source` says that it is of another kind.
    pub fn output(place: impl Display, source: std::io::Error) -> Self {
        if InUse::is(&source) {
            return Self::Busy(format!("{place} is in use by another run; wait for it, or write to another place"));
        }
        if Unanswered::is_cause_of(&source) {
            return Self::OutOfReach(format!("cannot write {place}: {source}").into());
        }
        match source.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(Self::OutOfReach(message)) => Self::OutOfReach(message.clone()),
            Some(Self::Broker(message)) => Self::Broker(message.clone()),
            _ => Self::Output { place: place.to_string(), source },
        }
    }

    /// A fault of the values that `option` gives.
    pub(crate) fn of_option(option: Message, detail: impl Into<Message>) -> Self {
        Self::Input { place: option, detail: detail.into() }
    }
}

impl NamesOptions for Error {
    fn message(&self) -> Message {
        match self {
            Self::Engine(error) => error.message(),
            Self::Options(message) | Self::Retyped(message) | Self::OutOfReach(message) | Self::Broker(message) => {
                message.clone()
            }
            Self::Input { place, detail } => message!("{place}: {detail}"),
            Self::Output { .. } | Self::Busy(_) | Self::Interrupted => self.to_string().into(),
        }
    }
}

impl From<arrow::error::ArrowError> for Error {
    fn from(error: arrow::error::ArrowError) -> Self {
        Self::Engine(error.into())
    }
}

/// The cause of a failure to take, or to keep, what another run has.
#[derive(Debug, thiserror::Error)]
#[error("it is in use by another run")]
pub(crate) struct InUse;

impl InUse {
    pub fn error() -> std::io::Error {
        std::io::Error::other(Self)
    }

    pub fn is(error: &std::io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

/// The cause of a request that was given up, although it had failed only in ways that may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unanswered(pub String);

impl Unanswered {
    fn is_cause_of(error: &(dyn std::error::Error + 'static)) -> bool {
        // An I/O error passes over what it holds when it is asked for its source.
        let held = error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref);
        let cause = held.map(|held| held as &(dyn std::error::Error + 'static)).or(error.source());
        error.is::<Self>() || cause.is_some_and(Self::is_cause_of)
    }
}

/// For a sink, whose failures are those of I/O.
pub(crate) fn as_io(error: impl Into<Error>) -> std::io::Error {
    std::io::Error::other(error.into())
}

/// Returns an [`Error::Options`].
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Options(panewise_core::internal::message!($($message)*))) };
}
pub(crate) use refuse;

/// Runs a decoder, which may fail or even panic on a damaged file.
pub(crate) fn decoding<T, E: std::error::Error + 'static>(
    place: impl Display,
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T> {
    let detail = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) if Unanswered::is_cause_of(&error) => return Err(Error::reading(place, &error)),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the decoder met impossible values".into(),
    };
    Err(Error::input(
        place,
        format_args!("{detail}. If the file is damaged or still being written, replace it or leave it out"),
    ))
}
