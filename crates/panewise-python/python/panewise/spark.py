"""Panewise on Apache Spark, with the same answer as one machine.

Rows are shuffled by key, sorted within each partition, and streamed through one engine for each.
What an engine cannot see of other keys, the stream's clock and first time, is worked out beforehand.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import TaskContext
from pyspark.sql import Column, DataFrame, types
from pyspark.sql import functions as sql
from pyspark.sql.pandas.types import from_arrow_schema

from . import _options, _panewise
from ._errors import DataError, JobError
from ._keywords import Duration, JobOptions, Metrics, Names, declared, documented, typed
from ._options import Functions

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["aggregate", "late_rows"]

OrderBy = str | Column | Sequence[str | Column] | None
Batches = Iterator[pa.RecordBatch]

_TICKS, _CLOCK, _ORDER, _KEY = (f"__panewise_{name}" for name in ("ticks", "clock", "order", "key"))
_TEXT = (types.StringType, types.CharType, types.VarcharType)
_NEVER = int(np.iinfo(np.int64).min)


@documented(JobOptions)
def aggregate(
    df: DataFrame,
    order_by: OrderBy = None,
    *,
    partitions: int | None = None,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    functions: Functions | None = None,
    **job: "Unpack[JobOptions]",
) -> DataFrame:
    """The windows of ``df``: as a set of rows, what one machine gives for the same sequence.

    Args:
        df: The rows.
        order_by: The columns that give their order of arrival. Without it they are taken in event-time order.
        partitions: How many engines run; by default ``spark.sql.shuffle.partitions``.

    The other options are those of :func:`panewise.aggregate`, but for those that read the wall clock.
    """
    options = {"time": time, "key": key, "size": size, "metrics": metrics, **job}
    with typed(options):
        return _run(df, order_by, partitions, options, functions, late=False)


@documented(JobOptions)
def late_rows(
    df: DataFrame,
    order_by: OrderBy = None,
    *,
    partitions: int | None = None,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    functions: Functions | None = None,
    **job: "Unpack[JobOptions]",
) -> DataFrame:
    """The rows that :func:`aggregate` drops as late. They are data, so a retried task counts them once."""
    options = {"time": time, "key": key, "size": size, "metrics": metrics, **job}
    with typed(options):
        return _run(df, order_by, partitions, options, functions, late=True)


@dataclass
class _Task:
    """What each partition needs. It is pickled, so it holds the options and not the job."""

    options: dict[str, Any]
    functions: Functions | None
    columns: pa.Schema
    first_time: int | None = None
    last_clock: int | None = None
    is_in_order: bool = False

    def job(self) -> _panewise.Job:
        return _options.job(self.options, self.functions, unordered=not self.is_in_order)

    def rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Spark labels timestamps with its session's zone, which must not change the result."""
        return batch.select(self.columns.names).cast(self.columns)

    def engine(self) -> _panewise.Engine:
        return _panewise.Engine(self.job(), self.columns, 1, None)

    def stamp(self, batches: Batches) -> Batches:
        engine = self.engine()
        for batch in batches:
            yield batch.append_column(_TICKS, pa.array(engine.event_times(self.rows(batch))))

    def add_keys(self, keys: pa.Schema, batches: Batches) -> Batches:
        """Append the keys as the engine computes them, since Spark's functions of the same names may differ."""
        engine = self.engine()
        for batch in batches:
            values = [pa.array(key).cast(field.type) for key, field in zip(engine.keys(self.rows(batch)), keys)]
            yield pa.RecordBatch.from_arrays([*batch.columns, *values], [*batch.schema.names, *keys.names])

    def run(self, batches: Batches, output: pa.Schema, *, late: bool) -> Batches:
        engine = self.engine()

        def windows() -> Iterator[pa.RecordBatch]:
            while (closed := engine.next_output()) is not None:
                yield from () if late else pa.table(closed).cast(output).to_batches()

        if self.first_time is not None:
            engine.set_first_time(self.first_time)
        for batch in batches:
            dropped, refusal = engine.push(self.rows(batch))
            if refusal is not None and not late:
                raise DataError(refusal)
            if late:
                yield from pa.table(dropped).select(output.names).cast(output).to_batches()
            yield from windows()
        if self.last_clock is not None:
            engine.advance_clock(self.last_clock)
            yield from windows()
        engine.flush()
        yield from windows()


