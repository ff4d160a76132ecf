"""Two arms' groups, matched up."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jbb.counts import Counts, plural
from jbb.errors import InputError

_MOST_NAMED = 8


def listed(labels: Sequence[Any] | np.ndarray) -> str:
    more = f" and {len(labels) - _MOST_NAMED:,} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(map(str, labels[:_MOST_NAMED])) + more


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


def _aligned(first: Counts, second: Counts) -> tuple[Counts, Counts, list[str]]:
    """Arms with the same set of labels, row for row, and notes on any labels that repeat."""
    ones, others, notes = Counter(first.labels), Counter(second.labels), []
    if uneven := [label for label, count in ones.items() if count != others[label]]:
        first, second = _summed(first, uneven), _summed(second, uneven)
        notes.append(
            "Where a label has more rows in one arm than in the other, each arm's rows are added "
            f"up: {listed(uneven)}."
        )
    if even := [label for label, count in ones.items() if count == others[label] > 1]:
        notes.append(f"Rows with the same label are paired in the order given: {listed(even)}.")
    order, other_order = (np.argsort(arm.labels, kind="stable") for arm in (first, second))
    return first, second.select(other_order[np.argsort(order)]), notes


def match(first: Counts, second: Counts, names: Sequence[str]) -> Matched:
    """By label where both arms have labels, and otherwise by position."""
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
        first, second, notes = _aligned(
            *(arm.select([label in shared for label in arm.labels]) for arm in (first, second))
        )
    labels = second.labels if first.groups is None else first.labels
    if len(unequal := np.flatnonzero(first.frequency != second.frequency)):
        row = unequal[0]
        raise InputError(
            f"group {labels[row]} has frequency {first.frequency[row]} in {names[0]} but "
            f"{second.frequency[row]} in {names[1]}; a frequency counts pairs, so they must agree"
        )
    cells = np.array([first.successes, first.failures, second.successes, second.failures], float)
    return Matched(labels, cells, first.frequency, alone, notes)


def describe_alone(alone: dict[str, list[str]]) -> list[str]:
    return [
        f"{plural(len(labels), 'group')} found only in {arm} and left out: {listed(labels)}."
        for arm, labels in alone.items()
    ]
