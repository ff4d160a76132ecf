"""From the rows of a long table, in any order, to whole data sets.

Rows are dealt into parts by a hash of their keys, so that each part can be put in order alone: in
little memory, or on another machine.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.data.ragged import Ragged
from jbb.errors import InputError
from jbb.io import cells, keys
from jbb.io.splits import split_data_sets
from jbb.limits import MOST_GROUPS, MOST_TRIALS

BUCKETS = 256
MISSING_KEY = "missing key"
BAD_COUNTS = "bad counts"
SUSPECT = "suspect: "


@dataclass(frozen=True)
class KeyedRows:
    """Some rows of a long table. A data set may go on in any others.

    Attributes:
        keys: The `by` columns: text from CSV and Excel, their own types otherwise; null if blank.
        counts: successes and trials; perhaps frequency, group (where rows are to be added up), arm,
            pair (a hash of the group's label) and problem (null in a good row). For each column
            that may split a data set, a hash of its values, named by the refusal that is due if it
            does: only whole data sets can tell.
    """

    keys: pa.Table
    counts: pa.Table

    def __len__(self) -> int:
        return len(self.keys)

    def take(self, index: np.ndarray) -> KeyedRows:
        return KeyedRows(self.keys.take(index), self.counts.take(index))

    def copied(self) -> KeyedRows:
        return self.take(np.arange(len(self)))

    def dealt(self) -> Dealt:
        bucket = (keys.hashes(self.keys) % BUCKETS).astype(np.uint8)
        order = np.argsort(bucket, kind="stable")
        starts = np.cumsum([0, *np.bincount(bucket, minlength=BUCKETS)])
        return Dealt(self.take(order), starts)


@dataclass(frozen=True)
class Dealt:
    """Rows in order of their buckets."""

    rows: KeyedRows
    starts: np.ndarray

    def part(self, index: int, parts: int) -> KeyedRows:
        start, stop = (self.starts[BUCKETS * i // parts] for i in (index, index + 1))
        return KeyedRows(self.rows.keys[start:stop], self.rows.counts[start:stop])


def _joined(tables: Sequence[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


@dataclass(frozen=True)
class DataSets:
    """Whole data sets, each with its groups in order of their counts.

    Attributes:
        problems: Why a data set cannot be analysed, or null if it can.
        arms: Where rows have arms, their names. The counts' last column is a place among these, and
            any before it is a number for the group's label.
    """

    keys: pa.Table
    counts: Ragged
    problems: pa.Array
    arms: tuple[str, ...] = ()

    @classmethod
    def of(cls, parts: Iterable[KeyedRows]) -> DataSets:
        """From all the rows of some data sets."""
        if not (parts := list(parts)):
            raise InputError("the table has no rows with counts")
        rows = KeyedRows(_joined([p.keys for p in parts]), _joined([p.counts for p in parts]))
        codes, examples = keys.numbered(rows.keys)
        labels, size = keys.decoded(rows.keys.take(examples)), len(examples)
        present = rows.counts.column_names
        counts = [
            rows.counts[n].to_numpy() for n in ("successes", "trials", "frequency") if n in present
        ]
        problems = _first_problems(codes, size, rows.counts)
        unnamed = np.any([cells.to_numpy(column.is_null()) for column in labels.columns], axis=0)
        groups = None
        if "group" in present:
            groups, examples = keys.numbered(pa.table({"a": codes, "b": rows.counts["group"]}))
        for name in (name for name in present if name.startswith(SUSPECT)):
            split = split_data_sets(codes, rows.counts[name].to_numpy(), groups)
            # Rows without a key are no data set, and one with a bad row is not analysed.
            if len(split := split[~unnamed[split] & cells.to_numpy(problems.is_null())[split]]):
                key = ", ".join(str(column[split[0]]) for column in labels.columns)
                raise InputError(f"data set {key[:60]!r}: {name.removeprefix(SUSPECT)}")
        arms, columns = _arms(rows.counts)
        if groups is not None:
            codes, columns = codes[examples], [column[examples] for column in columns]
            counts = [np.bincount(groups, column).astype(np.int64) for column in counts]
        sizes = np.bincount(codes, minlength=size)
        members = np.bincount(codes, counts[2], size) if len(counts) > 2 else sizes
        beyond = np.zeros(size, bool)
        beyond[codes[counts[1] > np.int64(MOST_TRIALS)]] = True
        for broken, problem in (
            (members > MOST_GROUPS, f"{BAD_COUNTS}: more groups than the limit of {MOST_GROUPS:,}"),
            (beyond, f"{BAD_COUNTS}: a group's trials are above the limit of 1e12"),
            (unnamed, MISSING_KEY),
        ):
            if broken.any():
                problems = pc.if_else(broken, problem, problems)
        ordered = _sorted(codes, [*counts, *columns])
        ragged = Ragged(sizes, ordered[: len(counts)], ordered[len(counts) :])
        return cls(labels, ragged, problems, arms)

    @classmethod
    def joined(cls, parts: Sequence[DataSets]) -> DataSets:
        return cls(
            _joined([part.keys for part in parts]),
            Ragged.joined([part.counts for part in parts]),
            pa.concat_arrays([part.problems for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def good(self) -> np.ndarray:
        return cells.to_numpy(self.problems.is_null())

    def take(self, index: np.ndarray) -> DataSets:
        own = self.keys.take(index), self.counts.take(index), self.problems.take(index)
        return DataSets(*own, self.arms)

    @property
    def chances(self) -> np.ndarray:
        """As if drawn at random from 0 to 1, but a function of the keys alone."""
        return keys.hashes(self.keys, as_text=True) / 2.0**64

    def shuffled(self) -> DataSets:
        """In an order that depends on nothing but the keys."""
        return self.take(np.argsort(self.chances))


def _arms(counts: pa.Table) -> tuple[tuple[str, ...], list[np.ndarray]]:
    """`DataSets.arms`, and the further columns."""
    if "arm" not in counts.column_names:
        return (), []
    coded = counts["arm"].combine_chunks()
    names, place = np.unique(cells.to_numpy(coded.dictionary), return_inverse=True)
    columns = [place.astype(np.min_scalar_type(len(names)))[cells.to_numpy(coded.indices)]]
    if "pair" in counts.column_names:
        columns.insert(0, keys.numbered(counts.select(["pair"]))[0])
    return tuple(names), columns


def _first_problems(codes: np.ndarray, size: int, counts: pa.Table) -> pa.Array:
    """Of each data set's bad rows, the cause that sorts first, whatever the order of rows."""
    if "problem" not in counts.column_names:
        return pa.nulls(size, pa.string())
    bad = pa.table({"code": codes, "problem": counts["problem"]}).drop_null()
    first = bad.group_by("code").aggregate([("problem", "min")])
    which = pc.index_in(pa.array(np.arange(size)), first["code"])
    return first["problem_min"].take(which).combine_chunks()


def _sorted(codes: np.ndarray, counts: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """The counts by data set and then by size, so that no sum depends on the order of rows."""
    bits = [int(column.max(initial=0)).bit_length() for column in counts]
    if sum(bits) + int(codes.max(initial=0)).bit_length() > 63:
        order = np.lexsort([*counts, codes])
        return tuple(column[order] for column in counts)
    # Sorting one packed number is many times faster than finding an order.
    shifts = np.cumsum([0, *bits])
    packed = codes << shifts[-1]
    for column, shift in zip(counts, shifts, strict=False):
        packed |= column.astype(np.int64) << shift
    packed.sort()
    return tuple(
        ((packed >> shift) & (2**width - 1)).astype(column.dtype)
        for column, shift, width in zip(counts, shifts, bits, strict=False)
    )
