"""Python values as the options of a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time, timedelta
from typing import Any, Protocol

from . import _panewise

Duration = str | int | timedelta
Metrics = str | Sequence[str] | Mapping[str, str]


class ArrowStream(Protocol):
    """A table of pyarrow, Polars, DuckDB or pandas, or anything else that offers Arrow's C stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class LateRowsWarning(UserWarning):
    """Rows came after their window had closed, and were dropped."""


class DoubtWarning(UserWarning):
    """The result rests on a guess, or lines were skipped. The message names the option that settles it."""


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

    def call(columns: list[object]) -> object:
        value = aggregate.function(*map(pa.array, columns))
        return pa.array([value.as_py() if isinstance(value, pa.Scalar) else value], kind)

    return name, pa.field(name, kind), call


def text(value: object) -> str:
    """One value as the command line would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, timedelta):
        # A timedelta is elapsed time, so one day of it is 24 hours. pandas' has nanoseconds too.
        return f"{value // timedelta(microseconds=1) * 1000 + getattr(value, 'nanoseconds', 0)}ns"
    if isinstance(value, date | time):
        return value.isoformat()
    return "null" if value is None else str(value)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def texts(name: str, value: object) -> list[str]:
    """All the values of the option ``name``."""
    if isinstance(value, Mapping):
        if name in ("metric", "metrics"):
            return [f"{metric} as {_quoted(alias)}" for alias, metric in value.items()]
        return [f"{_quoted(key) if name == 'fill' else key}={text(item)}" for key, item in value.items()]
    if isinstance(value, list | tuple):
        joint = {"time": ",", "hours": ",", "days": ",", "columns": ",", "sub_window": "..", "rolling": ".."}.get(name)
        return [joint.join(map(text, value))] if joint else [text(item) for item in value]
    return [] if value is None else [text(value)]


def job(options: Mapping[str, object], functions: Functions | None, *, unordered: bool) -> _panewise.Job:
    """``unordered`` takes an unstated lateness as unbounded."""
    stated = [(name.rstrip("_"), texts(name, value)) for name, value in options.items() if value is not None]
    return _panewise.Job(stated, native_functions(functions), unordered)
