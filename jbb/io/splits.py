"""Columns that were passed over, though they split the rows into analyses, models or arms."""

from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa

from jbb.io.columns import (
    ANALYSIS_NAMES,
    ARM_NAMES,
    MODEL_NAMES,
    REPLICATE_NAMES,
    UNIT_NAMES,
    USUAL_NAMES,
    Columns,
    plain,
)
from jbb.io.labels import Labels, combinations
from jbb.io.layout import Layout

_MEASURES = {
    n for role, names in USUAL_NAMES.items() if role not in ("group", "arm") for n in names
}
# A few prompts are wordings to be compared; many are the questions themselves.
_FEW_PROMPTS = 10


def is_suspect(name: str, columns: Columns) -> bool:
    """Whether a column's name says that it tells analyses, models or arms apart."""
    return plain(name) in ANALYSIS_NAMES + MODEL_NAMES and not _is_waived(name, columns)


def _is_waived(name: str, columns: Columns) -> bool:
    return columns.arm == "" and plain(name) in ARM_NAMES


def splitting_columns(
    names: Iterable[str],
    labels_of: Callable[[str], Labels],
    units: np.ndarray,
    labelled: bool,
    layout: Layout,
    columns: Columns,
) -> list[str]:
    """Those of the columns `names` that split the rows, the plainest case first.

    Args:
        units: A number for each row, equal where the group, the arm and the pooled columns are.
        labelled: Whether any column labels the groups.
    """
    sizes = np.bincount(units)
    repeats, by_trial = sizes.max() > 1, layout.has("outcome")
    unit_labels = Labels(pa.nulls(len(sizes)), units)

    def pairs(own: Labels) -> int:
        return int(combinations([unit_labels, own], len(units)).max()) + 1

    def splits(name: str) -> bool:
        key, is_text = plain(name), name in layout.spare
        if key in ANALYSIS_NAMES:
            own = labels_of(name)
            return len(np.unique(own.codes[~own.blank])) > 1
        if not repeats or _is_waived(name, columns):
            return False
        if key in MODEL_NAMES:
            return pairs(labels_of(name)) > len(sizes)
        if not labelled or (by_trial and key in UNIT_NAMES + USUAL_NAMES["group"]):
            return False
        if not is_text and (key in REPLICATE_NAMES or key in _MEASURES):
            return False
        own = labels_of(name)
        if own.distinct == len(units):  # it names the rows
            return False
        if key == "prompt" and own.distinct <= _FEW_PROMPTS:
            return pairs(own) > len(sizes)
        if _has_same_mix(own.codes, units):
            return True
        # A measurement differs from row to row too, but takes many values.
        is_factor = is_text or own.distinct <= max(2 * int(sizes.max()), len(units) // 4)
        return not by_trial and bool(is_factor) and pairs(own) == len(units)

    def plainest(name: str) -> tuple[bool, bool, bool, str]:
        is_analysis = plain(name) in ANALYSIS_NAMES
        return not is_analysis, not is_suspect(name, columns), name not in layout.spare, name

    return sorted(filter(splits, names), key=plainest)


def _has_same_mix(codes: np.ndarray, units: np.ndarray) -> bool:
    """Whether two thirds of the units hold the same several values, each as often as the next unit.

    A design does that, as when every model tries every task. A covariate's mix varies by chance.
    """
    # Sums of random weights are equal only where the mixes are.
    weights = np.random.default_rng(0).integers(2**63, size=codes.max() + 1, dtype=np.uint64)
    mixes = np.zeros(units.max() + 1, np.uint64)
    np.add.at(mixes, units, weights[codes])
    _, examples, counts = np.unique(mixes, return_index=True, return_counts=True)
    usual = codes[units == examples[counts.argmax()]]
    return bool(3 * counts.max() >= max(2 * len(mixes), 6) and usual.min() < usual.max())


def split_data_sets(sets: np.ndarray, values: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """The data sets in which a suspect column takes several values, but not one for each group.

    Args:
        sets: Each row's data set, from 0 up.
        values: The column, as numbers below 2**32.
        groups: Each row's group, numbered across the data sets; None where every row is one.
    """

    def distinct(owners: np.ndarray, own: np.ndarray) -> np.ndarray:
        """The owner of each different pair."""
        packed = np.sort(owners << 32 | own)
        return packed[np.diff(packed, prepend=-1) > 0] >> 32

    kinds = np.bincount(distinct(sets, values))
    if groups is None:
        return np.flatnonzero((kinds > 1) & (kinds < np.bincount(sets)))
    set_of = np.zeros(groups.max(initial=0) + 1, np.int64)
    set_of[groups] = sets
    members, pairs = (
        np.bincount(distinct(sets, groups)),
        np.bincount(set_of[distinct(groups, values)]),
    )
    return np.flatnonzero((kinds > 1) & ((kinds < pairs) | (members < pairs)))


def pool_option(names: list[str], layout: Layout) -> str:
    return f"--pool {','.join([*layout.pooled, *names])!r}"
