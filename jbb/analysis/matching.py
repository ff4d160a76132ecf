"""Two arms' groups, matched up."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from jbb.data.counts import Counts
from jbb.errors import InputError
from jbb.text.wording import in_prose, plural


def shared_labels(first: Counts, second: Counts) -> set[str]:
    if first.groups is None or second.groups is None:
        return set()
    return set(first.groups) & set(second.groups)


class Matched(NamedTuple):
    """The groups that both arms have, in the first arm's order."""

    labels: np.ndarray
    cells: np.ndarray  # (4, groups): the first arm's successes and failures, then the second's
    frequency: np.ndarray
    alone: dict[str, list[str]]  # by arm, the groups that the other arm lacks
    notes: list[str]


def _summed(arm: Counts, labels: list[str]) -> Counts:
    """With the rows that have one of these labels added up, in the place of the first."""
    codes, _ = pd.factorize(arm.labels)
    firsts = np.unique(codes, return_index=True)[1]
    chosen = pd.Index(arm.labels).isin(labels)
    kept, place = np.unique(np.where(chosen, firsts[codes], range(len(codes))), return_inverse=True)
    y, n = (
        np.bincount(place, x * np.where(chosen, arm.frequency, 1))
        for x in (arm.successes, arm.trials)
    )
    frequency = np.where(chosen, 1, arm.frequency)[kept]
    return Counts(y, n, frequency=frequency, groups=arm.labels[kept])


def _aligned(first: Counts, second: Counts, in_order: bool) -> tuple[Counts, Counts, list[str]]:
    """Arms with the same set of labels, row for row, and notes on any labels that repeat."""
    ones, others, notes = Counter(first.labels), Counter(second.labels), []
    repeated = sorted(label for label, count in ones.items() if count + others[label] > 2)
    paired = [label for label in repeated if in_order and ones[label] == others[label]]
    if summed := sorted(set(repeated) - set(paired)):
        first, second = _summed(first, summed), _summed(second, summed)
        notes.append(
            "Where a label has several rows in an arm, nothing says which belong together, so each "
            f"arm's rows are added up: {in_prose(summed)}."
        )
    if paired:
        notes.append(f"Rows with the same label are paired in the order given: {in_prose(paired)}.")
    order, other_order = (np.argsort(arm.labels, kind="stable") for arm in (first, second))
    return first, second.select(other_order[np.argsort(order)]), notes


def match(first: Counts, second: Counts, names: Sequence[str], in_order: bool) -> Matched:
    """By label where both arms have labels, and otherwise by position.

    With `in_order`, so are the rows of a label that repeats equally often in both.
    """
    notes: list[str] = []
    alone = {}
    if first.groups is None or second.groups is None:
        if len(first.trials) != len(second.trials):
            raise InputError(
                f"{names[0]} has {plural(len(first.trials), 'group')} and {names[1]} has "
                f"{len(second.trials):,}; label both arms' groups, or give the same groups in the "
                "same order"
            )
    else:
        if not (shared := shared_labels(first, second)):
            raise InputError(
                f"{names[0]} and {names[1]} have no group in common, so they cannot be compared "
                "within groups; contrast their fits"
            )
        for name, arm in zip(names, (first, second), strict=True):
            if own := [label for label in dict.fromkeys(arm.labels) if label not in shared]:
                alone[name] = own
        first, second = (a.select([label in shared for label in a.labels]) for a in (first, second))
        first, second, notes = _aligned(first, second, in_order)
    labels = second.labels if first.groups is None else first.labels
    if len(unequal := np.flatnonzero(first.frequency != second.frequency)):
        row = unequal[0]
        raise InputError(
            f"group {labels[row]} has frequency {first.frequency[row]} in {names[0]} but "
            f"{second.frequency[row]} in {names[1]}; a frequency counts pairs, so they must agree"
        )
    cells = np.array([first.successes, first.failures, second.successes, second.failures], float)
    return Matched(labels, cells, first.frequency, alone, notes)
