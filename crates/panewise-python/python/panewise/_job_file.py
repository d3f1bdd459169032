"""A job file, as keywords."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from . import _options, _panewise
from ._keywords import declared


@dataclass
class Keywords:
    """What a call and its job file state together."""

    # With the later stages as ``then``.
    options: dict[str, Any]
    # That of the first stage, whose keyword would be the run's.
    first_output: str | None = None
    # Which of the options come from the file.
    of_file: set[str] = field(default_factory=set)


def _keywords(stage: Mapping[str, Any], writes: bool) -> dict[str, Any]:
    place = {"name": stage["name"], "source": stage["source"], "output": stage["output"] if writes else None}
    return {**place, **{declared(name): values for name, values in stage["options"]}}


def merged(stated: Mapping[str, Any], wanted: Collection[str]) -> Keywords:
    """The keywords of a call, over the options of the file that ``job`` names. Of a run's, only those ``wanted``."""
    own = {name: value for name, value in stated.items() if value is not None and name != "job"}
    if stated.get("job") is None:
        return Keywords(own)
    _, *own_stages = _options.stages(own)
    stages, run_options = _panewise.read_job_file(stated["job"], bool(own_stages))
    first, *later = (_keywords(stage, "output" in wanted) for stage in stages)
    first_output = first.pop("output")
    for name, values in run_options:
        keyword = "data" if name == "inputs" else name
        if keyword in wanted:
            first[keyword] = values
    replaced = set(map(declared, own))
    kept = {name: value for name, value in first.items() if value is not None and name not in replaced}
    return Keywords({**kept, **own, "then": [*later, *own_stages]}, first_output, set(kept))
