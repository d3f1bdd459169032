"""Running a job over a whole table or over files."""

import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from . import _options, _panewise
from ._options import ArrowStream, DoubtWarning, Duration, Functions, LateRowsWarning, Metrics
from ._panewise import Table

Path = str | os.PathLike[str]
Data = ArrowStream | Path | Sequence[Path]

_READING = (
    "type", "types", "null", "input_format", "delimiter", "decimal", "encoding", "time_format", "merge_by",
    "source_column", "no_header", "columns", "skip_lines", "comment", "quote", "escape", "pad_rows", "on_error",
    "bad_output",
)  # fmt: skip


def _reading(options: dict[str, Any]) -> list[tuple[str, str]]:
    """Take the readers' options out of ``options``."""
    return [(name, text) for name in _READING for text in _options.texts(name, options.pop(name, None))]


def _source(data: Data) -> ArrowStream | Sequence[Path]:
    source = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(source, list | tuple) and not hasattr(source, "__arrow_c_stream__"):
        raise TypeError(f"{type(data).__name__} is neither paths nor an Arrow stream; if it is lazy, collect it first")
    return source


def _start(
    data: Data, options: dict[str, Any], *, sort: bool, reading: Sequence[tuple[str, str]] = ()
) -> _panewise.Run:
    threads, functions, probes = (options.pop(name, None) for name in ("threads", "functions", "probes"))
    reading = [*reading, *_reading(options)]
    job = _options.job(options, functions, unordered=True)
    return _panewise.Run(job, _source(data), None if probes is None else _source(probes), reading, sort, threads)


def _warn(run: _panewise.Run) -> None:
    for message, is_late in run.warnings():
        warnings.warn(message, LateRowsWarning if is_late else DoubtWarning, stacklevel=3)


def aggregate(
    data: Data,
    *,
    time: str | Sequence[str] | None = None,
    key: str | Sequence[str] | None = None,
    size: Duration | None = None,
    metrics: Metrics,
    sort: bool = True,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: Any,
) -> Table:
    """Compute ``metrics`` for each key and window of ``data``.

    Args:
        data: A table of pyarrow, Polars, DuckDB or pandas, which is not copied; or paths, globs or URLs.
        time: The event time: a column, an expression, or a date column and a time-of-day column.
        key: The columns to group by.
        size: The length of a window, such as ``"1m"`` or a ``timedelta``.
        metrics: SQL such as ``"avg(price) as mean"``, a list of such, or a dict from name to SQL.
        sort: Order the result by end and key, and not as the windows close.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.
        **options: Any other option of a job or of the readers, and the ``probes`` of a rolling job. An unstated
            ``lateness`` is unbounded.

    Raises:
        JobError: The job is wrong, or does not fit the data.
        DataError: The data cannot be read, or a metric failed on it.

    Warns:
        LateRowsWarning: Rows were dropped as late.
        DoubtWarning: The result rests on a guess, or lines were skipped.
    """
    named = {"time": time, "key": key, "size": size, "metrics": metrics, "threads": threads, "functions": functions}
    run = _start(data, named | options, sort=sort)
    table = run.collect()
    _warn(run)
    return table


def stream(data: Data, **options: Any) -> Iterator[Table]:
    """Like :func:`aggregate`, but yield batches of windows as they close.

    State a ``lateness``, or none closes before the input ends.
    """
    run = _start(data, options, sort=False)
    try:
        while (batch := run.next()) is not None:
            if len(batch):
                yield batch
        _warn(run)
    finally:
        run.close()
