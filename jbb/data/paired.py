"""Two arms' counts in the same groups."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from jbb.arguments import flag
from jbb.data.counts import Counts, one_arm
from jbb.data.covariates import Covariates, agreed
from jbb.errors import InputError
from jbb.numerics.arrays import Array, is_traced, xp
from jbb.numerics.hypergeometric import room
from jbb.text.wording import in_prose, plural


class PairedCounts(Counts):
    """The groups that two arms share, in the first arm's order; either arm may be a batch.

    `successes` and `trials` are those of both arms together.

    Args:
        treatment, control: Groups are matched by label, or by position if an arm has no labels.
        names: The arms' names, for messages.
        paired: Whether the rows of a label that repeats equally often in both arms are pairs, in
            the order given. By default each arm's are added up.

    Attributes:
        unmatched: By arm, the groups that the other arm lacks, which are left out.
        notes: On any labels that repeat.

    >>> PairedCounts(Counts([7, 3], 10), Counts([2, 0], 10))
    PairedCounts: 2 groups, 12 successes in 40 trials
    """

    _fields = (*Counts._fields, "treated_successes", "treated_failures")

    def __init__(
        self,
        treatment: Counts,
        control: Counts,
        *,
        names: Sequence[str] = ("treatment", "control"),
        paired: bool = False,
    ) -> None:
        first, second = (one_arm(arm, "a comparison within groups") for arm in (treatment, control))
        self.unmatched: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self.nouns = first.nouns
        paired = flag(paired, "paired")
        if first.groups is not None and second.groups is not None:
            first, second = self._by_label(*self._shared(first, second, names), in_order=paired)
        elif len(first.labels) != len(second.labels):
            raise InputError(
                f"{names[0]} has {plural(len(first.labels), 'group')} and {names[1]} has "
                f"{len(second.labels):,}; label both arms' groups, or give the same groups in the "
                "same order"
            )
        self.groups, self.mixes_arms = (
            second.groups if first.groups is None else first.groups,
            False,
        )
        try:
            self.successes = first.successes + second.successes
        except ValueError, TypeError:
            shapes = f"{first.batch_shape} and {second.batch_shape}"
            raise InputError(f"the arms' batches do not match: their shapes are {shapes}") from None
        self.trials, zeros = first.trials + second.trials, 0 * self.successes
        self.treated_successes, self.treated_failures = (
            zeros + first.successes,
            zeros + first.failures,
        )
        self.frequency, other = zeros + first.frequency, zeros + second.frequency
        if not is_traced(self.frequency, other) and len(
            unequal := np.argwhere(self.frequency != other)
        ):
            at = tuple(unequal[0])
            raise InputError(
                f"group {self.labels[at[-1]]} has frequency {self.frequency[at]} in {names[0]} but "
                f"{other[at]} in {names[1]}; a frequency counts pairs, so they must agree"
            )
        self.covariates = self._shared_covariates(first, second)

    def _shared_covariates(self, first: Counts, second: Counts) -> Covariates | None:
        """One that differs between a group's arms, such as the dose, is not known of the group."""
        known = [arm.covariates for arm in (first, second) if arm.covariates]
        if not known:
            return None
        columns = {**known[-1], **known[0]}
        for name in known[0].keys() & known[-1].keys():
            columns[name] = agreed(known[0][name], known[-1][name])
        return Covariates(columns, self.weights, known[-1].references | known[0].references)

    def _shared(self, first: Counts, second: Counts, names: Sequence[str]) -> list[Counts]:
        if not (shared := shared_labels(first, second)):
            raise InputError(
                f"{names[0]} and {names[1]} have no group in common, so they cannot be compared "
                "within groups; contrast their fits"
            )
        for name, arm in zip(names, (first, second), strict=True):
            if own := [label for label in dict.fromkeys(arm.labels) if label not in shared]:
                self.unmatched[name] = own
        return [
            a.select(np.array([label in shared for label in a.labels])) for a in (first, second)
        ]

    def _by_label(self, first: Counts, second: Counts, *, in_order: bool) -> tuple[Counts, Counts]:
        """Arms with the same set of labels, row for row."""
        ones, others = Counter(first.labels), Counter(second.labels)
        repeated = sorted(label for label, count in ones.items() if count + others[label] > 2)
        paired = [label for label in repeated if in_order and ones[label] == others[label]]
        if summed := set(repeated) - set(paired):
            first, second = _added_up(first, summed), _added_up(second, summed)
            self.notes.append(
                "Where a label has several rows in an arm, nothing says which belong together, so "
                f"each arm's rows are added up: {in_prose(sorted(summed))}."
            )
        if paired:
            self.notes.append(
                f"Rows with the same label are paired in the order given: {in_prose(paired)}."
            )
        order, other_order = (np.argsort(arm.labels, kind="stable") for arm in (first, second))
        return first, second.select(other_order[np.argsort(order)])

    @property
    def further_columns(self) -> tuple[Array, ...]:
        return self.treated_successes, self.treated_failures

    @property
    def cells(self) -> Array:
        return cells_of(self.successes, self.failures, *self.further_columns)

    @property
    def informative(self) -> Array:
        """Whether there is a success, a failure, a trial in each arm, and a frequency."""
        return (room(self.cells) > 0).any(axis=0) & (self.frequency > 0)

    def by_group(self) -> dict[str, Array]:
        """Both arms' counts, and the raw odds ratio, which a zero cell makes 0, inf or NaN."""
        a, b, c, d = self.cells
        counts = {"successes": a, "trials": a + b}
        counts |= {"reference_successes": c, "reference_trials": c + d}
        counts |= {"frequency": self.frequency} if (self.frequency != 1).any() else {}
        with np.errstate(all="ignore"):
            raw = 1.0 * a * d / (1.0 * b * c)
        return counts | {"informative": self.informative, "raw": raw}


def cells_of(successes: Array, failures: Array, *treated: Array) -> Array:
    """Along a first axis: the first arm's successes and failures, then the second's."""
    return xp.stack([*treated, successes - treated[0], failures - treated[1]])


def shared_labels(first: Counts, second: Counts) -> set[str]:
    if first.groups is None or second.groups is None:
        return set()
    return set(first.groups) & set(second.groups)


def _added_up(arm: Counts, labels: set[str]) -> Counts:
    """With the rows that have one of these labels added up, in the place of the first."""
    firsts: dict[str, int] = {}
    targets = [
        firsts.setdefault(x, row) if x in labels else row for row, x in enumerate(arm.labels)
    ]
    kept, place = np.unique(targets, return_inverse=True)
    chosen = np.array([label in labels for label in arm.labels])
    counts = np.zeros((2, *arm.batch_shape, len(kept)))
    weighted = np.array([arm.successes, arm.trials]) * np.where(chosen, arm.frequency, 1)
    np.add.at(counts.T, place, weighted.T)
    frequency = np.where(chosen, 1, arm.frequency)[..., kept]
    covariates = {name: column[kept] for name, column in (arm.covariates or {}).items()}
    for name, column in covariates.items():
        own = arm.covariates[name]  # type: ignore[index]
        differs: Any = own != column[place]
        column[place[differs]] = None if column.dtype == object else np.nan
    return Counts(*counts, frequency=frequency, groups=arm.labels[kept], covariates=covariates)
