"""Running a job for its windows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._errors import JobError
from ._frames import Data
from ._keywords import Duration, Metrics, Names, Options, Path, documented, typed
from ._options import Functions, text
from ._panewise import Delivery, Table
from ._request import Call, running, stats_of, warn
from ._results import with_categories, with_stats

if TYPE_CHECKING:
    from typing_extensions import Unpack


@documented(Options)
def aggregate(
    data: Data | None = None,
    *,
    job: Path | None = None,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    sort: bool = True,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[Options]",
) -> Table:
    """Compute ``metrics`` for each key and window of ``data``. An unstated ``lateness`` is unbounded.

    Args:
        data: A table of pyarrow, Polars, DuckDB or pandas, which may be lazy; or paths, globs or URLs.
        job: A job file. Keywords replace its options, and its outputs and checkpoint are passed over.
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
    stated: dict[str, object] = {"data": data, "probes": probes, "job": job, "threads": threads}
    stated |= {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        call = Call(stated, functions)
        if call.follows_a_topic():
            raise JobError(
                "a topic has no end, so this would never return; give stop_at_end=True, or use stream or run"
            )
        call.settings.append(("sort", text(bool(sort))))
        request = call.request()
        with running(request, Delivery.Collected, call.progress) as run:
            table = run.collect()
    warn(run)
    return with_stats(with_categories(table, call.job.get("key"), request.probes, request.data), stats_of(run))


@documented(Options)
def stream(
    data: Data | None = None,
    *,
    job: Path | None = None,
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

    State a ``lateness``, or none closes before the input ends. For a topic that is followed, it is 0 by default.
    """
    stated: dict[str, object] = {"data": data, "probes": probes, "job": job, "threads": threads}
    stated |= {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        call = Call(stated, functions)
        request = call.request()
        # What the caller prints of each batch would be mixed with it, so it is shown only if asked for.
        with running(request, Delivery.Streamed, call.progress or False) as run:
            while (batch := run.next()) is not None:
                if len(batch):
                    yield with_categories(batch, call.job.get("key"), request.probes, request.data)
    warn(run)
