"""A long table of many data sets, read piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import Columns, find_column, find_keys
from jbb.io.gather import BAD_COUNTS, SUSPECT, KeyedRows
from jbb.io.keys import hashes, usable
from jbb.io.labels import Labels, combinations
from jbb.io.layout import Layout, find_layout
from jbb.io.measure import Fault, Measured, absent_arms, without_blank_rows
from jbb.io.methylation import SITE
from jbb.io.sources import open_table
from jbb.io.splits import is_suspect, pool_option, splitting_columns
from jbb.io.streams import naming
from jbb.io.table import Batches, TextTable
from jbb.io.totals import TOTAL, rows_matching
from jbb.limits import MOST_LONG_ROWS
from jbb.text.wording import listed

_TOTAL_CAUSE = "a row is labelled as a total; give --totals drop or --totals keep"


class LongReader:
    """A layout, recognised once from a table's first rows, to read any of its rows anywhere.

    Attributes:
        wanted: The columns that `pieces` needs.
    """

    def __init__(self, table: TextTable, by: Sequence[str], columns: Columns) -> None:
        by, names = by or table.keys, table.names
        if table.keys and SITE not in by:  # it would only repeat the keys, and slowly
            names = [name for name in names if name != SITE]
        sample = table.sample.select(names)
        self._by_arm = "arm" in by and "arm" not in map(str.casefold, names)
        asked = [name for name in by if name != "arm" or not self._by_arm]
        self._keys = keys = find_keys(asked, names) if asked or not by else []
        self._layout = layout = find_layout(sample, columns, keys)
        if self._by_arm and None in layout.parts:
            find_column("arm", names, "by")
        if columns.arm and layout.arm not in keys:
            raise InputError(
                f"--arm: many data sets cannot be compared by arm. To take each arm alone, add "
                f"{layout.arm!r} to --by. To ask whether the rows vary at all, whatever their arm, "
                f"give {'--group' if layout.has('outcome') else '--pool'} {layout.arm!r} instead"
            )
        labels = (layout.group, *layout.more_groups, layout.arm)
        groups = [name for name in labels if name and layout.has("outcome")]
        if layout.has("outcome") and not groups:
            raise InputError("a row is one trial, so give --group with the column of the groups")
        label = (
            _label_column(sample, layout) if columns.totals != "keep" and not table.keys else None
        )
        others = layout.passed_over(names, [*keys, layout.group, layout.arm])
        self._suspects = self._find_suspects(sample, others, columns)
        checked = [name for name in self._suspects if name is not None]
        wanted = [*keys, *layout.count_columns, *groups, *checked, *([label] if label else [])]
        reading = layout.describe() + "".join(f", groups from {name!r}" for name in groups)
        reading += f"; pooled over {listed(layout.pooled)}" if layout.pooled else ""
        reading += f"; passed over {listed(others)}" if others else ""
        self.wanted, self._reading = list(dict.fromkeys(wanted)), reading
        # As a chromosome is: such keys are carried as small numbers.
        self._few_valued = [
            n
            for n in keys
            if cells.is_text(sample[n]) and 100 * len(sample[n].unique()) < len(sample)
        ]
        self._groups, self._label, self._columns = groups, label, columns
        # Without its open source, so that the reader can be sent to a worker.
        self._table = replace(table, batches=lambda _: iter(()), place=str, sections=list)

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

    def reading(self, table: TextTable) -> str:
        """How the table was understood, as far as it has been read."""
        return "; ".join([self._reading, *table.notes])

    def batches(self, table: TextTable) -> Batches:
        return table.limited(self.wanted, MOST_LONG_ROWS, "; split the table by its keys")

    def pieces(self, batch: pa.RecordBatch) -> Iterator[KeyedRows]:
        """One piece, or one for each arm that has columns of its own."""
        batch, _ = without_blank_rows(batch)
        for arm, absent in zip(self._layout.parts, absent_arms(batch, self._layout), strict=True):
            rows = batch.filter(~absent) if absent.any() else batch
            # Sums cannot be checked in a piece, so the label alone marks a row of totals.
            totals = rows_matching(rows[self._label], TOTAL) if self._label else np.empty(0, int)
            if len(totals) and self._columns.totals == "drop":
                rows, totals = rows.take(np.delete(np.arange(len(rows)), totals)), totals[:0]
            if len(rows):
                yield self._piece(rows, arm, totals)

    def _key(self, column: pa.Array, name: str) -> pa.Array:
        kind = self._table.sample[name].type
        if name not in self._few_valued:
            return usable(_key(column, kind, name), name)
        coded = column.cast(kind).dictionary_encode()
        return (
            usable(_key(coded.dictionary, kind, name), name).dictionary_encode().take(coded.indices)
        )

    def _piece(self, batch: pa.RecordBatch, arm: str | None, totals: np.ndarray) -> KeyedRows:
        layout = self._layout
        measured = Measured(batch, layout.parts[arm], layout, self._table, self._columns.decimal)
        if self._label and len(totals):
            measured.faults.insert(0, Fault(totals, self._label, lambda _: _TOTAL_CAUSE))
        for name in self._groups:
            if len(rows := np.flatnonzero(cells.is_blank(batch[name]))):
                measured.faults.append(Fault(rows, name, lambda _: "the label is missing"))
        keys = {name: self._key(batch[name], name) for name in self._keys}
        keys |= {"arm": pa.repeat(arm, len(batch))} if self._by_arm else {}
        columns = _count_columns(measured) | {
            SUSPECT + refusal: _hashed(batch[name] if name else pa.repeat(arm, len(batch)))
            for name, refusal in self._suspects.items()
        }
        columns |= {"group": _group(batch, self._groups)} if self._groups else {}
        return KeyedRows(pa.table(keys), pa.table(columns))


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
        table, columns = open_table(source, columns, by)
        reader, done = LongReader(table, by, columns), 0.0
        for batch, share in reader.batches(table):
            pieces += reader.pieces(batch)
            advance((share or done) - done)
            done = share or done
    return pieces, reader.reading(table)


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
    if len(names) > 1:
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
