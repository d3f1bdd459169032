"""Running a job over a whole table or over files."""

import atexit
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from . import _frames, _options, _panewise
from ._frames import Data
from ._keywords import Duration, Metrics, Names, Options, ReadOptions, documented, typed
from ._options import DoubtWarning, Functions, LateRowsWarning
from ._panewise import Table
from ._results import with_categories

if TYPE_CHECKING:
    from typing_extensions import Unpack

Reading = Sequence[tuple[str, str]]

_OPEN_RUNS: "weakref.WeakSet[_panewise.Run]" = weakref.WeakSet()


@atexit.register
def _close_runs() -> None:
    """A stream that was left half-way must not call into an interpreter that is shutting down."""
    for run in list(_OPEN_RUNS):
        run.close()


class Request:
    """A job and its readers' options, from the keywords of a call."""

    def __init__(
        self, data: Data, probes: Data | None, options: Mapping[str, Any], functions: Functions | None
    ) -> None:
        self.options = _options.with_time_index(options, data)
        if options.get("time") is None and options.get("probe_time") is None and probes is not None:
            self.options["probe_time"] = _frames.time_index(probes)
        stated = [(name, self.options.pop(name, None)) for name in ReadOptions.__annotations__]
        self.reading: Reading = [(name, text) for name, value in stated for text in _options.texts(name, value)]
        self.job = _options.job(self.options, functions, unordered=True, reading=self.reading)
        self.options = _options.with_tables(self.options, self.job)
        self._data, self._probes = data, probes

    def _source(self, data: Data, job: _panewise.Job) -> object:
        # That side knows no *, which stands for columns and not for an index.
        without_star = self.job.side(False)

        def is_read(column: str, job: _panewise.Job) -> bool:
            return job.mentions(column) or any(column.lower() in text.lower() for _, text in self.reading)

        return _frames.source(data, partial(is_read, job=job), partial(is_read, job=without_star))

    def events(self) -> object:
        """The only input, or that of the events."""
        return self._source(self._data, self.job if self._probes is None else self.job.side(False))

    def probes(self) -> object | None:
        return None if self._probes is None else self._source(self._probes, self.job)


@contextmanager
def running(run: _panewise.Run) -> Iterator[_panewise.Run]:
    """However the block ends, the run's threads end with it."""
    _OPEN_RUNS.add(run)
    try:
        yield run
    finally:
        run.close()


def warn(run: _panewise.Run) -> None:
    for message, is_late in run.warnings():
        warnings.warn(message, LateRowsWarning if is_late else DoubtWarning, stacklevel=3)


@documented(Options)
def aggregate(
    data: Data,
    *,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics,
    sort: bool = True,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[Options]",
) -> Table:
    """Compute ``metrics`` for each key and window of ``data``. An unstated ``lateness`` is unbounded.

    Args:
        data: A table of pyarrow, Polars, DuckDB or pandas, which may be lazy; or paths, globs or URLs.
        time: The event time: a column, an expression, or a date column and a time-of-day column. By default it is
            a pandas frame's ``DatetimeIndex``.
        key: The columns to group by.
        size: The length of a window, such as ``"1m"`` or a ``timedelta``.
        metrics: SQL such as ``"avg(price) as mean"``, a list of such, or a dict from name to SQL.
        sort: Order the result by end and key, and not as the windows close.
        probes: In a rolling job, the rows that get a window.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.

    Raises:
        JobError: The job is wrong, or does not fit the data.
        TypeError: A keyword does not exist, or a value has the wrong type.
        DataError: The data cannot be read, or a metric failed on it.

    Warns:
        LateRowsWarning: Rows were dropped as late.
        DoubtWarning: Lines were skipped under ``on_error="skip"``.
    """
    stated = {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        request = Request(data, probes, stated, functions)
        events, asked = request.events(), request.probes()
        with running(_panewise.Run(request.job, events, asked, request.reading, sort, True, threads)) as run:
            table = run.collect()
    warn(run)
    return with_categories(table, request.job.get("key"), asked, events)


@documented(Options)
def stream(
    data: Data,
    *,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[Options]",
) -> Iterator[Table]:
    """Like :func:`aggregate`, but yield batches of windows as they close.

    State a ``lateness``, or none closes before the input ends.
    """
    stated = {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        request = Request(data, probes, stated, functions)
        events, asked = request.events(), request.probes()
        with running(_panewise.Run(request.job, events, asked, request.reading, False, False, threads)) as run:
            while (batch := run.next()) is not None:
                if len(batch):
                    yield with_categories(batch, request.job.get("key"), asked, events)
    warn(run)
