"""A window for each row, in the rows' own order."""

from typing import TYPE_CHECKING, Any

from . import _options, _panewise
from ._batch import Request, running, warn
from ._frames import Columns, Data
from ._keywords import Duration, Metrics, Names, Options, documented, typed
from ._options import Functions
from ._panewise import Probes, Table
from ._results import with_categories

if TYPE_CHECKING:
    from typing_extensions import Unpack


@documented(Options)
def rolling(
    data: Data,
    *,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | tuple[Duration, Duration],
    metrics: Metrics,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[Options]",
) -> Table:
    """Compute ``metrics`` over a window for each probe, and return them in the probes' own order.

    The result has the time, the keys and the metrics. A probe that is late or skipped has null metrics.
    An unstated ``lateness`` is unbounded.

    Args:
        data: The events: a table, or paths. Without ``probes`` or ``at``, each is a probe too.
        time: The event time: a column, an expression, or a date column and a time-of-day column. By default it is
            a pandas frame's ``DatetimeIndex``.
        key: The columns to group by.
        size: How far a window reaches back, such as ``"1h"``, ``"20rows"`` or ``"unbounded"``; or two offsets
            from the probe's time, such as ``("-1s", "1s")``.
        metrics: As for :func:`aggregate`. A column outside any aggregate is the probe's own value.
        probes: The rows that get a window, if they are not those of ``data``.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.
    """
    if "rolling" in options:
        raise _panewise.JobError("the window is given as size here; leave rolling out")
    stated: dict[str, Any] = {"time": time, "key": key, "rolling": size, "metrics": metrics, **options}
    with typed(stated):
        request = Request(data, stated, functions)
        source = request.source(data if probes is None else probes)
        numbered = Probes(source, request.reading, request.job, probes is None)
        are_in_order = numbered.are_in_order(request.job)
        events: object = numbered.table() if probes is None else request.source(data)
        if probes is not None and are_in_order and isinstance(events, Columns):
            held = Probes(events, request.reading, request.job, False)
            events, are_in_order = held.table(), held.are_in_order(request.job)
        elif probes is not None:
            are_in_order = False

        numbering = request.options | {"metrics": [*_options.texts("metrics", metrics), Probes.ROW]}
        if are_in_order and stated.get("lateness") is None:
            # No row can be late, so none need wait for the end.
            numbering |= {"lateness": 0, "clock": "stream"}
        job = _options.job(numbering, functions, unordered=True)
        reading = request.reading
        if probes is None and not isinstance(source, Columns):
            # Files that are the only input have been read already. A type still says how text is ordered.
            read = {name.lower() for name in numbered.table().column_names}
            types = [text for option, text in reading if option in ("type", "types")]
            reading = [("type", text) for text in types if text.split("=")[0].strip().lower() in read]
        asked = None if probes is None else numbered.table()
        with running(_panewise.Run(job, events, asked, reading, False, True, threads)) as run:
            output = run.collect()
    warn(run)
    return with_categories(numbered.answers(output, request.job), job.get("key"), source)
