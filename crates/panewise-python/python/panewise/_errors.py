"""The exceptions and warnings."""


class Error(Exception):
    """The base of Panewise's own errors."""


class JobError(Error):
    """The job is wrong, or does not fit the data's schema."""


class WrongTypeError(JobError, TypeError):
    """A keyword that does not exist, or a value of the wrong Python type."""


class DataError(Error):
    """The data cannot be read, or a metric failed on it."""


class SnapshotError(Error):
    """A snapshot is damaged, too new, or of another job."""


class StorageError(Error, OSError):
    """An output cannot be written, or a broker refuses what it is asked."""


class TryAgainError(StorageError):
    """The cause may pass: another run has the output or the checkpoint, or a store or a broker is out of reach."""


class LateRowsWarning(UserWarning):
    """Rows came after their window had closed, and were dropped."""


class DoubtWarning(UserWarning):
    """Lines could not be read, and were skipped as ``on_error="skip"`` asked."""
