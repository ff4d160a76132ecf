"""Successes out of trials, counted in groups."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, ValuesView
from typing import Any, ClassVar, NoReturn, Self

import jax.numpy as jnp
import numpy as np

from jbb.data.covariates import Covariates
from jbb.data.nouns import Nouns
from jbb.data.reference_arm import find_label
from jbb.errors import InputError
from jbb.limits import MOST_ARMS, MOST_FILLED, MOST_GROUPS, MOST_TRIALS
from jbb.numerics.arrays import Array, in_jax, is_traced, xp
from jbb.runtime.pytrees import Pytree
from jbb.text.wording import listed, plural

# Names the place of a count in a message, given its index and its column.
Locate = Callable[[tuple[int, ...], str], str]


class Counts(Pytree):
    """The groups of one data set, or of a batch of data sets.

    Args:
        successes: A count for each group, along the last axis. Leading axes are a batch. Lists of
            unequal length are padded with groups of no trials, which contribute nothing.
        trials: The number of trials, for each group or one for all.
        failures: Instead of `trials`.
        frequency: How many groups each entry stands for.
        groups: A label for each entry along the last axis.
        arms: The arm of each entry, where the data hold several; `arm` selects one.
        covariates: A data frame or a dict of columns, numbers or text, with a row for each entry.
            All the data sets of a batch share them.
        nouns: What results call the successes, trials and groups, as in "deaths,patients,studies".

    pandas Series and frames are matched by their labels, not by position.

    >>> Counts(successes=[20, 10, 13], trials=[23, 16, 16])
    Counts: 3 groups, 43 successes in 55 trials
    """

    _fields: ClassVar[tuple[str, ...]] = ("successes", "trials", "frequency")
    successes: Array
    trials: Array
    frequency: Array
    _static = ("mixes_arms", "covariates")  # so that a traced call sees them too
    covariates: Covariates | None
    # Labels stay outside the pytree, so that new labels never cause a new compilation.
    groups: np.ndarray | None = None
    arms: np.ndarray | None = None
    nouns: Nouns = Nouns()
    reading: str | None = None  # how `jbb.read` understood the file
    truth: dict[str, Array] | None = None  # what simulated counts were drawn from

    def __init__(
        self,
        successes: Any,
        trials: Any = None,
        *,
        failures: Any = None,
        frequency: Any = None,
        groups: Sequence[Any] | np.ndarray | None = None,
        arms: Sequence[Any] | np.ndarray | None = None,
        covariates: Any = None,
        nouns: Any = None,
        locate: Locate | None = None,
    ) -> None:
        if trials is None and failures is None:
            raise InputError("give trials= or failures= beside successes")
        given = {
            "successes": successes,
            "trials": trials,
            "failures": failures,
            "frequency": frequency,
        }
        given = {name: column for name, column in given.items() if column is not None}
        indexes = [
            column.index
            for column in given.values()
            if hasattr(column, "iloc") and column.ndim == 1
        ]
        # Numbers with no name are just the rows' own.
        labelled = any(
            index.name is not None or index.dtype.kind not in "iu" for index in indexes[:1]
        )
        further = {f"the covariate {name!r}": (name, own) for name, own in _named(covariates)}
        matched, index = _aligned(
            given | {"groups": groups, "arms": arms} | {key: own[1] for key, own in further.items()}
        )
        columns = {name: _as_array(name, matched[name]) for name in given}
        shape = _common_shape(columns)
        if not in_jax(*columns.values()):
            _check_filling(math.prod(shape), max(map(_stored, columns.values())))
        columns = {
            name: column if column.shape == shape else xp.broadcast_to(column, shape)
            for name, column in columns.items()
        }
        self.groups = _labels(
            "groups", index if groups is None and labelled else matched["groups"], shape[-1]
        )
        self.arms = _labels("arms", matched["arms"], shape[-1])
        self.mixes_arms, self.nouns = len(self.arm_names) > 1, Nouns().replaced(nouns)
        if not in_jax(*columns.values()):
            columns = _checked(columns, locate or self._locate)
        self.successes = columns["successes"]
        self.trials = (
            columns["trials"] if trials is not None else self.successes + columns["failures"]
        )
        self.frequency = columns["frequency"] if frequency is not None else xp.ones(shape, int)
        own = {name: matched[key] for key, (name, _) in further.items()}
        self.covariates = Covariates.of(own, self.weights) if own else None
        if self.covariates and isinstance(covariates, Covariates):
            self.covariates.references = covariates.references

    def _locate(self, index: tuple[int, ...], column: str) -> str:
        label = "" if self.groups is None else f" (group {self.groups[index[-1]]!r})"
        return f"{column}[{', '.join(map(str, index))}]{label}"

    @property
    def failures(self) -> Array:
        return self.trials - self.successes

    @property
    def weights(self) -> np.ndarray:
        """For how many groups with trials each entry stands, in any data set."""
        if is_traced(self.trials, self.frequency):
            return np.ones(self.trials.shape[-1])
        each = np.asarray(self.frequency * (self.trials > 0), float)
        return each.reshape(-1, each.shape[-1]).max(axis=0, initial=0)

    @property
    def informative(self) -> Array:
        """For each entry, whether any likelihood depends on it."""
        return self.trials > 0

    @property
    def further_columns(self) -> tuple[Array, ...]:
        return ()

    def by_group(self) -> dict[str, Array]:
        """The counts and the raw rate, as columns of a table of groups."""
        counts = {"successes": self.successes, "trials": self.trials}
        counts |= {"frequency": self.frequency} if (self.frequency != 1).any() else {}
        return counts | {"raw": self.successes / np.where(self.trials > 0, self.trials, np.nan)}

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return tuple(self.successes.shape[:-1])

    @property
    def labels(self) -> np.ndarray:
        """The groups' labels, or their numbers from 1 where they have none."""
        return np.arange(1, self.trials.shape[-1] + 1) if self.groups is None else self.groups

    @property
    def arm_names(self) -> list[str]:
        """The arms in order of appearance; empty where there is no arm column."""
        return [] if self.arms is None else list(dict.fromkeys(self.arms))

    def find_arm(self, name: Any) -> str:
        """An arm's full label, from that label, or else from its first word in any letter case."""
        return find_label(name, self.arm_names)

    def arm(self, name: Any) -> Counts:
        """The groups of one arm."""
        return self.select(self.arms == self.find_arm(name))

    def by_arm(self) -> dict[str, Counts]:
        """The groups of each arm; empty where there is no arm column."""
        if len(names := self.arm_names) > MOST_ARMS:
            raise InputError(
                f"the data have {len(names):,} arms, and the limit is {MOST_ARMS:,}; if these are "
                "data sets, `jbb screen --by` takes any number"
            )
        rows: dict[str, list[int]] = {name: [] for name in names}
        for row, name in enumerate(() if self.arms is None else self.arms):
            rows[name].append(row)
        return {name: self.select(own) for name, own in rows.items()}

    def select(self, index: Array) -> Self:
        """Some of the groups, by a mask or by their positions."""
        chosen = self._replace(**{n: getattr(self, n)[..., index] for n in self._fields})
        chosen.groups = None if self.groups is None else self.groups[index]
        chosen.arms = None if self.arms is None else self.arms[index]
        chosen.covariates = self.covariates and self.covariates.take(index)
        chosen.mixes_arms, chosen.nouns = len(chosen.arm_names) > 1, self.nouns
        return chosen

    def expanded(self) -> Self:
        """One data set with each entry written out as often as its frequency."""
        rows = np.repeat(np.arange(len(self.frequency)), self.frequency)
        copies = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
        labels = [f"{label} #{copy}" for label, copy in zip(self.labels[rows], copies, strict=True)]
        chosen = self.select(rows)._replace(
            frequency=np.ones_like(rows), groups=np.array(labels, "O"), nouns=self.nouns
        )
        if known := chosen.covariates:
            chosen.covariates = Covariates(known, chosen.weights, known.references)
        return chosen

    def __getitem__(self, index: Any) -> Self:
        """Data sets of a batch."""
        if not self.batch_shape:
            raise InputError("only a batch can be indexed; select() picks groups")
        index = (*np.index_exp[index], slice(None))
        chosen = self._replace(**{n: getattr(self, n)[index] for n in self._fields})
        chosen.groups, chosen.arms, chosen.nouns = self.groups, self.arms, self.nouns
        chosen.truth = self.truth and {name: x[index[:-1]] for name, x in self.truth.items()}
        return chosen

    __iter__ = None

    def describe(self) -> str:
        weight, counted = np.asarray(self.frequency, dtype=float), self.nouns.counted
        text = (
            f"{counted(weight.sum(), 'groups')}, "
            f"{counted((weight * self.successes).sum(), 'successes')} "
            f"in {counted((weight * self.trials).sum(), 'trials')}"
        )
        if self.batch_shape:
            return f"a batch of {plural(np.prod(self.batch_shape), 'data set')}; in all {text}"
        empty = weight[self.trials == 0].sum()
        return text + (
            f" ({counted(empty, 'groups')} with no {self.nouns.trials})" if empty else ""
        )

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.trials, np.ndarray):
            return f"Counts(successes={self.successes!r}, trials={self.trials!r})"
        arms = f"; arms {listed(self.arm_names)}" if self.arm_names else ""
        known = f"; covariates {listed([*self.covariates])}" if self.covariates else ""
        plain = self._replace(nouns=Nouns()).describe()
        return f"{type(self).__name__}: {plain}{arms}{known}"


