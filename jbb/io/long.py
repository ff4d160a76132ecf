"""A long table of many data sets, read piece by piece."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import Columns, find_column
from jbb.io.gather import BAD_COUNTS, SUSPECT, KeyedRows
from jbb.io.keys import hashes, usable
from jbb.io.labels import Labels, combinations
from jbb.io.layout import Layout, find_layout
from jbb.io.measure import Fault, Measured, without_blank_rows
from jbb.io.sources import naming, open_table
from jbb.io.splits import is_suspect, pool_option, splitting_columns
from jbb.io.table import Batches, TextTable
from jbb.io.totals import TOTAL, rows_matching
from jbb.limits import MOST_LONG_ROWS
from jbb.text.wording import listed

_TOTAL_CAUSE = "a row is labelled as a total; give --totals drop or --totals keep"


def with_options(columns: Columns | None, options: Mapping[str, Any]) -> Columns:
    """The reader's options, with a call's further keyword arguments among them."""
    known = [field.name for field in fields(Columns)]
    if unknown := [name for name in options if name not in known]:
        raise InputError(f"there is no option {unknown[0]!r}; the reader's are {', '.join(known)}")
    return replace(columns or Columns(), **options)


class LongReader:
    """A layout, recognised once from a table's first rows, to read any of its rows anywhere.

    Attributes:
        wanted: The columns that `pieces` needs.
        reading: How the table was understood.
    """

    def __init__(self, table: TextTable, by: Sequence[str], columns: Columns) -> None:
        if not by:
            raise InputError("give --by with the column that tells the data sets apart")
        names = table.sample.schema.names
        self._by_arm = "arm" in by and "arm" not in map(str.casefold, names)
        keys = [find_column(name, names, "by") for name in by if name != "arm" or not self._by_arm]
        self._keys = keys = list(dict.fromkeys(keys))
        self._layout = layout = find_layout(table.sample, columns, keys)
        if self._by_arm and None in layout.parts:
            find_column("arm", names, "by")
        if columns.arm and layout.arm not in keys:
            raise InputError(
                f"--arm: many data sets cannot be compared by arm. To take each arm alone, add "
                f"{layout.arm!r} to --by. To ask whether the rows vary at all, whatever their arm, "
                f"give {'--group' if layout.has('outcome') else '--pool'} {layout.arm!r} instead"
            )
        groups = [name for name in (layout.group, layout.arm) if name and layout.has("outcome")]
        if layout.has("outcome") and not groups:
            raise InputError("a row is one trial, so give --group with the column of the groups")
        label = _label_column(table.sample, layout) if columns.totals != "keep" else None
        others = layout.passed_over(names, [*keys, layout.group, layout.arm])
        self._suspects = self._find_suspects(table.sample, others, columns)
        checked = [name for name in self._suspects if name is not None]
        wanted = [*keys, *layout.count_columns, *groups, *checked, *([label] if label else [])]
        reading = layout.describe() + "".join(f", groups from {name!r}" for name in groups)
        reading += f"; pooled over {listed(layout.pooled)}" if layout.pooled else ""
        reading += f"; passed over {listed(others)}" if others else ""
        self.wanted, self.reading = list(dict.fromkeys(wanted)), "; ".join([reading, *table.notes])
        self._groups, self._label, self._columns = groups, label, columns
        # Without its open source, so that the reader can be sent to a worker.
        self._table = TextTable(table.sample, lambda _: iter(()), usual_decimal=table.usual_decimal)

    def _find_suspects(
        self, sample: pa.RecordBatch, others: list[str], columns: Columns
    ) -> dict[str | None, str]:
        """The columns to check in every data set, each with its refusal; None for arms in columns.

        Those are the ones with telling names. The others are judged here, by the first rows, since
        to carry every column along would cost a large table its speed.
        """
        layout = self._layout

        def refusal(name: str) -> str:
            return (
                f"{name!r} splits the rows of a data set into different analyses, models or arms. "
                "Add it to --by to take each alone; only if they belong in one data set, give "
                f"{pool_option([name], layout)}"
            )

        labels = [name for name in (layout.group, layout.arm) if name]
        if layout.group and (
            unnamed := [n for n in others if not is_suspect(n, columns) and n not in labels]
        ):
            used = [*self._keys, *labels, *(n for n in layout.pooled if n in sample.schema.names)]
            sample, _ = without_blank_rows(sample)
            units = combinations([Labels.of(sample[name]) for name in used], len(sample))
            splitting = splitting_columns(
                unnamed, lambda n: Labels.of(sample[n]), units, True, layout, columns
            )
            if splitting:
                raise InputError(refusal(splitting[0]))
        named = sorted({*labels, *others} - {*self._keys, *layout.pooled})
        suspects: dict[str | None, str] = {n: refusal(n) for n in named if is_suspect(n, columns)}
        is_settled = self._by_arm or "arm" in layout.pooled or columns.arm == ""
        return suspects | (
            {None: refusal("arm")} if len(layout.parts) > 1 and not is_settled else {}
        )

    def batches(self, table: TextTable) -> Batches:
        return table.limited(self.wanted, MOST_LONG_ROWS, "; split the table by its keys")

    def pieces(self, batch: pa.RecordBatch) -> Iterator[KeyedRows]:
        """One piece, or one for each arm that has columns of its own."""
        label, sample = self._label, self._table.sample
        batch, _ = without_blank_rows(batch)
        # Sums cannot be checked in a piece, so the label alone marks a row of totals.
        totals = rows_matching(batch[label], TOTAL) if label else np.empty(0, int)
        if len(totals) and self._columns.totals == "drop":
            batch, totals = batch.take(np.delete(np.arange(len(batch)), totals)), totals[:0]
        for arm, roles in self._layout.parts.items() if len(batch) else ():
            measured = Measured(batch, roles, self._layout, self._table, self._columns.decimal)
            if label and len(totals):
                measured.faults.insert(0, Fault(totals, label, lambda _: _TOTAL_CAUSE))
            for name in self._groups:
                if len(rows := np.flatnonzero(cells.is_blank(batch[name]))):
                    measured.faults.append(Fault(rows, name, lambda _: "the label is missing"))
            keys = {n: usable(_key(batch[n], sample[n].type, n), n) for n in self._keys}
            keys |= {"arm": pa.repeat(arm, len(batch))} if self._by_arm else {}
            columns = _count_columns(measured) | {
                SUSPECT + refusal: _hashed(batch[name] if name else pa.repeat(arm, len(batch)))
                for name, refusal in self._suspects.items()
            }
            columns |= {"group": _group(batch, self._groups)} if self._groups else {}
            yield KeyedRows(pa.table(keys), pa.table(columns))


def read_long(
    source: Any, by: Sequence[str], columns: Columns, advance: Callable[[float], None]
) -> tuple[list[KeyedRows], str]:
    """A table of many data sets in compact pieces, and how it was understood.

    Args:
        by: The columns that tell data sets apart. Where arms have columns of their own, "arm" may
            be among them.
        advance: Hears of each share of the table that has been read, where that is known.
    """
    pieces: list[KeyedRows] = []
    with naming(source):
        table = open_table(source, columns)
        reader, done = LongReader(table, by, columns), 0.0
        for batch, share in reader.batches(table):
            pieces += reader.pieces(batch)
            advance((share or done) - done)
            done = share or done
    return pieces, reader.reading


def _label_column(sample: pa.RecordBatch, layout: Layout) -> str | None:
    spare = sorted(
        layout.spare,
        key=lambda name: not 0 < 2 * len(rows_matching(sample[name], TOTAL)) < len(sample),
    )
    name = layout.group or layout.arm or next(iter(spare), None)
    return name if name and cells.is_text(sample[name]) else None


def _hashed(column: pa.Array) -> np.ndarray:
    """Equal for equal labels, in every piece."""
    labels = Labels.of(column)
    return hashes(pa.table({"label": labels.names})).astype(np.uint32)[labels.codes]


def _key(column: pa.Array, kind: pa.DataType, name: str) -> pa.Array:
    if cells.is_text(column) and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise InputError(f"column {name!r} holds numbers in some rows and text in others")
    column = column if pa.types.is_null(kind) else column.cast(kind)
    return pc.utf8_trim_whitespace(column) if cells.is_text(column) else column


def _group(batch: pa.RecordBatch, names: list[str]) -> pa.Array:
    if len(names) == 2:
        return pc.binary_join_element_wise(*(cells.as_text(batch[name]) for name in names), "\t")
    return _key(batch[names[0]], batch[names[0]].type, names[0])


def _count_columns(measured: Measured) -> dict[str, Any]:
    """The counts in their smallest types; a bad row has zeros, and its first fault as `problem`."""
    causes: dict[int, str] = {}
    for fault in measured.faults[::-1]:
        where = f"{BAD_COUNTS}: column {fault.column!r}"
        causes |= {row: f"{where}: {fault.cause(row)}" for row in fault.rows.tolist()}
    columns, bad = {}, np.array(list(causes), int)
    for role in sorted(measured.counts.keys() - {"failures"}):
        column = measured.counts[role].copy()
        column[bad] = 0
        largest = int(column.max(initial=0))
        columns[role] = column.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64)
    if causes:
        which = pc.index_in(pa.array(np.arange(len(column))), pa.array(bad))
        columns["problem"] = pa.array(causes.values()).take(which)
    return columns
