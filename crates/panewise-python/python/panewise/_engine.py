"""The streaming engine."""

import warnings
from datetime import date, time
from typing import TYPE_CHECKING

from . import _frames, _options, _panewise
from ._frames import Columns, Frame
from ._keywords import Duration, JobOptions, Metrics, Names, documented, typed
from ._options import Functions, LateRowsWarning
from ._panewise import DataError, Table
from ._results import with_categories

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Engine:
    """Takes batches of rows, and gives back the windows that they close.

    Attributes:
        late: The rows of the last push that were late; None before the first.
    """

    @documented(JobOptions)
    def __init__(
        self,
        schema: object,
        *,
        time: Names | None = None,
        key: Names | None = None,
        size: Duration | None = None,
        metrics: Metrics | None = None,
        threads: int = 1,
        functions: Functions | None = None,
        **options: "Unpack[JobOptions]",
    ) -> None:
        """The options are those of :func:`aggregate`, but without a ``lateness`` the rows must come in order.

        ``schema`` is an Arrow schema, such as ``table.schema`` of pyarrow or Polars, or a frame like those that will
        be pushed. Of a frame, only the columns that the job reads are kept.
        """
        stated = {"time": time, "key": key, "size": size, "metrics": metrics, **options}
        with typed(stated):
            job = _options.job(_options.with_time_index(stated, schema), functions, unordered=False)
            if not hasattr(schema, "__arrow_c_schema__"):
                schema = _panewise.schema_of(_frames.columns(schema, job.mentions))
            self._settings = job, schema, threads
            self._engine = _panewise.Engine(*self._settings, None)
            self._engine.check_live()
        self.late: Table | None = None
        self._names = set(self._engine.column_names())
        self._pushed = Columns(None)

    def _result(self, table: Table) -> Table:
        return with_categories(table, self._settings[0].get("key"), self._pushed)

    def push(self, data: Frame) -> Table:
        """Take in rows and return the windows that they close. The late ones are in ``late``.

        Under a stated ``lateness`` they give a warning. Otherwise they raise ``DataError``, after the other rows have
        been taken in; the engine stays usable, and the next call returns the windows.

        Columns are matched by name, and cast where nothing is lost. Those that the job does not read may be missing.
        If it is interrupted, ``stats()["rows"]`` tells how far it got, and the next call returns the windows.
        """
        columns = _frames.columns(data, self._names.__contains__)
        self._pushed = Columns(None, categories=columns.categories)
        self.late, refusal = self._engine.push(columns.alone())
        if refusal is not None:
            raise DataError(refusal)
        if len(self.late):
            warnings.warn("rows were late and dropped; see Engine.late, or raise lateness", LateRowsWarning, 2)
        return self._result(self._engine.output())

    def flush(self) -> Table:
        """End the input, and return all open windows."""
        self._engine.flush()
        return self._result(self._engine.output())

    def advance_watermark(self, to: int | str | date | time) -> Table:
        """Close the windows that end by ``to``: a time, or an integer in the time column's unit."""
        ticks = to if isinstance(to, int) else self._engine.parse_time(_options.text(to))
        return self._result(self._engine.advance_watermark(ticks))

    def tick(self) -> Table:
        """Return what is due by the wall clock, under ``system_time`` or ``update``."""
        return self._result(self._engine.tick())

    def purge_keys(self, filter: str) -> Table:
        """Close and free the keys for which ``filter``, SQL over the key columns, is true."""
        return self._result(self._engine.purge_keys(filter))

    def snapshot(self) -> bytes:
        """All state, for :meth:`restore`."""
        return self._engine.snapshot()

    def restore(self, snapshot: bytes) -> "Engine":
        """Replace the state with that of a snapshot of the same job, and return this engine."""
        self._engine = _panewise.Engine(*self._settings, snapshot)
        return self

    def stats(self) -> dict[str, int]:
        """Counts of rows: all, and those late, skipped, duplicate or unmatched, and of its windows and keys."""
        return self._engine.stats()
