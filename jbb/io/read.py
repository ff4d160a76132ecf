"""Counts from files or a data frame."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.io.columns import Columns, find_keys, with_options
from jbb.io.labels import Labels, check_spelling, combinations
from jbb.io.measure import without_blank_rows
from jbb.io.one_analysis import MANY_SETS, NoCounts, counts_in
from jbb.io.sources import open_table
from jbb.io.streams import naming
from jbb.io.table import TextTable
from jbb.limits import MOST_ANALYSES, MOST_CELLS, MOST_ROWS
from jbb.text.wording import listed

_NUMBER = "(data set)"


class NoPortfolio(InputError):
    """The table's analyses cannot be taken together, though perhaps one by one."""


def read(
    source: Any,
    columns: Columns | Sequence[str] | None = None,
    *,
    successes: str | None = None,
    trials: str | int | None = None,
    failures: str | None = None,
    frequency: str | None = None,
    group: str | None = None,
    arm: str | None = None,
    outcome: str | None = None,
    success: Any = None,
    proportion: str | None = None,
    percent: str | None = None,
    pool: str | None = None,
    decimal: str | None = None,
    totals: str | None = None,
    sheet: str | None = None,
    where: Any = None,
    samples: Any = None,
    nouns: Any = None,
    covariates: Sequence[str] | None = None,
) -> Counts:
    """The counts in a table, with their labels; `.reading` says how the table was understood.

    Args:
        source: The path of a file of text, JSON, Excel or Parquet, packed or not; a list of paths
            or a folder, with a file for each sample; "-" for standard input; an open file; or a
            pandas or Polars data frame.
        columns: The columns' names, if the table has no header. Or all options at once, which the
            keywords, described in `Columns`, override.

    Raises:
        InputError: Naming the line, the column and the cause, or the option that is needed.

    >>> from io import StringIO
    >>> read(StringIO("Study;Events;Total\\nA;20;23\\nB;10;16\\n"))
    Counts: 2 groups, 30 successes in 39 trials
    """
    given = {name: value for name, value in locals().items() if name not in ("source", "columns")}
    columns = with_options(columns, given)
    with naming(source):
        table, columns = open_table(source, columns)
        return counts_in(*_all_rows(table), table, columns)


def read_by(
    source: Any,
    by: str | Sequence[str],
    columns: Columns | Sequence[str] | None = None,
    **options: Any,
) -> dict[Any, Counts]:
    """Each analysis in a table, under its value of `by`, or its tuple of values of several.

    An analysis of means, as RevMan puts beside those of counts, is left out and mentioned in the
    others' `.reading`. The options are those of `read`.

    >>> from io import StringIO
    >>> text = "outcome,study,events,n\\ndeath,A,2,50\\nstroke,A,7,50\\ndeath,B,1,40\\n"
    >>> read_by(StringIO(text), "outcome")["death"]
    Counts: 2 groups, 3 successes in 90 trials
    """
    asked = [by] if isinstance(by, str) else [*map(str, by)]
    columns = with_options(columns, options)
    with naming(source):
        table, columns = open_table(source, columns, asked)
        keys = find_keys(asked, table.names)
        batch, positions = _all_rows(table)
        analyses, left_out = {}, []
        for key, rows in _rows_by_key(batch, positions, table, keys).items():
            name = ", ".join(key)
            try:
                own = counts_in(
                    batch.drop_columns(keys).take(rows), positions[rows], table, columns
                )
            except NoCounts:
                left_out.append(name)
            except InputError as error:
                raise InputError(f"in {name[:60]!r}, {error}") from None
            else:
                analyses[key if len(keys) > 1 else name] = own
        if not analyses:
            raise InputError("every analysis is of means, and none of counts")
    for data in analyses.values() if left_out else ():
        data.reading = f"{data.reading}; left out {listed(left_out)}, which has means, not counts"
    return analyses


def read_keyed(
    source: Any, by: Sequence[str], columns: Columns, fewest: int
) -> tuple[Counts, np.ndarray, pa.Table]:
    """Many small data sets as one `Counts`; the number of each row's data set; and their keys."""
    with naming(source):
        table, columns = open_table(source, columns, by)
        keys = find_keys(by, table.names)
        batch, positions = _all_rows(table)
        labels, codes = _numbered(batch, positions, table, keys)
    try:
        with naming(source):
            if codes.max() + 1 < fewest:
                raise InputError(f"a portfolio's priors are learnt from {fewest} tests or more")
            numbered = batch.drop_columns(keys).append_column(_NUMBER, pa.array(codes))
            data = counts_in(numbered, positions, table, replace(columns, covariates=[_NUMBER]))
    except InputError as error:
        raise (NoPortfolio if codes.max() < MOST_ANALYSES else InputError)(*error.args) from None
    data.reading = str(data.reading).replace(
        f"covariates from {_NUMBER!r}", f"tests from {listed(keys)}"
    )
    first = np.unique(codes, return_index=True)[1]
    each = {name: own.names.take(own.codes[first]) for name, own in zip(keys, labels, strict=True)}
    covariates: Any = data.covariates
    return data, covariates[_NUMBER].astype(int), pa.table(each)


def _numbered(
    batch: pa.RecordBatch, positions: np.ndarray, table: TextTable, keys: list[str]
) -> tuple[list[Labels], np.ndarray]:
    """The keys' labels, and a number for each row, in the order in which the keys first come."""
    labels = [Labels.of(batch[name]) for name in keys]
    for name, own in zip(keys, labels, strict=True):
        if own.blank.any():
            raise InputError(
                f"{table.place(int(positions[own.blank.argmax()]))}, column {name!r}: the value is "
                f"missing; fill it in, or leave such rows out with --where {f'{name}!='!r}"
            )
        check_spelling(own, name, None)
    return labels, combinations(labels, len(batch))


def _rows_by_key(
    batch: pa.RecordBatch, positions: np.ndarray, table: TextTable, keys: list[str]
) -> dict[tuple[str, ...], np.ndarray]:
    labels, codes = _numbered(batch, positions, table, keys)
    if codes.max() >= MOST_ANALYSES:
        raise InputError(f"--by makes more analyses than the limit of {MOST_ANALYSES:,}{MANY_SETS}")
    each = np.split(np.argsort(codes, kind="stable"), np.bincount(codes).cumsum()[:-1])
    return {tuple(own.names[own.codes[rows[0]]].as_py() for own in labels): rows for rows in each}


def _all_rows(table: TextTable) -> tuple[pa.RecordBatch, np.ndarray]:
    """Those that hold anything, and their positions."""
    names = table.names
    most = min(MOST_ROWS, MOST_CELLS // len(names))
    advice = f" for {len(names):,} columns" * (most < MOST_ROWS) + MANY_SETS
    pieces = [pa.table(batch) for batch, _ in table.limited(names, most, advice)]
    if not pieces:
        raise InputError("no row is left")
    whole = pa.concat_tables(pieces, promote_options="permissive")
    arrays = [column.combine_chunks() for column in whole.columns]
    batch, positions = without_blank_rows(pa.record_batch(arrays, names=whole.column_names))
    if not len(batch):
        raise InputError("every row is empty")
    return batch, np.arange(len(batch)) if positions is None else positions
