"""Python values as the options of a job."""

import itertools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import date, time, timedelta
from numbers import Number
from typing import Any

from . import _panewise
from ._errors import WrongTypeError
from ._frames import columns, is_named_level, quoted, time_index
from ._keywords import declared


@dataclass(frozen=True)
class Aggregate:
    """A Python function as a full aggregate. It needs pyarrow.

    ``function`` gets a ``pyarrow.Array`` for each argument, holding a window's rows in order, and
    returns one value of the Arrow type ``returns``, which is float64 by default.
    """

    function: Callable[..., Any]
    returns: Any = None


Functions = Mapping[str, Aggregate | Callable[..., Any]]


def native_functions(functions: Functions | None) -> list[tuple[str, object, object]]:
    return [_native(name, f if isinstance(f, Aggregate) else Aggregate(f)) for name, f in (functions or {}).items()]


def _native(name: str, aggregate: Aggregate) -> tuple[str, object, object]:
    import pyarrow as pa

    kind = pa.float64() if aggregate.returns is None else aggregate.returns

    takes_floats = kind == pa.float64()

    def call(columns: list[object]) -> object:
        value = aggregate.function(*map(pa.array, columns))
        if takes_floats and isinstance(value, float):
            return value
        return pa.array([value.as_py() if isinstance(value, pa.Scalar) else value], kind)

    return name, pa.field(name, kind), call


def text(value: object) -> str:
    """One value as the command line would spell it."""
    if isinstance(value, list | tuple | Set | Mapping | bytes):
        raise WrongTypeError(f"{value!r} stands where one value belongs, such as a string")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        # A timedelta is elapsed time, so one day of it is 24 hours. pandas' has nanoseconds too.
        return f"{value // timedelta(microseconds=1) * 1000 + getattr(value, 'nanoseconds', 0)}ns"
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return "null" if value is None else str(value)


def _metrics(value: object) -> list[str]:
    items = value if isinstance(value, list | tuple) else [value]
    named = value.items() if isinstance(value, Mapping) else [(None, item) for item in items]
    for alias, metric in named:
        if not isinstance(metric, str if alias is None else str | Number):
            raise WrongTypeError(f"a metric is SQL in a string, such as 'avg(price)', and not {metric!r}")
    return [str(metric) if alias is None else f"{metric} as {quoted(alias)}" for alias, metric in named]


def texts(name: str, value: object) -> list[str]:
    """All the values of the option ``name``."""
    if value is None:
        return []
    if declared(name) == "metric":
        return _metrics(value)
    if isinstance(value, Mapping):
        return [f"{quoted(key) if declared(name) == 'fill' else key}={text(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        joint = {
            "time": ",",
            "probe_time": ",",
            "hours": ",",
            "days": ",",
            "columns": ",",
            "position": ",",
            "sub_window": "..",
            "rolling": "..",
        }.get(name)
        return [joint.join(map(text, value))] if joint else [text(item) for item in value]
    return [text(value)]


def taken(options: dict[str, Any], names: Iterable[str]) -> list[tuple[str, str]]:
    """Remove these ``names`` from ``options``, and return each of their values."""
    return [(name, value) for name in names for value in texts(name, options.pop(name, None))]


def with_time_index(options: Mapping[str, Any], data: object) -> dict[str, Any]:
    """``options``, with a pandas frame's index as the time if none is stated."""
    if options.get("time") is None and not options.get("system_time"):
        return {**options, "time": time_index(data)}
    return dict(options)


def stages(options: Mapping[str, object]) -> list[Mapping[str, object]]:
    """The options of each stage, in order."""
    later = options.get("then") or []
    later = [later] if isinstance(later, Mapping) else later
    if not (isinstance(later, list | tuple) and all(isinstance(stage, Mapping) for stage in later)):
        raise WrongTypeError(f"then is a list of stages, each a dict such as {{'size': '1h', ...}}, and not {later!r}")
    own = {name: value for name, value in options.items() if name != "then" and value is not None}
    return [own, *(each for stage in later for each in stages(stage))]


def lookups(value: object) -> list[Any]:
    """The tables that the option ``lookup`` has."""
    return list(value) if isinstance(value, list | tuple) else [value]


def _stated(stage: Mapping[str, object], tables: list[tuple[str, object]]) -> dict[str, object]:
    """A stage for the native side. Its look-up tables that are frames are added to ``tables``."""

    def table_name(table: object) -> str:
        if isinstance(table, str | os.PathLike):
            return os.fspath(table)
        name = f"table {len(tables) + 1}"
        tables.append((name, columns(table, lambda _: True, is_named_level)))
        return name

    keywords: dict[str, str] = {}
    stated = []
    own = dict(stage)
    place = {name: text(own.pop(name)) if name in own else None for name in ("name", "source", "output")}
    for name, value in own.items():
        if (other := keywords.setdefault(declared(name), name)) != name:
            raise WrongTypeError(f"{other} and {name} are the same option; give all of its values to one of them")
        values = list(map(table_name, lookups(value))) if declared(name) == "lookup" else texts(name, value)
        stated.append((name.rstrip("_"), values))
    return {**place, "options": stated}


def job(
    options: Mapping[str, object],
    functions: Functions | None,
    *,
    unordered: bool,
    reading: Sequence[tuple[str, str]] = (),
    writes: bool = False,
) -> _panewise.Job:
    """``unordered`` takes an unstated lateness as unbounded. ``reading`` has the readers' options."""
    if not writes and any("output" in stage for stage in stages(options)):
        raise WrongTypeError("this returns the windows and writes none; for an output, use panewise.run")
    tables: list[tuple[str, object]] = []
    stated = [_stated(stage, tables) for stage in stages(options)]
    return _panewise.Job(stated, tables, reading, native_functions(functions), unordered)


def with_tables(options: Mapping[str, Any], job: _panewise.Job) -> dict[str, Any]:
    """``options``, with the rows that ``job`` has read for them in the place of each look-up table."""
    frames = itertools.count(1)

    def rows(table: object) -> object:
        return job.table(os.fspath(table) if isinstance(table, str | os.PathLike) else f"table {next(frames)}")

    def filled(stage: Mapping[str, object]) -> dict[str, Any]:
        return {
            name: list(map(rows, lookups(value))) if declared(name) == "lookup" else value
            for name, value in stage.items()
        }

    first, *later = map(filled, stages(options))
    return {**options, **first, "then": later}
