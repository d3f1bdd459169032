"""Running a job into files, folders, tables and topics, as the command does."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _frames, _panewise
from ._errors import WrongTypeError
from ._frames import Data
from ._keywords import Duration, Metrics, Names, Options, Path, RunOptions, documented, typed
from ._options import Functions
from ._panewise import Delivery
from ._request import Call, running, stats_of, warn

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _execute(call: Call) -> _panewise.Run:
    if not call.has("output"):
        raise WrongTypeError("the windows have nowhere to go; give output, or use panewise.aggregate to get them")
    with running(call.request(), Delivery.Written, call.progress) as run:
        run.next()
    return run


@documented(RunOptions)
def run(
    data: Data | None = None,
    output: Path | None = None,
    *,
    job: Path | None = None,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[RunOptions]",
) -> dict[str, Any]:
    """Do what ``panewise run`` does, and return its stats, with its ``notes``.

    Ctrl-C stops it as it stops the command: a live run first writes its windows or saves its checkpoint.

    Args:
        data: Paths, globs, URLs or topics; or a frame, whose rows may be in any order unless a ``lateness`` is
            stated. A frame takes no checkpoint.
        output: A file, a folder if it ends in ``/``, or a topic. A stage in ``then`` may have one of its own, and
            a ``name`` and a ``source``.
        job: A job file. Keywords replace its options.
        time: The event time: a column, an expression, or a date column and a time-of-day column.
        key: The columns to group by.
        size: The length of a window, such as ``"1m"`` or a ``timedelta``.
        metrics: SQL such as ``"avg(price) as mean"``, a list of such, or a dict from name to SQL.
        probes: In a rolling job, the rows that get a window.
        threads: How many threads work; by default one for each core.
        functions: Python functions that the metrics may call, by name. See :class:`Aggregate`.

    Raises:
        JobError: The job is wrong, or does not fit the data, the output or the checkpoint.
        DataError: The data cannot be read, or a metric failed on it.
        StorageError: An output cannot be written.
        TryAgainError: Another run has the output or the checkpoint, or a store or a broker is out of reach.
    """
    stated: dict[str, object] = {"data": data, "probes": probes, "job": job, "threads": threads, "output": output}
    stated |= {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        call = Call(stated, functions, writes=True)
        if functions and ("refresh", "true") in call.settings:
            raise WrongTypeError("a refresh cannot tell when a Python function has changed; leave functions out")
        ended = _execute(call)
    warn(ended)
    return stats_of(ended)


@documented(RunOptions)
def explain(
    data: Data | None = None,
    output: Path | None = None,
    *,
    job: Path | None = None,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics | None = None,
    probes: Data | None = None,
    threads: int | None = None,
    functions: Functions | None = None,
    **options: "Unpack[RunOptions]",
) -> str:
    """Make the checks of :func:`run`, and return its plan in words. Nothing is computed or written."""
    stated: dict[str, object] = {"data": data, "probes": probes, "job": job, "threads": threads, "output": output}
    stated |= {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        return _panewise.explain(Call(stated, functions, writes=True).request())


@dataclass(frozen=True)
class Refreshed:
    """What :func:`refresh` had to do."""

    files_read: int
    spans_replaced: int
    notes: list[str]
    """Why everything was computed again, if it was."""


@documented(Options)
def refresh(
    data: Path | Sequence[Path],
    output: Path,
    *,
    time: Names | None = None,
    key: Names | None = None,
    size: Duration | None = None,
    metrics: Metrics,
    format: str = "parquet",
    partition_by: Names | None = None,
    overwrite: bool = False,
    explain: bool = False,
    probes: Path | Sequence[Path] | None = None,
    threads: int | None = None,
    **options: "Unpack[Options]",
) -> Refreshed | str:
    """Keep ``output`` equal to one run over all of ``data``, computing again only what changed files can reach.

    It is :func:`run` with ``refresh=True``, and raises what that does.

    Args:
        data: Paths, globs or URLs of files, folders or Delta tables.
        output: A folder, on a disk or on S3.
        time: The event time: a column, an expression, or a date column and a time-of-day column.
        key: The columns to group by.
        size: The length of a window, such as ``"1m"`` or a ``timedelta``.
        metrics: SQL such as ``"avg(price) as mean"``, a list of such, or a dict from name to SQL.
        format: That of the parts, or ``"delta"`` for a table.
        partition_by: Columns of the output, or ``"EXPR as NAME"``, each for a level of folders.
        overwrite: Remove data in ``output`` that no refresh wrote.
        explain: Return in words what would be read and replaced, and do none of it.
        probes: In a rolling job, the files of the rows that get a window.
        threads: How many threads work; by default one for each core.
    """
    if not _frames.is_paths(data) or not (probes is None or _frames.is_paths(probes)):
        raise WrongTypeError("refresh compares files with those that it has read, so it takes paths, globs or URLs")
    stated: dict[str, object] = {"data": data, "probes": probes, "threads": threads, "refresh": True}
    stated |= {"output": os.path.join(output, ""), "format": format, "partition_by": partition_by}
    stated |= {"overwrite": overwrite, "time": time, "key": key, "size": size, "metrics": metrics, **options}
    with typed(stated):
        call = Call(stated, None, writes=True)
        if explain:
            return _panewise.explain(call.request())
        ended = _execute(call)
    warn(ended)
    stats = stats_of(ended)
    return Refreshed(stats["files_read"], stats["spans_replaced"], stats["notes"])
