"""The streaming engine."""

import warnings
from collections.abc import Mapping
from datetime import date, datetime, time
from typing import TYPE_CHECKING, Any, overload

from . import _frames, _job_file, _options, _panewise
from ._errors import DataError, LateRowsWarning, WrongTypeError
from ._frames import Columns, Frame
from ._keywords import Duration, JobOptions, Metrics, Names, Path, ReadOptions, documented, typed
from ._options import Functions
from ._panewise import Table
from ._results import with_categories

if TYPE_CHECKING:
    from typing_extensions import Unpack

Row = dict[str, Any]

_TYPES: dict[type, str] = {bool: "bool", int: "int", float: "float", str: "text", bytes: "binary"}
_TYPES |= {datetime: "timestamp[us]", date: "date", time: "time"}


def _declared(schema: Mapping[str, object]) -> Table:
    """The schema that a dict of types stands for."""
    columns = []
    for name, kind in schema.items():
        text = _TYPES.get(kind) if isinstance(kind, type) else kind
        if not isinstance(text, str):
            examples = "float, str, datetime, 'timestamp[us, UTC]' or 'decimal(10, 2)'"
            raise WrongTypeError(f"the schema has {kind!r} for {name!r}; give a type such as {examples}")
        columns.append((name, text))
    return _panewise.declared_schema(columns)


def _report_late(refusal: str | None, stacklevel: int) -> None:
    if refusal is not None:
        raise DataError(refusal)
    warnings.warn("rows were late and dropped; see Engine.late, or raise lateness", LateRowsWarning, stacklevel + 1)


class Engine:
    """Takes rows as dicts or in batches, and gives back the windows that they close.

    Attributes:
        late: The rows of the last push that were late, as dicts if they came so; None before the first.
    """

    @documented(JobOptions)
    def __init__(
        self,
        schema: object,
        *,
        job: Path | None = None,
        time: Names | None = None,
        key: Names | None = None,
        size: Duration | None = None,
        metrics: Metrics | None = None,
        threads: int = 1,
        functions: Functions | None = None,
        **options: "Unpack[JobOptions]",
    ) -> None:
        """The options are those of :func:`aggregate`, but without a ``lateness`` the rows must come in order.

        ``schema`` is a dict of types, such as ``{"ts": datetime, "user": str, "price": "decimal(10, 2)"}``; an Arrow
        schema, such as ``table.schema`` of pyarrow or Polars; or a frame like those that will be pushed, of which only
        the columns that the job reads are kept.
        """
        stated = {"job": job, "time": time, "key": key, "size": size, "metrics": metrics, **options}
        with typed(stated):
            keywords = _job_file.merged(stated, ReadOptions.__annotations__)
            # A job file's look-up tables are read as the command reads them.
            reading = _options.taken(keywords.options, sorted(keywords.of_file & ReadOptions.__annotations__.keys()))
            with_time = _options.with_time_index(keywords.options, schema)
            built = _options.job(with_time, functions, unordered=False, reading=reading)
            if not hasattr(schema, "__arrow_c_schema__"):
                schema = (
                    _declared(schema)
                    if isinstance(schema, Mapping)
                    else _panewise.schema_of(_frames.columns(schema, built.mentions))
                )
            self._settings = built, schema, threads
            self._engine = _panewise.Engine(*self._settings, None)
            self._engine.check_live()
        self.late: Table | list[Row] | None = None
        self._names = set(self._engine.column_names())
        self._pushed = Columns(None)

    def _result(self, table: Table) -> Table:
        return with_categories(table, self._settings[0].get("key"), self._pushed)

    @overload
    def push(self, data: Row | list[Row]) -> list[Row]: ...

    @overload
    def push(self, data: Frame) -> Table: ...

    def push(self, data: Row | list[Row] | Frame) -> list[Row] | Table:
        """Take in rows and return the windows that they close: as dicts for a dict or a list of them, and as a table
        for a frame. The late rows are in ``late``.

        Under a stated ``lateness`` they give a warning. Otherwise they raise ``DataError``, after the other rows have
        been taken in; the engine stays usable, and the next call returns the windows.

        Columns are matched by name, and cast where nothing is lost. Those that the job does not read may be missing.
        If it is interrupted, ``stats()["rows"]`` tells how far it got, and the next call returns the windows.
        """
        if not isinstance(data, (dict, list)):
            return self._push_frame(data)
        rows = [data] if isinstance(data, dict) else data
        windows, late, refusal = self._engine.push_rows(rows)
        if windows is not None:
            self.late = []
            return windows
        self.late = [rows[place] for place in late]
        _report_late(refusal, 2)
        return self._engine.output().to_dicts()

    def _push_frame(self, data: Frame) -> Table:
        columns = _frames.columns(data, self._names.__contains__)
        self._pushed = Columns(None, categories=columns.categories)
        self.late, refusal = self._engine.push(columns.alone())
        if len(self.late):
            _report_late(refusal, 3)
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

    def restore(self, snapshot: bytes, *, changed: bool = False) -> "Engine":
        """Replace the state with that of a snapshot of the same job, and return this engine.

        With ``changed``, the job may differ as a checkpoint's may: a new metric is null in the windows that were open.
        """
        self._engine = _panewise.Engine(*self._settings, snapshot, changed)
        return self

    def stats(self) -> dict[str, int]:
        """Counts of rows: all, and those late, skipped, duplicate or unmatched, and of its windows and keys."""
        return self._engine.stats()
