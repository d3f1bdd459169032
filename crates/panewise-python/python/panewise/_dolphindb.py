"""DolphinDB's time-series engine."""

import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _options, _panewise
from ._errors import LateRowsWarning
from ._frames import ArrowStream
from ._panewise import Table

Sink = tuple[object, Callable[[Table], object]]

_TIMED = ("use_system_time", "update_time", "key_purge_freq_in_sec")


@dataclass(frozen=True)
class TimeSeriesEngineBuilder:
    """The parameters of a :class:`TimeSeriesEngine`."""

    _arguments: tuple[str, object, list[int], int, list[list[str]], dict[str, Any]]

    def submit(self) -> "TimeSeriesEngine":
        """Check the parameters and start the engine, from its snapshot if there is one."""
        timed = any(self._arguments[-1].get(name) for name in _TIMED)
        return TimeSeriesEngine(_panewise.TimeSeriesEngine(*self._arguments), timed=timed)


class TimeSeriesEngine:
    """An engine with DolphinDB's parameters, defaults and output layout. It never flushes by itself."""

    engine_type = "TimeSeriesEngine"

    def __init__(self, native: _panewise.TimeSeriesEngine, *, timed: bool) -> None:
        self._engine = native
        if timed:
            stop = threading.Event()
            timer = threading.Thread(target=native.tick_until, args=(stop.wait,), name="panewise-timer", daemon=True)
            timer.start()
            # This also runs at exit, before the interpreter that the handlers need is taken apart.
            weakref.finalize(self, _stop_timer, timer, stop)

    @staticmethod
    def create(
        name: str,
        table_schema: object,
        outputs: Sink | list[Sink] | None,
        window_size: int | Sequence[int],
        step: int,
        metrics: str | Sequence[str] | Sequence[Sequence[str]],
        **parameters: Any,
    ) -> TimeSeriesEngineBuilder:
        """Describe an engine. Sizes are integers in the time column's unit.

        An output is an Arrow schema and a function that takes a table. With several window sizes,
        ``metrics`` has an entry for each. ``parameters`` are the rest of DolphinDB's, such as
        ``time_col``, ``key_col``, ``fill`` and ``output_handler``.
        """
        given = {key: value for key, value in parameters.items() if value is not None}
        for key in given.keys() & {"time_col", "key_col", "fill"}:
            given[key] = _options.texts(key, given[key])
        if "functions" in given:
            given["functions"] = _options.native_functions(given["functions"])
        given["outputs"] = [outputs] if isinstance(outputs, tuple) else outputs or []
        sizes = [window_size] if isinstance(window_size, int) else list(window_size)
        groups = [_options.texts("metrics", group) for group in ([metrics] if isinstance(metrics, str) else metrics)]
        if len(sizes) == 1:
            groups = [[metric for group in groups for metric in group]]
        return TimeSeriesEngineBuilder((name, table_schema, sizes, step, groups, given))

    def append(self, data: ArrowStream) -> None:
        """Take in rows, and deliver the windows that they close."""
        late = self._engine.late_rows()
        self._engine.append(data)
        if self._engine.late_rows() > late:
            warnings.warn("rows were late and dropped; raise accepted_delay to keep them", LateRowsWarning, 2)

    @property
    def stat(self) -> dict[str, Any]:
        """Its counts, memory, last error and snapshot position. A handler sees them as before its rows came."""
        return self._engine.stat()


def _stop_timer(timer: threading.Thread, stop: threading.Event) -> None:
    stop.set()
    if timer is not threading.current_thread():
        timer.join()