def _column(name: str) -> Column:
    return sql.col("`" + name.replace("`", "``") + "`")


def _storable(kind: pa.DataType) -> pa.DataType:
    """The type in which Spark can hold a result without loss."""
    if pa.types.is_timestamp(kind):
        return pa.int64() if kind.unit == "ns" else pa.timestamp("us", kind.tz and "UTC")
    return pa.decimal128(20, 0) if kind == pa.uint64() else kind


def _arrow_field(df: DataFrame, name: str) -> pa.Field:
    if df.columns.count(name) > 1:
        raise JobError(f"the input has two columns named {name!r}; rename or drop one")
    try:
        field = df.select(_column(name)).limit(0).toArrow().field(0)
    except TypeError as error:
        raise JobError(f"Spark cannot hand over the column {name!r}: {error}; cast or drop it") from None
    return field.with_type(_storable(field.type))


def _arrow_schema(df: DataFrame, wanted: set[str]) -> pa.Schema:
    """The ``wanted`` columns, and the names of the others for a message to offer."""
    names = dict.fromkeys(df.columns)
    unread = [pa.field(name, pa.null()) for name in names if name not in wanted]
    return pa.schema([*(_arrow_field(df, name) for name in names if name in wanted), *unread])


def _by_value(df: DataFrame, names: Sequence[str]) -> list[Column]:
    """An order in which only equal rows tie, so that no shuffle can change the result."""
    kinds = {name: df.schema[name].dataType for name in names}
    # Spark takes 0.0 for -0.0 and, under a collation, "a" for "A". It cannot order maps at all.
    loose = types.FloatType | types.DoubleType | types.ArrayType | types.StructType | types.MapType
    spelled = [
        _column(name).cast("string").cast("binary")
        for name, kind in kinds.items()
        if isinstance(kind, loose) or (isinstance(kind, types.StringType) and kind != types.StringType())
    ]
    return [*(_column(name) for name, kind in kinds.items() if not isinstance(kind, types.MapType)), *spelled]


def _with_order(df: DataFrame, order_by: OrderBy, kept: list[str], read: list[str]) -> tuple[DataFrame, list[str]]:
    """The ``kept`` columns and some more, by which the rows ascend in the stated order; and the names of those."""
    stated = [] if order_by is None else [order_by] if isinstance(order_by, str | Column) else list(order_by)
    order = [_column(by) if isinstance(by, str) else by for by in stated]
    # A column with a direction has no value to keep, so the rows are sorted once more, and numbered.
    if any(re.search(r" (ASC|DESC) NULLS (FIRST|LAST)'>$", repr(by)) for by in order):
        df, order = df.orderBy(*order, *_by_value(df, read)), [sql.monotonically_increasing_id()]
    names = [f"{_ORDER}{index}" for index in range(len(order))]
    return df.select(*map(_column, kept), *(by.alias(name) for by, name in zip(order, names))), names


def _with_column(df: DataFrame, name: str) -> types.StructType:
    return types.StructType([*df.schema.fields, types.StructField(name, types.LongType())])


def _with_stream_clock(df: DataFrame, order: list[Column], task: _Task) -> DataFrame:
    """Add the greatest time before each row: a maximum for each range of the order, then a prefix of those."""
    # The ranges come from sampling, so they are pinned for both passes to see the same.
    ranges = df.repartitionByRange(*order).sortWithinPartitions(*order).localCheckpoint()

    def summarise(batches: Batches) -> Batches:
        ends = [(t[0].as_py(), pc.max(t).as_py()) for batch in batches if len(t := batch[_TICKS].drop_null())]
        if ends:
            yield pa.record_batch({"range": [_partition()], "first": [ends[0][0]], "last": [max(e[1] for e in ends)]})

    summary = sorted(ranges.select(_TICKS).mapInArrow(summarise, "range long, first long, last long").collect())
    maxima = [(row[0], row[2]) for row in summary]
    if summary:
        task.first_time, task.last_clock = summary[0][1], max(last for _, last in maxima)

    def add_clock(batches: Batches) -> Batches:
        clock = max((last for index, last in maxima if index < _partition()), default=_NEVER)
        for batch in batches:
            clocks = np.maximum.accumulate(np.append(np.int64(clock), batch[_TICKS].fill_null(_NEVER).to_numpy()))
            clock = clocks[-1]
            yield batch.append_column(_CLOCK, pa.array(clocks[:-1]))

    return ranges.mapInArrow(add_clock, _with_column(ranges, _CLOCK))


