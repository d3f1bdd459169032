"""The streaming engine."""

import warnings
from datetime import date, time
from typing import Any

from . import _options, _panewise
from ._options import ArrowStream, DoubtWarning, Functions, LateRowsWarning
from ._panewise import Table


class Engine:
    """Takes batches of rows, and gives back the windows that they close.

    ``schema`` is an Arrow schema, such as ``table.schema`` of pyarrow or Polars. ``options`` are those
    of :func:`aggregate`, but an unstated ``lateness`` is 0.

    Attributes:
        late: The rows of the last push that were late; None before the first.
    """

    def __init__(self, schema: object, *, threads: int = 1, functions: Functions | None = None, **options: Any) -> None:
        self._settings = _options.job(options, functions, unordered=False), schema, threads
        self._engine = _panewise.Engine(*self._settings, None)
        self.late: Table | None = None
        self._warned: set[str] = set()

    def push(self, data: ArrowStream) -> Table:
        """Take in rows and return the windows that they close. Late rows raise a warning, and are in ``late``.

        If it is interrupted, ``stats()["rows"]`` tells how far it got, and the next call returns the windows.
        """
        self.late = self._engine.push(data)
        if len(self.late):
            warnings.warn("rows were late and dropped; see Engine.late, or raise lateness", LateRowsWarning, 2)
        for message in self._engine.warnings():
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, DoubtWarning, 2)
        return self._engine.output()

    def flush(self) -> Table:
        """End the input, and return all open windows."""
        self._engine.flush()
        return self._engine.output()

    def advance_watermark(self, to: int | str | date | time) -> Table:
        """Close the windows that end by ``to``: a time, or an integer in the time column's unit."""
        return self._engine.advance_watermark(to if isinstance(to, int) else self._engine.parse_time(_options.text(to)))

    def tick(self) -> Table:
        """Return what is due by the wall clock, under ``system_time`` or ``update``."""
        return self._engine.tick()

    def purge_keys(self, filter: str) -> Table:
        """Close and free the keys for which ``filter``, SQL over the key columns, is true."""
        return self._engine.purge_keys(filter)

    def snapshot(self) -> bytes:
        """All state, for :meth:`restore`."""
        return self._engine.snapshot()

    def restore(self, snapshot: bytes) -> "Engine":
        """Replace the state with that of a snapshot of the same job, and return this engine."""
        self._engine = _panewise.Engine(*self._settings, snapshot)
        return self

    def stats(self) -> dict[str, int]:
        """The counts ``rows``, ``late_rows``, ``skipped_rows``, ``windows`` and ``keys_held``."""
        return self._engine.stats()
