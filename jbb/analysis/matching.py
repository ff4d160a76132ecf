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


def _summed(arm: Counts, labels: set[str]) -> Counts:
    """With the rows that have one of these labels added up."""
    rows = pd.DataFrame({"successes": arm.successes, "trials": arm.trials})
    chosen = np.array([label in labels for label in arm.labels])
    rows = rows.mul(np.where(chosen, arm.frequency, 1), axis=0)
    rows = rows.assign(frequency=np.where(chosen, 1, arm.frequency), label=arm.labels)
    keys = [rows["label"], np.where(chosen, -1, np.arange(len(rows)))]
    how = {"successes": "sum", "trials": "sum", "frequency": "first", "label": "first"}
    y, n, frequency, names = (
        c.to_numpy() for _, c in rows.groupby(keys, sort=False).agg(how).items()
    )
    return Counts(y, n, frequency=frequency, groups=names)


def match(first: Counts, second: Counts, names: Sequence[str]) -> Matched:
    """By label where both arms have labels, and otherwise by position.

    The rows of a label that an arm repeats are added up, as they are one group's.
    """
    notes, alone = [], {}
    if first.groups is None or second.groups is None:
        if len(first.trials) != len(second.trials):
            raise InputError(
                f"{names[0]} has {plural(len(first.trials), 'group')} and {names[1]} has "
                f"{len(second.trials):,}; give both arms groups= labels, or the same groups in the "
                "same order"
            )
        labels = second.labels if first.groups is None else first.labels
    else:
        shared = shared_labels(first, second)
        if not shared:
            raise InputError(
                f"{names[0]} and {names[1]} have no group in common; jbb.contrast compares arms "
                "whose groups differ"
            )
        for name, arm in zip(names, (first, second), strict=True):
            if own := [label for label in dict.fromkeys(arm.labels) if label not in shared]:
                alone[name] = own
        first, second = (a.select([x in shared for x in a.labels]) for a in (first, second))
        counts = Counter(first.labels) | Counter(second.labels)
        if repeated := [label for label, count in counts.items() if count > 1]:
            first, second = (_summed(arm, set(repeated)) for arm in (first, second))
            notes.append(f"Rows with the same group and arm were added up: {listed(repeated)}.")
        place = {label: index for index, label in enumerate(second.labels)}
        labels = first.labels
        second = second.select([place[label] for label in labels])
    if len(unequal := np.flatnonzero(first.frequency != second.frequency)):
        row = unequal[0]
        raise InputError(
            f"group {labels[row]} has frequency {first.frequency[row]} in {names[0]} but "
            f"{second.frequency[row]} in {names[1]}; a frequency counts pairs, so the two must agree"
        )
    cells = np.array([first.successes, first.failures, second.successes, second.failures], float)
    return Matched(labels, cells, first.frequency, alone, notes)


def describe_alone(alone: dict[str, list[str]]) -> list[str]:
    return [
        f"{plural(len(labels), 'group')} found only in {arm} and left out: {listed(labels)}."
        for arm, labels in alone.items()
    ]
