"""The frames of other libraries as Arrow streams, with only the columns that are wanted."""

import itertools
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, cast

from ._errors import DataError
from ._keywords import Path
from ._panewise import chained

Wanted = Callable[[str], bool]

# What pandas' reset_index calls an index that has no name.
_INDEX = "index"
# A Polars frame whose chunks average fewer rows is handed over whole, because each slice of it costs a call.
_LARGE_CHUNK = 1 << 16


class ArrowStream(Protocol):
    """A table of pyarrow, Polars, DuckDB or pandas, or anything else that offers Arrow's C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LazyFrame(Protocol):
    """A lazy frame of Polars."""

    def collect_schema(self) -> Any: ...


class Dataset(Protocol):
    """A dataset of pyarrow."""

    def scanner(self, *args: Any, **kwargs: Any) -> Any: ...


Frame = ArrowStream | LazyFrame | Dataset
Data = Frame | Path | Sequence[Path]


@dataclass
class Columns:
    """Some columns of a frame."""

    stream: Any
    # The names of the others. The native side reads this.
    _unread: list[str] = field(default_factory=list)
    # The library's own type of each categorical column.
    categories: dict[str, object] = field(default_factory=dict)
    # The columns of type Null, which the stream has as booleans. The native side reads this.
    _untyped: list[str] = field(default_factory=list)

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        return self.stream.__arrow_c_stream__(requested_schema)

    def alone(self) -> "Columns":
        """Without the names of the others."""
        return Columns(self.stream, [], self.categories, self._untyped)


def _is(data: object, module: str, *classes: str) -> bool:
    """A library that has not been imported has made no frame."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], name) for name in classes))


def _divided(names: Iterable[str], wanted: Wanted) -> tuple[list[str], list[str]]:
    """The names that are wanted, and the others. A frame without columns has no rows, so one is always kept."""
    names = list(names)
    kept = [name for name in names if wanted(name)] or names[:1]
    return kept, list(dict.fromkeys(name for name in names if name not in kept))


def index_of(data: object) -> Any:
    """The index of a pandas frame, and None for any other table."""
    return cast(Any, data).index if _is(data, "pandas", "DataFrame") else None


def time_index(data: object) -> str | None:
    """The name of a pandas frame's index, if that holds times."""
    frame: Any = data
    if not (_is(frame, "pandas", "DataFrame") and _is(frame.index, "pandas", "DatetimeIndex")):
        return None
    if frame.index.name is None:
        return "__index_level_0__" if _INDEX in frame.columns else _INDEX
    return str(frame.index.name)


def is_named_level(name: str) -> bool:
    """Whether a level of a pandas index has this name of its own, and not for want of one."""
    return name != _INDEX and not name.startswith("__index_level_")


def _of_pandas(frame: Any, wanted: Wanted, named: Wanted) -> Columns:
    import pyarrow as pa

    if frame.index.names == [None] and time_index(frame) == _INDEX and named(_INDEX):
        frame = frame.rename_axis(_INDEX)
    levels = [str(name) for name in frame.index.names if name is not None]
    has_index = any(map(named, [*levels, *(f"__index_level_{level}__" for level in range(frame.index.nlevels))]))
    kept, unread = _divided(map(str, frame.columns), wanted)
    if has_index and not any(map(wanted, kept)):
        kept, unread = [], kept + unread
    frame = frame.loc[:, [str(name) in kept for name in frame.columns]]
    kinds = [
        *frame.dtypes.items(),
        *((name, frame.index.get_level_values(name).dtype) for name in frame.index.names if name),
    ]
    categories = {str(name): kind for name, kind in kinds if _is(kind, "pandas", "CategoricalDtype")}
    try:
        table = pa.Table.from_pandas(frame, preserve_index=None if has_index else False)
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"the frame cannot be read: {error}; give the column one type, as with astype(str)") from error
    return Columns(
        table, [name for name in dict.fromkeys(unread + levels) if name not in table.column_names], categories
    )


