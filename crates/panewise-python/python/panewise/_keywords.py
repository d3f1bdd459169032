"""The keywords that the package takes, and their types."""

import inspect
import os
import textwrap
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from typing import Any, Literal, TypedDict, TypeVar, Union, get_args, get_origin

from ._errors import JobError, WrongTypeError
from ._panewise import Job
from ._progress import Show

Duration = str | timedelta | Literal[0]
Names = str | Sequence[str]
Metrics = str | Sequence[str] | Mapping[str, str]
Moment = str | int | date | time
Value = str | int | float | Decimal | date | time | timedelta
Path = str | os.PathLike[str]


class JobOptions(TypedDict, total=False):
    """A job's options, apart from ``time``, ``key``, ``size`` and ``metrics``. None leaves one unstated."""

    time_unit: str | None
    system_time: bool | None
    no_key: bool | None
    dedupe: Names | None
    dedupe_for: Duration | None
    lookup: object
    on: Names | Mapping[str, str] | None
    then: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
    where: str | None
    having: str | None
    from_: Moment | None
    until: Moment | None
    step: Duration | None
    gap: Duration | None
    rolling: Duration | tuple[Duration, Duration] | None
    at: str | None
    answer: str | None
    probe_time: Names | None
    probe_time_unit: str | None
    probe_key: Names | None
    event_where: str | None
    probe_where: str | None
    closed: str | None
    origin: Moment | None
    offset: Duration | None
    round_time: bool | None
    sub_window: str | tuple[Duration, Duration] | None
    cumulative: bool | None
    tz: str | tzinfo | None
    ambiguous: str | None
    hours: Names | None
    days: Names | None
    holiday: str | date | Sequence[str | date] | Mapping[Any, str] | None
    weight: str | float | None
    threshold: str | float | Decimal | None
    clock: str | None
    lateness: Duration | None
    late_rule: str | None
    force_trigger: Duration | None
    emit_early: Duration | None
    update: Duration | None
    fill: Value | Sequence[str] | Mapping[str, Value | None] | None
    fill_limit: int | None
    hold: Duration | None
    label: str | None
    elapsed: bool | None
    clock_column: str | None
    # An option that takes several values has a singular and a plural.
    metric: Metrics | None
    keys: Names | None
    probe_keys: Names | None
    holidays: str | date | Sequence[str | date] | Mapping[Any, str] | None
    fills: Value | Sequence[str] | Mapping[str, Value | None] | None


class ReadOptions(TypedDict, total=False):
    """The options of the readers."""

    type: Names | Mapping[str, object] | None
    types: Names | Mapping[str, object] | None
    null: str | float | Sequence[str | float] | None
    partitions: str | None
    input_format: str | None
    delimiter: str | None
    decimal: str | None
    encoding: str | None
    time_format: str | None
    union_by_name: bool | None
    merge_by: str | None
    source_column: str | None
    no_header: bool | None
    columns: Names | None
    skip_lines: int | None
    comment: str | None
    quote: str | None
    escape: str | None
    pad_rows: bool | None
    on_error: str | None
    kafka_config: Path | None
    schema_registry: str | None
    start: Moment | None
    stop_at_end: bool | None
    idle: Duration | None
    position: Names | None


class _Limits(TypedDict, total=False):
    bad_output: Path | None
    memory_limit: int | str | None
    batch_size: int | None
    max_late: float | str | None
    max_future: Duration | None


class Options(JobOptions, ReadOptions, _Limits, total=False):
    """The options of a job and of its readers, and the limits of a run."""

    progress: bool | Show | None


class _Writing(TypedDict, total=False):
    format: str | None
    compression: str | None
    partition_by: Names | None
    overwrite: bool | Literal["partitions", "all"] | None
    raw_text: bool | None
    sort: bool | None
    late_output: Path | None
    stats: Path | None
    no_flush: bool | None
    refresh: bool | None
    checkpoint: Path | None
    checkpoint_rows: int | None
    checkpoint_every: Duration | None
    accept_rewritten: bool | None
    skip_rewritten: bool | None
    listen: str | None


class RunOptions(Options, _Writing, total=False):
    """Those, and the options of outputs and checkpoints."""


# The options that are neither a job's nor its readers': those of every run, and those of one that writes.
LIMITS = ("threads", *_Limits.__annotations__)
WRITING = ("output", *_Writing.__annotations__)

_TYPES: dict[str, object] = {"time": Names, "key": Names, "size": Duration, "metrics": Metrics, "threads": int}
_TYPES |= {"data": Any, "probes": Any, "job": Path, "output": Path, **RunOptions.__annotations__}
_OWN_HELP = {
    "lookup": "A small table, as a frame or a path, or a list of such: each row gets the other columns of its match",
    "then": "Later stages, each a dict of these options, and each reading the output of the one before",
    "overwrite": 'Replace the data in an output folder: all of it, or with "partitions" those that the run writes',
    "progress": "Whether to show it, or a function of its text and share; by default on a terminal and in a notebook",
}
_PLURALS = {f"{name}s": name for name, repeats in Job.options() if repeats} | {"types": "type"}


def declared(keyword: str) -> str:
    """The name of a job's option, from any of its spellings."""
    name = keyword.rstrip("_").replace("-", "_").lower()
    return _PLURALS.get(name, name)


def _fits(value: object, kind: Any) -> bool:
    if kind is Any:
        return True
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, types.UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Literal:
        return isinstance(value, int | str) and value in parts
    if origin in (Sequence, tuple):
        return isinstance(value, list | tuple) and all(_fits(item, parts[0]) for item in value)
    if origin is Callable:
        return callable(value)
    if origin is Mapping:
        return isinstance(value, Mapping) and all(_fits(item, parts[1]) for item in value.values())
    if isinstance(value, bool) and origin in (int, float):
        return False
    return isinstance(value, int | float if origin is float else origin)


def _words(kind: Any) -> str:
    text = inspect.formatannotation(kind)
    return text.replace("collections.abc.", "").replace("datetime.", "").replace("decimal.", "")


@contextmanager
def typed(options: Mapping[str, object]) -> Iterator[None]:
    """Turn a refusal of the job into a ``TypeError`` if a keyword or a value's type is wrong.

    A value of another type passes if its text is right, as a NumPy integer's is.
    """
    try:
        yield
    except WrongTypeError:
        raise
    except JobError as error:
        known = {declared(name) for name in _TYPES}
        if not all(name in known or Job.has_option(name) for name in map(declared, options)):
            raise WrongTypeError(error) from None
        for name, value in options.items():
            if value is not None and name in _TYPES and not _fits(value, _TYPES[name]):
                wrong = f"{name} must be {_words(_TYPES[name])}, not {type(value).__name__}"
                raise WrongTypeError(f"{wrong}: {error}") from None
        raise


Function = TypeVar("Function", bound=Callable[..., Any])


def documented(options: type) -> Callable[[Function], Function]:
    """Show each of ``options`` in the function's signature and docstring, in place of ``**options``."""

    def document(function: Function) -> Function:
        signature, helps = inspect.signature(function), dict(Job.help()) | _OWN_HELP
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in options.__annotations__.items()
        ]
        *named, _ = signature.parameters.values()
        vars(function)["__signature__"] = signature.replace(parameters=[*named, *keywords])
        lines = [f"{each.name}: {helps[declared(each.name)]}." for each in keywords]
        section = textwrap.indent("\n".join(lines), "    ")
        function.__doc__ = f"{inspect.cleandoc(function.__doc__ or '')}\n\nKeyword Args:\n{section}"
        return function

    return document