def one_arm(data: Any, caller: str, *, batch: bool = True) -> Counts:
    """`data`, checked to be counts that one model can describe."""
    if not isinstance(data, Counts):
        raise InputError(
            f"{caller} takes jbb.Counts, not {type(data).__name__}; make one with "
            "jbb.Counts(successes, trials) or jbb.read(file or data frame)"
        )
    if data.mixes_arms:
        names = data.arm_names or ["..."]
        raise InputError(
            f"the data hold the arms {listed(names)}; give {caller} one of them, as "
            f"data.arm({names[0]!r})"
        )
    if data.batch_shape and not batch:
        raise InputError(f"{caller} takes one data set, not a batch; pick one, as data[0]")
    return data


def _named(covariates: Any) -> list[tuple[Any, Any]]:
    if covariates is None:
        return []
    if hasattr(covariates, "get_columns"):  # Polars
        return [(column.name, column) for column in covariates.get_columns()]
    if not hasattr(covariates, "items") or getattr(covariates, "ndim", 2) != 2:
        kind = type(covariates).__name__
        raise InputError(f"covariates must be a data frame or a dict of columns, not {kind}")
    named = list(covariates.items())
    if twice := [name for name, count in Counter(str(n) for n, _ in named).items() if count > 1]:
        raise InputError(f"two covariates have the name {twice[0]!r}")
    return named


