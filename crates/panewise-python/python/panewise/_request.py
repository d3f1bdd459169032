"""From the keywords of a call to a run, and from that to its stats and warnings."""

import atexit
import json
import warnings
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from . import _frames, _job_file, _options, _panewise
from ._errors import DoubtWarning, JobError, LateRowsWarning, WrongTypeError
from ._frames import Data
from ._keywords import LIMITS, WRITING, ReadOptions
from ._options import Functions
from ._panewise import Delivery, Run
from ._progress import Show, shown

Stated = Sequence[tuple[str, str]]

_OPEN_RUNS: "weakref.WeakSet[Run]" = weakref.WeakSet()


@atexit.register
def _close_runs() -> None:
    """A stream that was left half-way must not call into an interpreter that is shutting down."""
    for run in list(_OPEN_RUNS):
        run.close()


@dataclass
class Request:
    """All that the native side needs for a run."""

    job: _panewise.Job
    data: object
    probes: object | None
    reading: Stated
    settings: Stated


class Call:
    """The keywords of a call, sorted into those of its job, of its readers and of its run."""

    def __init__(self, stated: Mapping[str, Any], functions: Functions | None, *, writes: bool = False) -> None:
        """One that ``writes`` has outputs and checkpoints. For another, those of a job file are passed over."""
        own_settings = (*LIMITS, *WRITING) if writes else LIMITS
        keywords = _job_file.merged(stated, {"data", "probes", *ReadOptions.__annotations__, *own_settings})
        options = keywords.options
        if "data" not in options:
            raise WrongTypeError("there are no rows to read; give data, or a job file that has an input")
        self._data: Data = options.pop("data")
        self._probes: Data | None = options.pop("probes", None)
        self.progress: bool | Show | None = options.pop("progress", None)
        self.reading: Stated = _options.taken(options, ReadOptions.__annotations__)
        self.settings = _options.taken(options, own_settings) + _options.taken(dict(stated), ["job"])
        if misplaced := [name for name in WRITING if name in options]:
            raise WrongTypeError(f"{misplaced[0]} is for a run that writes its windows; use panewise.run")

        options = _options.with_time_index(options, self._data)
        if "time" not in keywords.options and "probe_time" not in options and self._probes is not None:
            options["probe_time"] = _frames.time_index(self._probes)
        if writes:
            options = self._with_outputs(options, keywords.first_output)
        # What is written from files is run as the command runs it, and a topic's windows must close while it goes on.
        is_unordered = not (self.follows_a_topic() or (writes and _frames.is_paths(self._data)))
        self.job = _options.job(options, functions, unordered=is_unordered, reading=self.reading, writes=writes)
        self.options = options

    def _with_outputs(self, options: Mapping[str, Any], first_output: str | None) -> dict[str, Any]:
        """The last stage's output is the run's."""
        first, *later = map(dict, _options.stages(options))
        if later and "output" in later[-1]:
            if self.has("output"):
                raise JobError("output is given both to the call and to the last stage; leave one out")
            self.settings += _options.taken(later[-1], ["output"])
        return {**first, "output": first_output, "then": later}

    def follows_a_topic(self) -> bool:
        """Whether its input never ends."""
        inputs = [data for data in (self._data, self._probes) if _frames.is_paths(data)]
        paths = [path for data in inputs for path in _options.texts("data", data)]
        return _panewise.has_topics(paths) and ("stop_at_end", "true") not in self.reading

    def has(self, setting: str) -> bool:
        return any(name == setting for name, _ in self.settings)

    def _source(self, data: Data, job: _panewise.Job) -> object:
        # That side knows no *, which stands for columns and not for an index.
        without_star = self.job.side(False)

        def is_read(column: str, job: _panewise.Job) -> bool:
            return job.mentions(column) or any(column.lower() in text.lower() for _, text in self.reading)

        def is_wanted(column: str) -> bool:
            return self.has("late_output") or is_read(column, job)

        return _frames.source(data, is_wanted, partial(is_read, job=without_star))

    def events(self) -> object:
        """The only input, or that of the events."""
        return self._source(self._data, self.job if self._probes is None else self.job.side(False))

    def probes(self) -> object | None:
        return None if self._probes is None else self._source(self._probes, self.job)

    def request(self) -> Request:
        return Request(self.job, self.events(), self.probes(), self.reading, self.settings)


@contextmanager
def running(request: Request, delivery: Delivery, progress: bool | Show | None) -> Iterator[Run]:
    """However the block ends, the run's threads end with it."""
    with shown(progress) as show:
        run = Run(request, delivery, show)
        _OPEN_RUNS.add(run)
        try:
            yield run
        finally:
            run.close()


def stats_of(run: Run) -> dict[str, Any]:
    """What the option ``stats`` writes, and the run's notes."""
    counts, notes = run.summary()
    return {**json.loads(counts), "notes": notes}


def warn(run: Run) -> None:
    for message, is_late in run.warnings():
        warnings.warn(message, LateRowsWarning if is_late else DoubtWarning, stacklevel=3)