def detached(of_pandas: Columns, mentioned: Wanted) -> Columns:
    """With copies of the ``mentioned`` columns, since Arrow shares the frame's memory and pandas writes in place."""
    import pyarrow as pa

    table = of_pandas.stream
    for index, name in enumerate(table.column_names):
        if mentioned(name) and (chunks := table.column(index).chunks):
            table = table.set_column(index, table.field(index), pa.concat_arrays(chunks))
    return replace(of_pandas, stream=table)


def _by_chunk(frame: Any) -> object:
    """Polars would copy the whole frame into one chunk to hand it over."""
    lengths: list[int] = max((column.chunk_lengths() for column in frame.get_columns()), key=len, default=[])
    if not 1 < len(lengths) <= frame.height // _LARGE_CHUNK:
        return frame
    starts = itertools.accumulate(lengths, initial=0)
    return chained(*(frame.slice(start, length) for start, length in zip(starts, lengths)))


def _of_polars(frame: Any, wanted: Wanted) -> Columns:
    import polars as pl

    schema = frame.lazy().collect_schema()
    kept, unread = _divided(schema, wanted)
    categories: dict[str, object] = {name: schema[name] for name in kept if schema[name] in (pl.Categorical, pl.Enum)}
    # By place, because Polars takes some names for patterns.
    selected = [(pl.nth(index), kind) for index, (name, kind) in enumerate(schema.items()) if name in kept]
    # Polars gives a column of type Null a buffer, which Arrow's specification does not allow.
    frame = frame.select(column.cast(pl.Boolean) if kind == pl.Null else column for column, kind in selected)
    if isinstance(frame, pl.LazyFrame):
        batches = frame.collect_batches() if hasattr(frame, "collect_batches") else None
        frame = batches if hasattr(batches, "__arrow_c_stream__") else frame.collect()
    # Each chunk of a categorical column would come with a copy of all the categories.
    elif not categories:
        frame = _by_chunk(frame)
    return Columns(frame, unread, categories, [name for name in kept if schema[name] == pl.Null])


def _of_duckdb(relation: Any, wanted: Wanted) -> Columns:
    kept, unread = _divided(relation.columns, wanted)
    if len(set(kept)) < len(kept) or not unread:
        return Columns(relation)
    return Columns(relation.project(", ".join(map(quoted, kept))), unread)


def _of_pyarrow(table: Any, wanted: Wanted) -> Columns:
    import pyarrow as pa

    kept, unread = _divided(table.schema.names, wanted)
    categories: dict[str, object] = {each.name: None for each in table.schema if pa.types.is_dictionary(each.type)}
    if _is(table, "pyarrow.dataset", "Dataset"):
        return Columns(table.scanner(columns=kept).to_reader(), unread, categories)
    # The others are in Arrow's layout already, so passing them on costs nothing.
    return Columns(table, [], categories)


def quoted(name: str) -> str:
    """A name as SQL writes it."""
    return '"' + name.replace('"', '""') + '"'


def columns(data: object, wanted: Wanted, named: Wanted | None = None) -> Columns:
    """At least the ``wanted`` columns of a frame, and the levels of its index that are ``named``, or else wanted."""
    if _is(data, "pandas", "DataFrame"):
        return _of_pandas(data, wanted, named or wanted)
    if _is(data, "polars", "DataFrame", "LazyFrame"):
        return _of_polars(data, wanted)
    if _is(data, "duckdb", "DuckDBPyRelation"):
        return _of_duckdb(data, wanted)
    if _is(data, "pyarrow", "Table", "RecordBatch", "RecordBatchReader") or _is(data, "pyarrow.dataset", "Dataset"):
        return _of_pyarrow(data, wanted)
    if hasattr(data, "__arrow_c_stream__"):
        return Columns(data)
    raise TypeError(
        f"{type(data).__name__} is no table: give one of pyarrow, Polars, pandas or DuckDB, or an Arrow stream"
    )


def is_paths(data: object) -> bool:
    paths = data if isinstance(data, list | tuple) else [data]
    return all(isinstance(path, str | os.PathLike) for path in paths)


def source(data: Data, wanted: Wanted, named: Wanted) -> Columns | Sequence[Path]:
    """Paths, or some :func:`columns` of a frame."""
    if isinstance(data, str | os.PathLike):
        return [data]
    return cast(Sequence[Path], data) if is_paths(data) else columns(data, wanted, named)