def _partition() -> int:
    context = TaskContext.get()
    return context.partitionId() if context else 0


def _with_collected_lookups(options: dict[str, Any]) -> dict[str, Any]:
    """``options``, with each look-up table that is one of Spark's brought to the driver."""

    def collected(name: str, value: object) -> object:
        if declared(name) != "lookup":
            return value
        return [table.toArrow() if isinstance(table, DataFrame) else table for table in _options.lookups(value)]

    first, *later = ({name: collected(name, value) for name, value in s.items()} for s in _options.stages(options))
    return {**first, "then": later}


def _run(
    df: DataFrame,
    order_by: OrderBy,
    partitions: int | None,
    options: dict[str, Any],
    user_functions: Functions | None,
    *,
    late: bool,
) -> DataFrame:
    for name in ("system_time", "elapsed", "clock_column"):
        if any(stage.get(name) for stage in _options.stages(options)):
            raise JobError(f"{name} cannot give the same answer on a cluster as on one machine; leave it out")
    options = _with_collected_lookups(options)
    job = _options.job(options, user_functions, unordered=True)
    if (cause := job.spanning_keys()) is not None:
        raise JobError(
            f"{cause}, and on Spark each engine has only some; run what comes before it here, and then that on"
            " the result, with another call or with Spark's own window functions"
        )
    # The workers may not see the driver's files.
    options = _options.with_tables(options, job)
    task = _Task(
        options, user_functions, _arrow_schema(df, {name for name in df.columns if late or job.mentions(name)})
    )
    names = task.columns.names
    read = [names[index] for index in job.columns(task.columns)]
    kept = names if late else read
    task.columns = pa.schema([task.columns.field(name).with_nullable(True) for name in kept])
    windows = pa.table(task.engine().output()).schema
    output = task.columns if late else pa.schema([field.with_type(_storable(field.type)) for field in windows])
    first_stage = pa.table(_Task({**options, "then": None}, user_functions, task.columns).engine().output()).schema
    times = first_stage.names[:1] if job.get("rolling") else ("window_start", "window_end")
    key_fields = [field for field in first_stage if field.name not in times][: len(job.get("key"))]

    rows, order_names = _with_order(df, order_by, kept, read)
    stated = bool(order_names)
    keys = [field.name for field in key_fields]
    if keys != job.get("key") or not set(keys) <= set(kept):
        computed = pa.schema([(f"{_KEY}{index}", _storable(field.type)) for index, field in enumerate(key_fields)])
        with_keys = types.StructType([*rows.schema, *from_arrow_schema(computed, prefer_timestamp_ntz=True)])
        rows = rows.mapInArrow(
            partial(_Task(dict(options), user_functions, task.columns).add_keys, computed), with_keys
        )
        keys = computed.names
    settings = [value.strip().lower().replace("_", "-") for value in job.get("clock") + job.get("origin")]
    is_shared = bool({"stream", "first-row"} & set(settings) or job.get("force_trigger"))
    is_plain_time = job.get("time")[0] in read and not isinstance(df.schema[job.get("time")[0]].dataType, _TEXT)
    if is_shared or not (stated or is_plain_time):
        rows = rows.mapInArrow(_Task(dict(options), user_functions, task.columns).stamp, _with_column(rows, _TICKS))
        order_names = order_names or [_TICKS]
    order = [*map(_column, order_names or job.get("time")), *_by_value(rows, read)]
    if is_shared:
        rows, order = _with_stream_clock(rows, order, task), [*order, _column(_CLOCK)]
        options["clock_column"], task.columns = _CLOCK, task.columns.append(pa.field(_CLOCK, pa.int64()))
    if not stated and not any(options.get(name) is not None for name in ("lateness", "emit_early", "update", "weight")):
        # In event-time order no row is late, so windows can close as they end.
        task.is_in_order = True

    count = partitions or int(df.sparkSession.conf.get("spark.sql.shuffle.partitions") or 1)
    shuffled = rows.repartition(count, *map(_column, keys)) if keys else rows.repartition(1)
    ordered = shuffled.sortWithinPartitions(*order).select(*map(_column, task.columns.names))
    schema = from_arrow_schema(output, prefer_timestamp_ntz=True)
    return ordered.mapInArrow(lambda batches: task.run(batches, output, late=late), schema)
