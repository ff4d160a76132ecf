"""The group and the arm of each row."""

import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import DATA_SET_NAMES, STRATUM_NAMES, Columns, listed, plain
from jbb.io.layout import Layout


@dataclass(frozen=True)
class Labels:
    """A column of labels: `names[codes]`."""

    names: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> "Labels":
        encoded = cells.as_text(column).dictionary_encode()
        names, codes = encoded.dictionary, cells.to_numpy(encoded.indices)
        if not pc.all(pc.string_is_ascii(names)).as_py():
            # With an accent as a character of its own, or a no-break space, a label is the same.
            spaced = pc.replace_substring_regex(names, f"[{cells.SPACES}]", " ").to_pylist()
            merged = pa.array([unicodedata.normalize("NFC", n) for n in spaced]).dictionary_encode()
            names, codes = merged.dictionary, cells.to_numpy(merged.indices)[codes]
        return cls(names, codes.astype(np.int64))

    def take(self, rows: np.ndarray) -> "Labels":
        return Labels(self.names, self.codes[rows])

    @property
    def text(self) -> np.ndarray:
        return cells.to_numpy(self.names)[self.codes]

    @property
    def blank(self) -> np.ndarray:
        return cells.is_blank(self.names)[self.codes]


def combinations(labels: list[Labels], rows: int) -> np.ndarray:
    """A number for each row, equal where all the labels are."""
    codes = np.zeros(rows, np.int64)
    for column in labels:
        combined = pa.array(codes * len(column.names) + column.codes).dictionary_encode()
        codes = cells.to_numpy(combined.indices).astype(np.int64)
    return codes


def are_distinct(labels: list[Labels], rows: int) -> bool:
    sizes = [len(column.names) for column in labels]
    if labels and math.prod(sizes) <= 4 * rows:  # counting is much faster than hashing
        codes = np.ravel_multi_index([column.codes for column in labels], sizes)
        return bool(np.bincount(codes).max() == 1)
    return bool(combinations(labels, rows).max() + 1 == rows)


def check_spelling(labels: Labels, name: str, option: str) -> None:
    """Refuse "Control" beside "control", which would silently split one arm in two."""
    seen: dict[str, str] = {}
    for label in labels.names.take(np.flatnonzero(np.bincount(labels.codes))).to_pylist():
        visible = filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", label).split()))
        other = seen.setdefault("".join(visible).casefold().rstrip("."), label)
        if other != label:
            raise InputError(
                f"column {name!r} has both {other!r} and {label!r}; spell them alike, or give "
                f"--{option} {name!r} to keep them apart"
            )


def group_columns(
    batch: pa.RecordBatch, labels_of: Callable[[str], Labels], layout: Layout, columns: Columns
) -> list[str]:
    """The columns that label the groups; refuses a table that seems to hold many data sets."""
    if columns.group is not None:
        return [layout.group] if layout.group else []
    chosen = [layout.group] if layout.group else []
    arm = [labels_of(layout.arm)] if layout.arm else []

    def tell_rows_apart(names: list[str]) -> bool:
        return are_distinct(arm + [labels_of(name) for name in names], len(batch))

    if not layout.has("outcome") and chosen and tell_rows_apart(chosen):
        return chosen
    unused = [n for n in batch.schema.names if n not in (*layout.count_columns, layout.arm)]
    for name in unused:
        sets = len(batch[name].unique()) if plain(name) in DATA_SET_NAMES else 1
        if sets > 1 and (chosen or not tell_rows_apart([name])):
            raise InputError(
                f"column {name!r} holds {sets:,} data sets. Analyse each with `jbb screen --by "
                f"{name}`, or as an arm with --arm {name!r}; to take them as one data set, give "
                f"--group {(layout.group or name)!r}"
            )
    if layout.has("outcome"):
        if not chosen and not arm and len(unused) > 0:
            raise InputError(
                f"which column holds the groups? Give --group with one of {listed(unused)}, or "
                "--group '' for a single group"
            )
        return chosen
    if chosen:
        for name in layout.spare:
            repeats = not tell_rows_apart([name])
            if repeats and tell_rows_apart([*chosen, name]):
                raise InputError(
                    f"labels repeat in {layout.group!r}, and {name!r} tells those rows apart. Give "
                    f"--arm with the column of the arms and --group with the other; or --group "
                    f"{layout.group!r} alone to take every row as a group of one data set"
                )
        return chosen
    first = layout.spare[:1]
    options = [[name] for name in layout.spare[:10]] + [layout.spare[:2]]
    # Numbers label nothing by themselves, but these are what arms have in common.
    options += [[name] for name in unused if arm and plain(name) in STRATUM_NAMES]
    return next((names for names in options if names and tell_rows_apart(names)), first)
