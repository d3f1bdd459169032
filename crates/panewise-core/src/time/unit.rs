//! The unit of a time that is a number.

/// What a numeric time counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Unit {
    /// So many nanoseconds, since 1970 UTC.
    Nanos(i64),
    /// Days since 1899-12-30, without a zone.
    Excel,
}
