"""A window for each row, in the rows' own order."""

from collections.abc import Sequence
from typing import Any

from . import _options, _panewise
from ._batch import Data, _reading, _source, _start, _warn
from ._options import Duration, Functions, Metrics
from ._panewise import Probes, Table


def rolling(
    data: Data,
    *,
    time: str | Sequence[str],
    key: str | Sequence[str] | None = None,
    size: Duration | tuple[Duration, Duration],
    metrics: Metrics,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: Any,
) -> Table:
    """Compute ``metrics`` over a window for each probe, and return them in the probes' own order.

    The result has the time, the keys and the metrics. A probe that is late or skipped has null metrics.

    Args:
        data: The events: a table, or paths. Without ``probes`` or ``at``, each is a probe too.
        time: The event time: a column, an expression, or a date column and a time-of-day column.
        key: The columns to group by.
        size: How far a window reaches back, such as ``"1h"``, ``"20rows"`` or ``"unbounded"``; or two offsets
            from the probe's time, such as ``("-1s", "1s")``.
        metrics: As for :func:`aggregate`. A column outside any aggregate is the probe's own value.
        probes: The rows that get a window, if they are not those of ``data``.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.
        **options: Any other option of a job or of the readers. An unstated ``lateness`` is unbounded.
    """
    if "rolling" in options:
        raise _panewise.JobError("the window is given as size here; leave rolling out")
    stated = {"time": time, "key": key, "rolling": size, "metrics": _options.texts("metrics", metrics)} | options
    reading = _reading(stated)
    job = _options.job(stated, functions, unordered=True)
    numbered = Probes(_source(data if probes is None else probes), reading, job, probes is None)
    are_in_order = numbered.are_in_order(job)
    if probes is None:
        data = numbered.table()
        reading = []
    elif are_in_order and not isinstance(_source(data), list | tuple):
        events = Probes(data, reading, job, False)
        data, are_in_order = events.table(), events.are_in_order(job)
    else:
        are_in_order = False
    if are_in_order and stated.get("lateness") is None:
        # No row can be late, so none need wait for the end.
        stated |= {"lateness": 0, "clock": "stream"}

    stated["metrics"] = [*_options.texts("metrics", metrics), Probes.ROW]
    stated |= {"threads": threads, "functions": functions, "probes": None if probes is None else numbered.table()}
    run = _start(data, stated, sort=False, reading=reading)
    output = run.collect()
    _warn(run)
    return numbered.answers(output, job)
