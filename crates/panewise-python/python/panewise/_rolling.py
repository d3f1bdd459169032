"""A window for each row, in the rows' own order."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _options
from ._errors import DataError, JobError
from ._frames import Columns, Data, detached, index_of
from ._keywords import Duration, Metrics, Names, Options, documented, typed
from ._options import Functions
from ._panewise import Delivery, Probes, Run, Table
from ._request import Call, Request, Stated, running, warn
from ._results import with_categories, with_index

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
    If the probes are a pandas frame, ``to_pandas()`` gives the result their index.
    An unstated ``lateness`` is unbounded.

    Args:
        data: The events: a table, or paths. Without ``probes`` or ``at``, each is a probe too.
        time: The event time: a column, an expression, or a date column and a time-of-day column. By default it is
            a pandas frame's ``DatetimeIndex``.
        key: The columns to group by.
        size: How far a window reaches back, such as ``"1h"``, ``"20rows"`` or ``"unbounded"``; or two offsets
            from the probe's time, such as ``("-1s", "1s")``.
        metrics: As for :func:`aggregate`. A column outside any aggregate is the probe's own value, and
            ``"*"`` is all of its other columns.
        probes: The rows that get a window, if they are not those of ``data``.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.
    """
    if "rolling" in options:
        raise JobError("the window is given as size here; leave rolling out")
    if options.get("then") or "job" in options:
        raise JobError(
            "this gives a row for each probe, so it has no later stages or job file; use aggregate(rolling=...)"
        )
    stated: dict[str, Any] = {"data": data, "probes": probes, "threads": threads}
    stated |= {"time": time, "key": key, "rolling": size, "metrics": metrics, **options}
    with typed(stated):
        call = Call(stated, functions)
        job = call.job if probes is None else call.job.side(True)
        source = call.events() if probes is None else call.probes()
        if call.has("bad_output") and not isinstance(source, Columns):
            raise JobError("this cannot save the bad lines of its probes; for bad_output, use aggregate(rolling=...)")
        index = index_of(data if probes is None else probes)
        if index is not None and isinstance(source, Columns):
            # The result shares its time and keys with the probes.
            leading = " ".join(job.get("time") + job.get("key")).lower()
            source = detached(source, lambda name: name.lower() in leading)
        numbered = Probes(source, call.reading, job, probes is None)
        runner = _Runner(call, functions)
        if probes is None:
            output, run = runner.alone(numbered, isinstance(source, Columns))
        else:
            output, run = runner.joined(call.events(), numbered)
    warn(run)
    result = with_categories(output, job.get("key"), source)
    if index is not None and job.get("at"):
        index = index.take(numbered.chosen_rows(job))
    return with_index(result, index)


# Under these, a probe is likely to get no row.
_DROPPING = ("where", "probe_where", "having", "dedupe", "from", "until")


@dataclass
class _Runner:
    """Runs a job with the least waiting that its rows allow. Each way gives the same answers."""

    call: Call
    functions: Functions | None

    def _run(
        self, events: object, probes: Probes, reading: Stated, *, is_numbered: bool = True, **clocks: object
    ) -> tuple[Table, Run]:
        """A row for each probe, in their order. Without ``events``, the probes are the only input."""
        options = _options.with_tables(self.call.options, self.call.job) | clocks
        if is_numbered:
            options["metrics"] = [*_options.texts("metrics", options["metrics"]), Probes.ROW]
        job = _options.job(options, self.functions, unordered="clock" not in clocks)
        rows = probes.table(is_numbered)
        data, apart = (rows, None) if events is None else (events, rows)
        with running(
            Request(job, data, apart, reading, self.call.settings), Delivery.Collected, self.call.progress
        ) as run:
            answers = probes.answers(run, self.call.job if events is None else self.call.job.side(True))
        if answers is None:
            # Only their numbers can tell which probes were left out.
            return self._run(events, probes, reading, is_numbered=True, **clocks)
        return answers, run

    def _waits_for_all(self) -> bool:
        return self.call.options.get("lateness") is None

    def _in_order(self, events: object, probes: Probes, reading: Stated) -> tuple[Table, Run]:
        """No row can be late, so none need wait for the end, and the answers come in the probes' order."""
        metrics = _options.texts("metrics", self.call.options["metrics"])
        is_numbered = any(map(self.call.job.get, _DROPPING)) or "*" in map(str.strip, metrics)
        return self._run(events, probes, reading, is_numbered=is_numbered, lateness=0, clock="stream")

    def alone(self, rows: Probes, is_frame: bool) -> tuple[Table, Run]:
        reading = self.call.reading
        if not is_frame:
            # The files have been read already. A type still says how text is ordered.
            read = {name.lower() for name in rows.table(False).column_names}
            types = [text for option, text in reading if option in ("type", "types")]
            reading = [("type", text) for text in types if text.split("=")[0].strip().lower() in read]
        if self._waits_for_all():
            if rows.are_in_order(self.call.job):
                return self._in_order(None, rows, reading)
            # Each key's own rows are in order in most frames. If not, the first that is late ends this try.
            with suppress(DataError):
                return self._run(None, rows, reading, clock="key")
        return self._run(None, rows, reading)

    def joined(self, events: object, probes: Probes) -> tuple[Table, Run]:
        job, reading = self.call.job, self.call.reading
        if self._waits_for_all() and isinstance(events, Columns) and probes.are_in_order(job.side(True)):
            held = Probes(events, reading, job.side(False), False)
            events = held.table(False)
            if held.are_in_order(job.side(False)):
                return self._in_order(events, probes, reading)
        return self._run(events, probes, reading)
