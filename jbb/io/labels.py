"""The group and the arm of each row."""

import itertools
import math
import re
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
    REPLICATE_NAMES,
    SEGMENT_NAMES,
    STRATUM_NAMES,
    UNIT_NAMES,
    YEAR_NAMES,
    Columns,
    plain,
    rank,
)
from jbb.io.keys import numbered
from jbb.io.layout import Layout
from jbb.text.wording import listed

_ID = re.compile(r"(?i:[\W_]id)$|[a-z]I[dD]$")


@dataclass(frozen=True)
class Labels:
    """A column of labels: `names[codes]`."""

    names: pa.Array
    codes: np.ndarray

    @classmethod
    def of(cls, column: pa.Array) -> Labels:
        encoded = (column if cells.is_text(column) else cells.as_text(column)).dictionary_encode(
            "encode"
        )
        names, codes = cells.as_text(encoded.dictionary), cells.to_numpy(encoded.indices)
        if names != encoded.dictionary:  # trimming has changed some
            names, codes = (
                (merged := names.dictionary_encode()).dictionary,
                cells.to_numpy(merged.indices)[codes],
            )
        if not pc.all(pc.string_is_ascii(names)).as_py():
            # With an accent as a character of its own, or a no-break space, a label is the same.
            spaced = pc.replace_substring_regex(names, f"[{cells.SPACES}]", " ").to_pylist()
            merged = pa.array([unicodedata.normalize("NFC", n) for n in spaced]).dictionary_encode()
            names, codes = merged.dictionary, cells.to_numpy(merged.indices)[codes]
        return cls(names, codes.astype(np.int64))

    def take(self, rows: np.ndarray) -> Labels:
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


def without_run_numbers(labels: Labels) -> Labels | None:
    """pandas writes a label that repeats as 7, 7.1, 7.2. If every label has the same such run, each
    under its first."""
    names = cells.without_zero_decimals(labels.names)
    firsts, runs = pc.extract_regex(names, r"(?s)^(?P<a>.*?)(?:\.(?P<b>[1-9]\d?))?$").flatten()
    merged, runs = Labels.of(firsts), runs.take(np.unique(labels.codes)).unique()
    merged = merged.take(labels.codes)
    expected = {"", *map(str, range(1, len(runs)))}
    is_whole = labels.distinct == len(runs) * merged.distinct and {*runs.to_pylist()} == expected
    return merged if is_whole and min(len(runs), merged.distinct) > 1 else None


def combinations(labels: list[Labels], rows: int) -> np.ndarray:
    """A number for each row, equal where all the labels are, in the order in which they come."""
    if not labels:
        return np.zeros(rows, np.int64)
    codes, _ = numbered(pa.table({str(i): column.codes for i, column in enumerate(labels)}))
    firsts = np.full(codes.max(initial=0) + 1, rows)
    np.minimum.at(firsts, codes, np.arange(rows))
    return np.bincount(firsts).cumsum()[firsts[codes]] - 1


def are_distinct(labels: list[Labels], rows: int) -> bool:
    sizes = [len(column.names) for column in labels]
    if labels and math.prod(sizes) <= 4 * rows:  # counting is much faster than hashing
        codes = np.ravel_multi_index([column.codes for column in labels], sizes)
        return bool(np.bincount(codes).max() == 1)
    return bool(combinations(labels, rows).max() + 1 == rows)


def check_spelling(labels: Labels, name: str, option: str | None) -> None:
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
            apart = f", or give --{option} {name!r} to keep them apart" * bool(option)
            raise InputError(
                f"column {name!r} has both {other!r} and {label!r}; spell them alike{apart}"
            )


def shared_column(names: list[str], labels_of: Callable[[str], Labels], arm: str) -> str | None:
    """Among the unused columns of single trials, the units or strata that the arms have in common.

    Added up over these, the arms would lose their pairing, or differ by their mix of days alone.
    """
    arms = labels_of(arm)
    rows = len(arms.codes)
    replicates = [labels_of(name) for name in names if plain(name) in REPLICATE_NAMES]

    def is_named(name: str) -> bool:
        return plain(name) in (*UNIT_NAMES, *STRATUM_NAMES, "prompt") or bool(_ID.search(name))

    def is_shared(name: str) -> bool:
        own = labels_of(name)
        # Under any other name, a unit differs from a covariate by coming once in each arm.
        if own.distinct < 2 or not (is_named(name) or are_distinct([arms, own, *replicates], rows)):
            return False
        an_arm = np.zeros(len(own.names), np.int64)
        an_arm[own.codes] = arms.codes
        in_several = np.bincount(own.codes, arms.codes != an_arm[own.codes]) > 0
        # Most of an arm's rows, since a few users stray into both arms of any experiment.
        shared = np.bincount(arms.codes, in_several[own.codes] & ~own.blank)
        return bool((2 * shared > np.bincount(arms.codes)).any())

    def finest_unit(name: str) -> tuple[bool, int, bool, int, str]:
        own, is_coarse = labels_of(name), plain(name) in STRATUM_NAMES + REPLICATE_NAMES
        length = pc.sum(pc.binary_length(own.names)).as_py()
        return is_coarse, -own.distinct, not is_named(name), length, name

    ordinary = [name for name in names if plain(name) not in ANALYSIS_NAMES + MODEL_NAMES]
    return min(filter(is_shared, ordinary), key=finest_unit, default=None)


