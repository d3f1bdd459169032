//! What can go wrong, by kind.

use arrow_schema::ArrowError;
use datafusion_common::DataFusionError;

use crate::message;
use crate::message::{Message, NamesOptions, Spelling};

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every failure of the engine. Each message names the cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is wrong, or does not fit the input's schema. No row was read.
    #[error("{0}")]
    Job(Message),
    /// A batch or a value in it cannot be used.
    #[error("{0}")]
    Data(Message),
    /// An integer, a decimal or a window bound does not fit its type.
    #[error("overflow in {place}: {detail}")]
    #[non_exhaustive]
    Overflow {
        /// The metric or option.
        place: Message,
        /// What did not fit.
        detail: Message,
    },
    /// An expression or a user's function failed or panicked.
    #[error("{place} failed: {detail}")]
    #[non_exhaustive]
    Evaluation {
        /// The metric or option.
        place: Message,
        /// The failure.
        detail: Message,
    },
    /// The state outgrew the memory limit.
    #[error("{0}")]
    MemoryLimit(Message),
    /// A snapshot is damaged, too new, or of another job.
    #[error("{0}")]
    Snapshot(Message),
    /// The engine takes no such call now: it was flushed, or an earlier call failed part-way.
    #[error("{0}")]
    Unusable(Message),
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// An Arrow kernel or reader failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub(crate) fn overflow(detail: impl Into<Message>) -> Self {
        Self::Overflow { place: "the window bounds".into(), detail: detail.into() }
    }

    /// Says which metric or option a failure happened in.
    pub(crate) fn within(self, place: impl Into<Message>) -> Self {
        let place = place.into();
        match self {
            Self::Job(detail) => Self::Job(message!("{place}: {detail}")),
            Self::Overflow { detail, .. } => Self::Overflow { place, detail },
            Self::Arrow(ArrowError::ArithmeticOverflow(detail)) => Self::Overflow { place, detail: detail.into() },
            Self::Evaluation { detail, .. } | Self::Data(detail) => Self::Evaluation { place, detail },
            Self::Arrow(cause) => Self::Evaluation { place, detail: cause.to_string().into() },
            other => other,
        }
    }

    /// The same error, after the name of the larger part of a job that it happened in.
    pub(crate) fn after(self, part: &Message) -> Self {
        let prefixed = |message: Message| message!("{part}: {message}");
        match self {
            Self::Job(message) => Self::Job(prefixed(message)),
            Self::Data(message) => Self::Data(prefixed(message)),
            Self::MemoryLimit(message) => Self::MemoryLimit(prefixed(message)),
            Self::Snapshot(message) => Self::Snapshot(prefixed(message)),
            Self::Overflow { place, detail } => Self::Overflow { place: message!("{part}, {place}"), detail },
            Self::Evaluation { place, detail } => Self::Evaluation { place: prefixed(place), detail },
            Self::Unusable(_) | Self::Io(_) | Self::Arrow(_) => self,
        }
    }

    /// A fault of the job, with `advice` as a sentence of its own.
    pub(crate) fn advising(self, advice: &Message) -> Self {
        if let Self::Job(detail) = self { Self::Job(detail.advised(Some(advice))) } else { self }
    }

    /// The same error, with its options written as `spelling` says.
    pub fn spelled(self, spelling: Spelling) -> Self {
        let spell = |message: Message| message.spelled(spelling);
        match self {
            Self::Job(message) => Self::Job(spell(message)),
            Self::Data(message) => Self::Data(spell(message)),
            Self::MemoryLimit(message) => Self::MemoryLimit(spell(message)),
            Self::Snapshot(message) => Self::Snapshot(spell(message)),
            Self::Unusable(message) => Self::Unusable(spell(message)),
            Self::Overflow { place, detail } => Self::Overflow { place: spell(place), detail: spell(detail) },
            Self::Evaluation { place, detail } => Self::Evaluation { place: spell(place), detail: spell(detail) },
            Self::Io(_) | Self::Arrow(_) => self,
        }
    }
}

impl NamesOptions for Error {
    fn message(&self) -> Message {
        match self {
            Self::Job(message)
            | Self::Data(message)
            | Self::MemoryLimit(message)
            | Self::Snapshot(message)
            | Self::Unusable(message) => message.clone(),
            Self::Overflow { place, detail } => message!("overflow in {place}: {detail}"),
            Self::Evaluation { place, detail } => message!("{place} failed: {detail}"),
            Self::Io(_) | Self::Arrow(_) => self.to_string().into(),
        }
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        match error {
            Error::Arrow(inner) => inner,
            other => Self::ExternalError(Box::new(other)),
        }
    }
}

/// Returns an [`Error::Job`].
macro_rules! refuse {
    ($($message:tt)*) => { return Err($crate::Error::Job($crate::message!($($message)*))) };
}
pub(crate) use refuse;

/// Runs code that is not ours, turning its panic into the panic's message.
pub(crate) fn catching<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|payload| {
        let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
        literal.or_else(|| payload.downcast_ref::<String>().cloned()).unwrap_or_default()
    })
}

/// Runs expressions or a user's function, turning failures and panics into errors.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, DataFusionError>) -> Result<T> {
    let error = match catching(work) {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error,
        Err(message) => return Err(Error::Data(message!("it panicked: {message}"))),
    };
    Err(match error.find_root() {
        DataFusionError::ArrowError(inner, _) => match &**inner {
            ArrowError::ArithmeticOverflow(detail) => {
                Error::overflow(message!("{detail}; cast to double or to a wider decimal"))
            }
            other => Error::Data(other.to_string().into()),
        },
        DataFusionError::External(inner) => {
            Error::Data(inner.downcast_ref::<Error>().map_or_else(|| inner.to_string().into(), Error::message))
        }
        other => Error::Data(other.message().into_owned().into()),
    })
}
