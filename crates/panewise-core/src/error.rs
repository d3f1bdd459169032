//! What can go wrong, by kind.

use arrow_schema::ArrowError;
use datafusion_common::DataFusionError;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every failure of the engine. Each message names the cause and, where there is one, the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is wrong, or does not fit the input's schema. No row was read.
    #[error("{0}")]
    Job(String),
    /// A batch or a value in it cannot be used.
    #[error("{0}")]
    Data(String),
    /// An integer, a decimal or a window bound does not fit its type.
    #[error("overflow in {place}: {detail}")]
    #[non_exhaustive]
    Overflow {
        /// The metric or option.
        place: String,
        /// What did not fit.
        detail: String,
    },
    /// An expression or a user's function failed or panicked.
    #[error("{place} failed: {detail}")]
    #[non_exhaustive]
    Evaluation {
        /// The metric or option.
        place: String,
        /// The failure.
        detail: String,
    },
    /// The state outgrew the memory limit.
    #[error("{0}")]
    MemoryLimit(String),
    /// A snapshot is damaged, too new, or of another job.
    #[error("{0}")]
    Snapshot(String),
    /// The engine takes no such call now: it was flushed, or an earlier call failed part-way.
    #[error("{0}")]
    Unusable(String),
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// An Arrow kernel or reader failed.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Error {
    pub(crate) fn overflow(detail: impl Into<String>) -> Self {
        Self::Overflow { place: "the window bounds".into(), detail: detail.into() }
    }

    /// Says which metric or option a failure happened in.
    pub(crate) fn within(self, place: &str) -> Self {
        let place = place.to_owned();
        match self {
            Self::Job(detail) => Self::Job(format!("{place}: {detail}")),
            Self::Overflow { detail, .. } | Self::Arrow(ArrowError::ArithmeticOverflow(detail)) => {
                Self::Overflow { place, detail }
            }
            Self::Evaluation { detail, .. } | Self::Data(detail) => Self::Evaluation { place, detail },
            Self::Arrow(cause) => Self::Evaluation { place, detail: cause.to_string() },
            other => other,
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
    ($($message:tt)*) => { return Err($crate::Error::Job(format!($($message)*))) };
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
        Err(message) => return Err(Error::Data(format!("it panicked: {message}"))),
    };
    Err(match error.find_root() {
        DataFusionError::ArrowError(inner, _) => match &**inner {
            ArrowError::ArithmeticOverflow(detail) => {
                Error::overflow(format!("{detail}; cast to double or to a wider decimal"))
            }
            other
                if ["too large", "too small", "Can't cast value"]
                    .iter()
                    .any(|sign| other.to_string().contains(sign)) =>
            {
                Error::overflow(other.to_string())
            }
            other => Error::Data(other.to_string()),
        },
        DataFusionError::External(inner) => Error::Data(inner.to_string()),
        other => Error::Data(other.message().into_owned()),
    })
}
