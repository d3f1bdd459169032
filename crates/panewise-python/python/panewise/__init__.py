"""Metrics for each key and time window, the same to the bit live and in replay.

Options have the names that the command line gives them, with underscores. ``from`` is ``from_``.
"""

from ._batch import aggregate, stream
from ._dolphindb import TimeSeriesEngine, TimeSeriesEngineBuilder
from ._engine import Engine
from ._errors import (
    DataError,
    DoubtWarning,
    Error,
    JobError,
    LateRowsWarning,
    SnapshotError,
    StorageError,
    TryAgainError,
)
from ._keywords import JobOptions, Options, RunOptions
from ._options import Aggregate
from ._panewise import Table, __version__
from ._rolling import rolling
from ._run import Refreshed, explain, refresh, run

__all__ = [
    "Aggregate",
    "DataError",
    "DoubtWarning",
    "Engine",
    "Error",
    "JobError",
    "JobOptions",
    "LateRowsWarning",
    "Options",
    "Refreshed",
    "RunOptions",
    "SnapshotError",
    "StorageError",
    "Table",
    "TimeSeriesEngine",
    "TimeSeriesEngineBuilder",
    "TryAgainError",
    "__version__",
    "aggregate",
    "explain",
    "refresh",
    "rolling",
    "run",
    "stream",
]
