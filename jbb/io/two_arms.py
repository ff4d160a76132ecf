"""The data sets of a long table with two arms, laid out for a comparison."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from jbb.data.ragged import Ragged
from jbb.io.gather import DataSets
from jbb.io.keys import numbered


def by_arm(sets: DataSets, first: str) -> DataSets:
    """With one further column, which is 1 in the arm `first`."""
    is_first = np.array([name == first for name in sets.arms], np.uint8)[sets.counts.columns[-1]]
    return replace(sets, counts=replace(sets.counts, columns=(is_first,)))


def _labelled(sets: DataSets) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A number for each label in each data set, an entry that has it, and whether two arms do."""
    (label, arm), trials = sets.counts.columns, sets.counts.counts[1]
    codes, examples = numbered(pa.table({"set": sets.counts.owners, "label": label}))
    first = np.bincount(codes, trials * (arm == arm[examples][codes]))
    return codes, examples, (first > 0) & (first < np.bincount(codes, trials))


def pairing(sets: DataSets) -> np.ndarray:
    """How many labels are in both arms of a data set that has several, and how many are not."""
    if len(sets.counts.columns) < 2:
        return np.array([0, 1])
    _, examples, is_shared = _labelled(sets)
    owners = sets.counts.owners[examples]
    among_several = np.bincount(owners)[owners] > 1
    return np.array([(is_shared & among_several).sum(), (~is_shared & among_several).sum()])


def by_pair(sets: DataSets, first: str) -> DataSets:
    """As `effect` lays tables out: both arms' counts together, then the first's two cells. A label
    that one arm lacks has no trials, and one that repeats is added up."""
    codes, examples, is_shared = _labelled(sets)
    successes, trials, *frequency = (column.astype(float) for column in sets.counts.counts)
    weight = is_shared[codes] * (frequency[0] if frequency else 1)
    in_first = weight * by_arm(sets, first).counts.columns[0]
    counts = tuple(np.bincount(codes, weight * own) for own in (successes, trials))
    cells = tuple(np.bincount(codes, in_first * own) for own in (successes, trials - successes))
    sizes = np.bincount(sets.counts.owners[examples], minlength=len(sets))
    return replace(sets, counts=Ragged(sizes, counts, cells))
