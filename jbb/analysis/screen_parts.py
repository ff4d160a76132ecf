"""A screen's pass over every part of a table, and the parts' results as one frame."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from jbb.analysis.screen_sample import Arrange
from jbb.data.tables import Table
from jbb.io import keys
from jbb.io.gather import DataSets
from jbb.io.parts import Parts, release_memory
from jbb.runtime.progress import progress_bar
from jbb.text.screen import STATUSES

# From some data sets to a row of numbers for each of a screen's columns, and indices of STATUSES.
type Analyse = Callable[[Table], tuple[Sequence[np.ndarray], np.ndarray]]


def _results(
    part: DataSets, arrange: Arrange, analyse: Analyse, names: Sequence[str]
) -> tuple[pa.Table, pa.Table]:
    sets = arrange(part)
    numbers, status = np.full((len(names), len(sets)), np.nan), np.zeros(len(sets), np.int8)
    for members, table in sets.counts.tables(sets.good):
        numbers[:, members], status[members] = analyse(table)
    statuses = pc.coalesce(sets.problems, pa.array(STATUSES).take(status))
    # Copies, so that each column can be freed by itself.
    return sets.keys, pa.table([*map(np.copy, numbers), statuses], names=[*names, "status"])


def screen_parts(
    parts: Parts, arrange: Arrange, analyse: Analyse, names: Sequence[str], progress: bool
) -> list[tuple[pa.Table, pa.Table]]:
    """Each part's keys, and its columns that depend on no other data set."""
    with progress_bar("Screening", 1, shown=progress) as advance:
        return parts.map(partial(_results, arrange=arrange, analyse=analyse, names=names), advance)


def in_order(results: list[tuple[pa.Table, pa.Table]]) -> tuple[pa.Table, dict[str, Any]]:
    """Empties `results`, and sorts a column at a time, so that little is ever held twice."""
    labels = pa.concat_tables([own for own, _ in results], promote_options="permissive")
    columns = {n: [rest[n] for _, rest in results] for n in results[0][1].column_names}
    results.clear()
    # A column of ordinary strings cannot pass 2 GB.
    wide = [f.with_type(pa.large_string()) if f.type == pa.string() else f for f in labels.schema]
    labels = labels.cast(pa.schema(wide)).combine_chunks()
    release_memory()
    order = keys.in_order(labels)
    labels = labels.take(order)
    ordered: dict[str, Any] = {}
    for name in list(columns):
        column = pa.chunked_array([chunk for part in columns.pop(name) for chunk in part.chunks])
        ordered[name] = column.take(order) if name == "status" else column.to_numpy()[order]
    release_memory()
    return labels, ordered


def as_frame(labels: pa.Table, columns: Mapping[str, Any]) -> pd.DataFrame:
    def series(column: Any) -> Any:
        """Whole numbers beside a missing key stay whole numbers."""
        if isinstance(column, np.ndarray):
            return column
        nullable = column.null_count and pa.types.is_integer(column.type)
        return column.to_pandas(types_mapper=pd.ArrowDtype if nullable else None)

    every = {name: labels[name] for name in labels.column_names} | dict(columns)
    return pd.DataFrame({name: series(column) for name, column in every.items()}, copy=False)
