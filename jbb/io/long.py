"""A long table of many data sets, read piece by piece."""

import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import (
    ANALYSIS_NAMES,
    ANY_ARM,
    ARM_OR_GROUP_NAMES,
    Columns,
    find_column,
    find_keys,
    plain,
)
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
        # "arm" also stands for arms with columns of their own, or for the usual column.
        is_any = columns.arm == ANY_ARM and ANY_ARM not in map(str.casefold, names)
        self._layout = layout = find_layout(
            sample, replace(columns, arm=None) if is_any else columns, keys
        )
        self._compares = bool(columns.arm) and layout.arm not in keys and not self._by_arm
        if self._compares and not layout.arm and len(layout.parts) == 1:
            self._layout = layout = _with_group_as_arm(layout, table)
        if self._by_arm and None in layout.parts:
            find_column("arm", names, "by")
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
        # Each file is in one arm, so that none can be a pair.
        is_paired = self._compares and layout.group not in (None, table.file_column, *keys)
        self._pair = [str(layout.group), *layout.more_groups] if is_paired else []
        checked += [*self._pair, *filter(None, [layout.arm] * self._compares)]
        wanted = [*keys, *layout.count_columns, *groups, *checked, *([label] if label else [])]
        reading = layout.describe() + "".join(
            f", groups from {name!r}" for name in groups if name != layout.arm or not self._compares
        )
        reading += f", arms from {layout.arm!r}" * bool(self._compares and layout.arm)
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
            is_arm = not self._compares and plain(name) not in ANALYSIS_NAMES
            compared = f"To compare two arms, give --arm {shlex.quote(name)}. " * is_arm
            return (
                f"{name!r} splits the rows of a data set into different analyses, models or arms. "
                f"{compared}Add it to --by to take each alone, or pick one with --where; only if "
                f"they belong in one data set, give {pool_option([name], layout)}"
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
        settled = {*self._keys, *layout.pooled, *[layout.arm] * self._compares}
        named = sorted({*labels, *others} - settled)
        suspects: dict[str | None, str] = {n: refusal(n) for n in named if is_suspect(n, columns)}
        is_settled = self._by_arm or "arm" in layout.pooled or columns.arm is not None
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
        # Without labels, a row's number pairs its arms; each piece's numbers start at random.
        numbers = np.arange(len(batch)) + secrets.randbits(62)
        for arm, absent in zip(self._layout.parts, absent_arms(batch, self._layout), strict=True):
            # Sums cannot be checked in a piece, so the label alone marks a row of totals.
            is_total = np.zeros(len(batch), bool)
            is_total[rows_matching(batch[self._label], TOTAL) if self._label else []] = True
            kept = ~absent & ~(is_total & (self._columns.totals == "drop"))
            if kept.any():
                rows = batch if kept.all() else batch.filter(kept)
                yield self._piece(rows, arm, np.flatnonzero(is_total[kept]), numbers[kept])

    def _key(self, column: pa.Array, name: str) -> pa.Array:
        kind = self._table.sample[name].type
        if name not in self._few_valued:
            return usable(_key(column, kind, name), name)
        coded = column.cast(kind).dictionary_encode()
        return (
            usable(_key(coded.dictionary, kind, name), name).dictionary_encode().take(coded.indices)
        )

    def _piece(
        self, batch: pa.RecordBatch, arm: str | None, totals: np.ndarray, numbers: np.ndarray
    ) -> KeyedRows:
        layout = self._layout
        measured = Measured(batch, layout.parts[arm], layout, self._table, self._columns.decimal)
        if self._label and len(totals):
            measured.faults.insert(0, Fault(totals, self._label, lambda _: _TOTAL_CAUSE))
        if self._compares:
            arms = Labels.of(batch[layout.arm] if arm is None else pa.repeat(arm, len(batch)))
            if (blank := arms.blank).any():
                cause = Fault(
                    np.flatnonzero(blank), str(layout.arm), lambda _: "the arm is missing"
                )
                measured.faults.append(cause)
        for name in self._groups:
            if len(blank := np.flatnonzero(cells.is_blank(batch[name]))):
                measured.faults.append(Fault(blank, name, lambda _: "the label is missing"))
        keys = {name: self._key(batch[name], name) for name in self._keys}
        keys |= {"arm": pa.repeat(arm, len(batch))} if self._by_arm else {}
        columns = _count_columns(measured) | {
            SUSPECT + refusal: _hashed(batch[name] if name else pa.repeat(arm, len(batch)))
            for name, refusal in self._suspects.items()
        }
        if self._groups:
            columns["group"] = _group(batch, self._groups)
        if self._compares:
            columns["arm"] = pa.DictionaryArray.from_arrays(arms.codes.astype(np.int32), arms.names)
            if self._pair:
                columns["pair"] = _hashed(_group(batch, self._pair))
            elif arm is not None:  # the arms of one row are a pair
                columns["pair"] = numbers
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


def _with_group_as_arm(layout: Layout, table: TextTable) -> Layout:
    """Variants were taken for the groups only for want of others."""
    if plain(layout.group or "") not in ARM_OR_GROUP_NAMES and (
        not layout.group or layout.group != table.file_column
    ):
        raise InputError(f"give --arm with the column of the arms, one of {listed(table.names)}")
    return replace(layout, group=None, arm=layout.group)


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
