"""Keeping a folder or a table equal to a full run over files that change."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from . import _options, _panewise
from ._batch import Request, running, warn
from ._keywords import Duration, Metrics, Names, Options, Path, documented, typed

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Refreshed:
    """What :func:`refresh` had to do."""

    files_read: int
    spans_replaced: int
    notes: list[str]
    """Why everything was computed again, if it was."""


def _paths(name: str, value: object) -> list[object]:
    paths = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise TypeError(f"refresh compares files with those that it has read, so {name} must be paths, globs or URLs")
    return paths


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

    Raises:
        JobError: The job is wrong, or does not fit the data or the output.
        TypeError: A keyword does not exist, or a value has the wrong type.
        DataError: The data cannot be read, or a metric failed on it.
        OSError: The output cannot be written, or another run has it.
    """
    stated = {"time": time, "key": key, "size": size, "metrics": metrics, **options}
    files = {"inputs": _paths("data", data), "probes": [] if probes is None else _paths("probes", probes)}
    with typed(stated):
        request = Request(data, probes, stated, None)
        settings: dict[str, object] = {
            **files,
            "reading": request.reading,
            "output": os.path.join(output, ""),
            "format": format,
            "partition_by": _options.texts("partition_by", partition_by),
            "overwrite": overwrite,
            "threads": threads,
        }
        if explain:
            return _panewise.Run.explain_refresh(request.job, settings)
        with running(_panewise.Run.refreshing(request.job, settings)) as run:
            run.next()
    warn(run)
    return Refreshed(*run.refreshed())
