"""Results as the frames of other libraries. The methods of ``Table`` call these."""

from collections.abc import Mapping, Sequence
from typing import Any

from ._panewise import Table


def with_categories(table: Table, keys: Sequence[str], *sources: object) -> Table:
    """Note which ``keys`` were categorical in the first of ``sources`` to have such, and of which type."""
    known: Mapping[str, object] = next(
        (each for source in sources if (each := getattr(source, "categories", None))), {}
    )
    named = {key.strip().strip('"').lower() for key in keys}
    if kept := {name: kind for name, kind in known.items() if name.lower() in named and name in table.column_names}:
        vars(table)["categories"] = kept
    return table


def with_index(table: Table, index: object) -> Table:
    """Note the pandas index that the rows of ``table`` have."""
    vars(table)["index"] = index
    return table


def with_stats(table: Table, stats: Mapping[str, Any]) -> Table:
    vars(table)["stats"] = stats
    return table


def stats_of(table: Table) -> object:
    return vars(table).get("stats")


def _categories(table: Table) -> Mapping[str, Any]:
    found: Mapping[str, Any] = vars(table).get("categories", {})
    return found


def to_arrow(table: Table) -> Any:
    import pyarrow as pa

    return pa.table(table)


def to_polars(table: Table) -> Any:
    import polars as pl

    frame = pl.DataFrame(table)
    for name, kind in _categories(table).items():
        if frame.schema[name] == pl.String:
            own = kind if isinstance(kind, pl.DataType) else pl.Categorical()
            values = frame.get_column(name)
            # The events of a rolling job may have keys that its probes' Enum lacks.
            if (restored := values.cast(own, strict=False)).null_count() == values.null_count():
                frame = frame.with_columns(restored)
    return frame


def to_pandas(table: Table) -> Any:
    import pandas as pd

    frame = to_arrow(table).to_pandas()
    for name, kind in _categories(table).items():
        values = frame[name]
        is_known = isinstance(kind, pd.CategoricalDtype) and values.dropna().isin(kind.categories).all()
        frame[name] = values.astype(kind if is_known else "category")
    if (index := vars(table).get("index")) is not None:
        frame.index = index
    return frame
