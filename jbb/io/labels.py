"""The group and the arm of each row."""

import itertools
import math
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jbb.errors import InputError
from jbb.io import cells
from jbb.io.columns import (
    ANALYSIS_NAMES,
    DATA_SET_NAMES,
    MODEL_NAMES,
    STRATUM_NAMES,
    Columns,
    plain,
    rank,
)
from jbb.io.layout import Layout
from jbb.wording import listed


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
    def distinct(self) -> int:
        return int(np.count_nonzero(np.bincount(self.codes)))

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
    names = labels.names.take(np.flatnonzero(np.bincount(labels.codes)))
    is_simple = cells.matches(names, r"^[!-~]+( [!-~]+)*$").all()
    if is_simple and len(pc.ascii_rtrim(pc.ascii_lower(names), ".").unique()) == len(names):
        return
    seen: dict[str, str] = {}
    for label in sorted(names.to_pylist()):
        visible = filter(str.isprintable, " ".join(unicodedata.normalize("NFKC", label).split()))
        other = seen.setdefault("".join(visible).casefold().rstrip("."), label)
        if other != label:
            raise InputError(
                f"column {name!r} has both {other!r} and {label!r}; spell them alike, or give "
                f"--{option} {name!r} to keep them apart"
            )


def group_columns(
    names: list[str], labels_of: Callable[[str], Labels], layout: Layout, columns: Columns
) -> list[str]:
    """The columns, among a table's `names`, that label its groups."""
    if columns.group is not None or layout.group:
        return [layout.group] if layout.group else []
    taken = {*layout.count_columns, layout.arm}
    unused = [name for name in names if name not in taken]
    if layout.has("outcome"):
        if unused and not layout.arm:
            raise InputError(
                f"which column holds the groups? Give --group with one of {listed(unused)}, or "
                "--group '' for a single group"
            )
        return []
    arm = [labels_of(layout.arm)] if layout.arm else []
    has_arms = bool(arm) or len(layout.parts) > 1

    def tell_rows_apart(option: list[str]) -> bool:
        own = [labels_of(name) for name in option]
        return are_distinct(arm + own, len(own[0].codes))

    def fewest_labels(name: str) -> int:
        """Labels that the arms share come before those that only name the rows."""
        return labels_of(name).distinct if arm else 0

    # Models can be the groups, but not part of their labels; and no effect spans two outcomes.
    barred = set(ANALYSIS_NAMES) - set(DATA_SET_NAMES) if has_arms else set()
    alone = [name for name in layout.spare if plain(name) not in barred][:10]
    ordinary = [name for name in alone if plain(name) not in ANALYSIS_NAMES + MODEL_NAMES]
    options = [[name] for name in sorted(alone, key=fewest_labels)]
    options += map(list, itertools.combinations(ordinary[:4], 2))
    # Numbers label nothing by themselves, but these are what arms have in common.
    strata = [name for name in unused if has_arms and plain(name) in STRATUM_NAMES]
    strata += [name for name in unused if len(layout.parts) > 1 and plain(name) == "id"]
    options += [[name] for name in sorted(strata, key=lambda n: rank(n, STRATUM_NAMES))]
    return next(filter(tell_rows_apart, options), ordinary[:1])