def _axes(column: Any) -> list[Any]:
    """The labels along each axis of a Series or a frame, from the last axis back."""
    if hasattr(column, "iloc"):
        return column.axes[::-1]
    return [column.columns] if hasattr(column, "get_columns") else []  # Polars has no index


def _aligned(columns: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """With Series and frames in the order of the first; and its labels along the last axis."""
    firsts: dict[int, tuple[str, Any]] = {}
    for name, column in columns.items():
        for depth, own in enumerate(_axes(column)):
            first, labels = firsts.setdefault(depth, (name, own))
            if labels is own or (hasattr(own, "equals") and own.equals(labels)):
                continue
            known, theirs = set(labels), set(own)
            has_frame = len(column.shape) > 1 or len(columns[first].shape) > 1
            # Columns y1, y2 beside n1, n2 can only go by position.
            if list(own) == list(labels) or (depth == 0 and has_frame and not known & theirs):
                continue
            if known != theirs or not len(known) == len(labels) == len(own):
                what = "columns" if depth == 0 and has_frame else "indexes"
                raise InputError(
                    f"{name} and {first} have different {what}; align them, or pass .to_numpy() "
                    "to pair them by position"
                )
            if hasattr(column, "iloc"):
                column = column.reindex(labels, axis=column.ndim - 1 - depth)
            else:
                column = column[list(labels)]
            columns[name] = column
    return columns, firsts[0][1] if firsts else None


def _stored(array: np.ndarray) -> int:
    """How many entries an array has in memory, which is fewer than its size if it is broadcast."""
    return math.prod(n for n, stride in zip(array.shape, array.strides, strict=True) if stride)


def _check_filling(entries: int, given: int) -> None:
    if entries > max(MOST_FILLED, 10 * given):
        raise InputError(
            f"padded or repeated to one shape, {plural(given, 'count')} would become {entries:,}, "
            f"and the limit is {MOST_FILLED:,}; `jbb.screen` and `jbb.tune` take a long table of "
            "data sets of any sizes"
        )


def _as_array(name: str, column: Any) -> Array:
    if isinstance(column, ValuesView | Iterator):
        column = list(column)
    if not isinstance(column, np.ndarray) and _holds_tracer(column):
        return jnp.asarray(column)
    if isinstance(column, np.ma.MaskedArray):
        column = np.ma.filled(column.astype(float), np.nan)
    try:
        array = np.asarray(column)
    except ValueError:
        rows = [_as_array(name, row) for row in column]
        if any(row.ndim != 1 for row in rows):
            raise InputError(f"{name} must be a list of counts, or a list of such lists") from None
        lengths = [len(row) for row in rows]
        _check_filling(len(rows) * max(lengths), sum(lengths))
        ragged = np.zeros((len(rows), max(lengths))).view(_Ragged)
        ragged.lengths = lengths  # type: ignore[attr-defined]
        for target, row in zip(ragged, rows, strict=True):
            target[: len(row)] = row
        return ragged
    if array.dtype.kind in "biuf":
        return array
    numbers = np.empty(array.shape)
    for index, cell in np.ndenumerate(array):
        try:
            numbers[index] = np.nan if cell is None or str(cell) == "<NA>" else float(str(cell))
        except ValueError:
            place = ", ".join(map(str, index))
            raise InputError(f"{name}[{place}]: {str(cell)!r} is not a number") from None
    return numbers


def _holds_tracer(column: Any) -> bool:
    long_list = isinstance(column, list | tuple) and len(column) > 10_000
    return is_traced(column[:1] if long_list else column)


class _Ragged(np.ndarray):
    """Lists of unequal length, padded with zeros."""

    lengths: list[int]


def _common_shape(columns: dict[str, Array]) -> tuple[int, ...]:
    lengths = {n: c.lengths for n, c in columns.items() if isinstance(c, _Ragged)}
    for name, column in columns.items():
        if lengths and (own := next(iter(lengths.values()))) != lengths.get(name):
            if column.ndim:
                raise InputError(
                    f"{name} and {next(iter(lengths))} have lists of different lengths"
                )
            column = column * (np.arange(max(own)) < np.array(own)[:, None])
        if lengths:
            columns[name] = np.asarray(column)
    shapes = [column.shape for column in columns.values()]
    # Only a plain number stands for every group; a list of one is more likely a slip.
    if len({shape[-1] for shape in shapes if shape}) <= 1:
        try:
            shape = np.broadcast_shapes(*shapes, (1,))
        except ValueError:
            pass
        else:
            if shape[-1] == 0:
                raise InputError("there are no groups: successes is empty")
            return shape
    described = ", ".join(f"{name} has shape {column.shape}" for name, column in columns.items())
    raise InputError(f"the columns do not match: {described}")


def _labels(name: str, labels: Any, length: int) -> np.ndarray | None:
    if labels is None:
        return None
    texts = [str(labels)] if np.isscalar(labels) else list(map(str, labels))
    if len(texts) != length:
        raise InputError(f"{name} has {plural(len(texts), 'label')} for {plural(length, 'group')}")
    return np.array(texts, dtype=object)


def faults(columns: dict[str, np.ndarray]) -> list[tuple[str, np.ndarray, str]]:
    """Each rule that counts obey: the column, where it is broken, and a template of the cause."""
    rules = []
    for name, column in columns.items():
        own = "{" + name + "}"
        if column.dtype.kind == "f":
            rules.append((name, np.isnan(column), "the count is missing"))
            rules.append((name, np.floor(column) < column, f"{own} is not a whole number"))
        rules.append((name, column < 0, f"{own} is negative"))
        rules.append((name, column > np.int64(MOST_TRIALS), f"{own} is above the limit of 1e12"))
    successes = columns["successes"]
    if "trials" in columns:
        rules.append(
            (
                "successes",
                successes > columns["trials"],
                "{successes} successes in only {trials} trials",
            )
        )
    if "failures" in columns:
        total = np.add(successes, columns["failures"], dtype=float)
        if "trials" in columns:
            cause = "{successes} successes and {failures} failures do not add up to {trials} trials"
            rules.append(("failures", total != columns["trials"], cause))
        rules.append(("failures", total > MOST_TRIALS, "the trials are above the limit of 1e12"))
    return rules


def explain(cause: str, columns: dict[str, np.ndarray], index: tuple[int, ...]) -> str:
    return cause.format(**{name: f"{float(c[index]):.15g}" for name, c in columns.items()})


def _checked(columns: dict[str, np.ndarray], locate: Locate) -> dict[str, np.ndarray]:
    def too_many(count: float) -> NoReturn:
        raise InputError(f"a data set has {count:,.0f} groups; the limit is {MOST_GROUPS:,}")

    if (length := columns["successes"].shape[-1]) > MOST_GROUPS:
        too_many(length)
    for name, broken, cause in faults(columns):
        if broken.any():
            index = tuple(int(i) for i in np.unravel_index(broken.argmax(), broken.shape))
            others = int(broken.sum()) - 1
            more = f" (and {others:,} more like it)" if others else ""
            raise InputError(f"{locate(index, name)}: {explain(cause, columns, index)}{more}")
    if "frequency" in columns:
        groups = columns["frequency"].sum(axis=-1, dtype=float).max(initial=0)
        if groups > MOST_GROUPS:
            too_many(groups)
    return {name: column.astype(np.int64) for name, column in columns.items()}
