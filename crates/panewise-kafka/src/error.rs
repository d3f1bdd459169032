//! What can go wrong with a broker or a registry.

use panewise_core::host::Message;

/// A result whose error is an [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// No message has a secret in it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The URL or the settings are wrong.
    #[error("{0}")]
    Usage(Message),
    /// A server does not answer, so the same run may work later.
    #[error("{0}")]
    OutOfReach(Message),
    /// A server has refused, or has what cannot be used.
    #[error("{0}")]
    Refused(Message),
    /// The run was asked to stop while it waited.
    #[error("interrupted")]
    Stopped,
}
