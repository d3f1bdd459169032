"""Metrics for each key and time window, the same to the bit live and in replay.

Options have the names that the command line gives them, with underscores. ``from`` is ``from_``.
"""

from ._batch import aggregate, stream
from ._dolphindb import TimeSeriesEngine, TimeSeriesEngineBuilder
from ._engine import Engine
from ._keywords import JobOptions, Options
from ._options import Aggregate, DoubtWarning, LateRowsWarning
from ._panewise import DataError, Error, JobError, SnapshotError, Table, __version__
from ._refresh import Refreshed, refresh
from ._rolling import rolling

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
    "SnapshotError",
    "Table",
    "TimeSeriesEngine",
    "TimeSeriesEngineBuilder",
    "__version__",
    "aggregate",
    "refresh",
    "rolling",
    "stream",
]