def _is_cited_with(label: Labels, year: Labels) -> bool:
    """Whether years tell apart namesakes, as in Smith 2004, and do not follow groups in time."""
    _, firsts = np.unique(combinations([label, year], len(year.codes)), return_index=True)
    repeated = int(np.count_nonzero(np.bincount(label.codes[firsts]) > 1))
    is_crossed = 2 * repeated > label.distinct and 2 * len(firsts) >= 3 * year.distinct
    return repeated > 0 and not is_crossed and not label.blank.any()


def group_columns(
    names: list[str], labels_of: Callable[[str], Labels], layout: Layout, columns: Columns
) -> list[str]:
    """The columns, among a table's `names`, that label its groups."""
    if columns.group == "":
        return []
    if layout.group and layout.more_groups:
        return [layout.group, *layout.more_groups]
    taken = {*layout.count_columns, layout.group, layout.arm}
    unused = sorted(name for name in names if name not in taken)
    if layout.has("outcome"):
        if unused and not (
            layout.group or layout.arm or columns.covariates or len(layout.parts) > 1
        ):
            raise InputError(
                "which column holds the groups? Give --group with one of "
                f"{listed([n for n in names if n in unused])}, or --group '' for a single group"
            )
        return [layout.group] if layout.group else []
    arm = [labels_of(layout.arm)] if layout.arm else []
    has_arms = bool(arm) or len(layout.parts) > 1

    def tell_rows_apart(option: list[str]) -> bool:
        own = [labels_of(name) for name in option]
        return are_distinct(arm + own, len(own[0].codes))

    def with_years(label: str) -> list[list[str]]:
        years = (name for name in unused if plain(name) in YEAR_NAMES and name != label)
        return [[label, n] for n in years if _is_cited_with(labels_of(label), labels_of(n))]

    if layout.group:
        cited = [] if tell_rows_apart([layout.group]) else with_years(layout.group)
        return next(filter(tell_rows_apart, cited), [layout.group])

    def fewest_labels(name: str) -> int:
        """Labels that the arms share come before those that only name the rows."""
        return labels_of(name).distinct if arm else 0

    # Models can be the groups, but not part of their labels; and no effect spans two outcomes.
    barred = set(ANALYSIS_NAMES) - set(DATA_SET_NAMES) if has_arms else set()
    alone = [name for name in layout.spare if plain(name) not in barred][:10]
    ordinary = [name for name in alone if plain(name) not in ANALYSIS_NAMES + MODEL_NAMES]
    options = [[name] for name in sorted(alone, key=fewest_labels)]
    options += map(list, itertools.combinations(ordinary[:4], 2))
    options += with_years(ordinary[0]) if ordinary else []
    # Numbers label nothing by themselves, but these are what arms have in common.
    strata = [name for name in unused if has_arms and plain(name) in STRATUM_NAMES]
    strata += [name for name in unused if len(layout.parts) > 1 and plain(name) == "id"]
    strata.sort(key=lambda name: rank(name, STRATUM_NAMES))
    options += [[name] for name in strata]
    # The weeks of a trial may count the same patients again, unlike the days of a device.
    crossed = [name for name in strata if plain(name) not in UNIT_NAMES][:4]
    crossed += [name for name in unused if has_arms and plain(name) in SEGMENT_NAMES][:4]
    options += [list(some) for size in (2, 3, 4) for some in itertools.combinations(crossed, size)]
    if pooled := [name for name in layout.pooled if name in unused]:
        options += [option + pooled for option in options if not set(option) & set(pooled)]
    if not ordinary:  # a row for each dose
        options += [[name] for name in unused if plain(name) in MODEL_NAMES]
    return next(filter(tell_rows_apart, options), ordinary[:1])
