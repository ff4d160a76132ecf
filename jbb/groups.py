"""Counts laid out for the likelihood: as rows to loop over, or as tallies to multiply."""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jbb.counts import Counts
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, pad, xp
from jbb.numerics.rule import FLOOR


class Groups(NamedTuple):
    """What a likelihood sees of the groups; all float64."""

    successes: Array
    failures: Array
    log_ways: Array  # the log binomial coefficient

    @classmethod
    def of(cls, successes: Array, failures: Array) -> "Groups":
        return cls(successes, failures, special.log_choose(successes, failures))


class Likelihood(Protocol):
    """From groups to their log probabilities; they broadcast against the parameters."""

    def __call__(self, groups: Any, /) -> Array: ...


class Separable(NamedTuple):
    """A likelihood that is a sum of smooth functions of one count each, which vanish at 0."""

    of_successes: Callable[[Array], Array]
    of_failures: Callable[[Array], Array]
    of_trials: Callable[[Array], Array]

    def __call__(self, groups: Groups) -> Array:
        y, f = groups.successes, groups.failures
        return self.of_successes(y) + self.of_failures(f) + self.of_trials(y + f) + groups.log_ways


class Table(NamedTuple):
    """Data sets by groups, in float64. A group that contributes nothing has weight 0."""

    successes: Array
    failures: Array
    weight: Array

    @classmethod
    def of(cls, data: Counts) -> "Table":
        shape = (-1, data.trials.shape[-1])
        y, n = (column.reshape(shape).astype(float) for column in (data.successes, data.trials))
        return cls(y, n - y, data.frequency.reshape(shape) * (n > 0).astype(float))

    @property
    def trials(self) -> Array:
        return self.successes + self.failures

    def take(self, data_sets: Any) -> "Table":
        return Table(*(column[data_sets] for column in self))

    def where(self, keep: Array) -> "Table":
        return self._replace(weight=self.weight * keep)

    def total(self, per_group: Array = None) -> Array:
        weighted = self.weight if per_group is None else self.weight * per_group
        if type(weighted) is np.ndarray and len(weighted) > weighted.shape[-1]:
            return np.einsum("bg->b", weighted)  # several times faster along a short axis
        return weighted.sum(axis=-1)

    def packed(self) -> "Table":
        """The groups of weight 0 moved to the end, where a loop never reaches them."""
        unused = self.weight == 0
        if not in_jax(unused) and not (unused[:, :-1] & ~unused[:, 1:]).any():
            return self
        order = xp.argsort(unused, axis=-1, stable=True)
        return Table(*(xp.take_along_axis(column, order, axis=-1) for column in self))

    def resized(self, width: int) -> np.ndarray:
        """A packed table, cut or padded to `width` groups, as one array: each costs a transfer."""
        return pad(np.array([column[..., :width] for column in self]), width, axis=-1)

    def distinct(self) -> tuple["Table", np.ndarray]:
        """One data set with its equal groups merged, and the new place of each old group."""
        y, f = self.successes[0], self.failures[0]
        base = f.max() + 1
        key = y * base + f if (y.max() + 1) * base < 2**53 else y + 1j * f
        _, first, place = np.unique(key, return_index=True, return_inverse=True)
        return Table(
            y[None, first], f[None, first], np.bincount(place, self.weight[0])[None]
        ), place

    def repeated(self, width: int) -> "Table":
        """Each group written out as often as its weight, in `width` places."""
        ends = np.cumsum(self.weight, axis=-1)
        source = (ends[:, None, :] <= np.arange(width)[:, None]).sum(axis=-1)
        used = source < ends.shape[-1]
        y, f = (np.take_along_axis(c, source * used, axis=-1) * used for c in self[:2])
        return Table(y, f, used.astype(float))


class Summary(NamedTuple):
    """What a model needs to guess where each data set's posterior lies."""

    successes: Array
    failures: Array
    groups: Array
    # Groups that may owe their counts to something other than the rate, and their failures.
    doubtful_groups: Array
    doubtful_failures: Array
    evenness: Array  # the share of the groups that count, where some have far more trials

    @classmethod
    def of(cls, table: Table) -> "Summary":
        groups = table.total()
        y, f, none = table.total(table.successes), table.total(table.failures), 0 * groups
        evenness = (table.total(table.trials**0.5) ** 2 + 1) / (groups * (y + f) + 1)
        return cls(y, f, groups, none, none, evenness)

    @property
    def trials(self) -> Array:
        return self.successes + self.failures + self.doubtful_failures


class Rows(NamedTuple):
    """Groups by data sets, summed in a loop whose body is one fused pass over the nodes.

    The loop stops at the last group in use, so padding costs nothing and one compiled kernel
    serves many sizes.
    """

    groups: Any
    weight: Array
    used: Array

    @classmethod
    def of(cls, table: Table | Array) -> "Rows":
        y, f, weight = (column.T for column in table)
        place = np.arange(1, len(weight) + 1)[:, None]
        return cls(Groups.of(y, f), weight, xp.max(place * (weight > 0), initial=0))

    def sum(self, likelihood: Likelihood, shape: tuple[int, ...]) -> Array:
        def add(index: Array, total: Array) -> Array:
            group = type(self.groups)(*(column[index] for column in self.groups))
            return total + special.times(self.weight[index], likelihood(group))

        shape = (*shape[:-1], self.weight.shape[1])
        if in_jax(self.weight):
            return jax.lax.fori_loop(0, self.used, add, jnp.zeros(shape))
        return reduce(lambda total, index: add(index, total), range(self.used), np.zeros(shape))

    def zero_probabilities(self, likelihood: Likelihood, shape: tuple[int, ...]) -> Array:
        """For groups with no success: each one's probability, along a new first axis."""
        room = (slice(None), *[None] * (len(shape) - 1))
        logs = likelihood(jax.tree.map(lambda column: column[room], self.groups))
        return special.exp(xp.where(self.weight[room] > 0, logs, -np.inf))


# For counts up to each limit: the size of the basis, and the most that it errs by for each trial.
SMALL_BASES = {63: (16, 6e-10), 255: (24, 6e-12)}


def _interpolation(counts: np.ndarray, largest: float, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Basis counts k_j, and the matrix that gives g(count) from g(k_j), for smooth g.

    g(k) / k is interpolated at Chebyshev points in log k. The gamma function's poles lie at
    negative k, which is pi away from that axis, so a few dozen points give full precision. The
    barycentric form keeps the rounding to that of g itself.
    """
    angles = np.pi * (np.arange(size) + 0.5) / size
    basis = largest ** (0.5 + 0.5 * np.cos(angles))
    distances = np.log(np.maximum(counts, 1)[:, None] / basis)
    matrix = np.sin(angles) * (-1) ** np.arange(size) / (distances + 1e-100)
    return basis, matrix * (counts / matrix.sum(axis=1))[:, None] / basis


@cache
def _small_interpolation(largest: int) -> tuple[np.ndarray, np.ndarray]:
    return _interpolation(np.arange(largest + 1.0), largest, SMALL_BASES[largest][0])


class Tallies(NamedTuple):
    """One data set's groups as weights on a few basis counts, for a `Separable` likelihood.

    The log likelihood is then one matrix product, whatever the number of groups. An axis of
    size 3 runs over the successes, the failures and the trials.
    """

    basis: Array  # (K,)
    weights: Array  # (3, K): on g(k) / k, where g is a term of the likelihood
    totals: Array  # (3,): the counts added up, which the weights equal but for rounding
    typical: Array  # (3,): a count near which most of the weight lies
    log_ways: Array

    @classmethod
    def of(cls, table: Table) -> "Tallies":
        weight = table.weight[0]
        # With room to spare, since the interpolation magnifies rounding most at its very end.
        largest = 1.1 * max(table.trials.max(), 2.0)
        size = 64 if largest < 1e5 else 128
        columns = np.concatenate([table.successes, table.failures, table.trials])
        weights = np.zeros((3, size))
        for column, total in zip(columns, weights, strict=True):
            counts, place = np.unique(column, return_inverse=True)
            repeats = np.bincount(place, weight)
            for start in range(0, len(counts), 2**9):
                part = slice(start, start + 2**9)
                basis, matrix = _interpolation(counts[part], largest, size)
                total += repeats[part] @ matrix
        totals = columns @ weight
        typical = (columns**2 @ weight + 1) / (totals + 1)
        log_ways = (table.weight * special.log_choose(table.successes, table.failures)).sum(axis=1)
        return cls(basis, weights * basis, totals, typical, log_ways)

    def sum(self, likelihood: Separable, shape: tuple[int, ...]) -> Array:
        """Each g(k) / k is nearly constant, at about log k, and the three all but cancel. In the
        matrix product those constants would round by an amount that depends on the order of its
        sum, so they are taken out, and cancelled before they are multiplied by the totals."""
        # The data sets' axis has size 1, so it is free to hold the basis.
        full = (*shape[:-1], len(self.basis))
        levels, rest = [], 0.0
        for term, weights, count in zip(likelihood, self.weights, self.typical, strict=True):
            levels.append(term(count) / count)
            # A rate fixed at 0 or 1 makes a term -inf at every count.
            slopes = xp.maximum(term(self.basis) / self.basis, FLOOR)
            rest += xp.broadcast_to(slopes - xp.maximum(levels[-1], FLOOR), full) @ weights[:, None]
        successes, failures = (special.times(self.totals[i], levels[i] + levels[2]) for i in (0, 1))
        return successes + failures + self.log_ways + rest


class SmallTallies(NamedTuple):
    """A block of data sets with small counts as weights on the basis counts, at shared nodes."""

    basis: Array  # (K,)
    weights: tuple[Array, ...]  # each (K, data sets): of the successes, the failures and the trials
    log_ways: Array

    @classmethod
    def of(cls, table: Table, largest: int) -> "SmallTallies":
        basis, matrix = _small_interpolation(largest)
        factorials = special.log_gamma(np.arange(1.0, largest + 2))
        counts = [count.astype(jnp.int32).T for count in (*table[:2], table.trials)]
        rows = [jnp.take(matrix, count, axis=0, mode="clip") for count in counts]
        y, f, n = (jnp.take(factorials, count, mode="clip") for count in counts)
        weight = table.weight.T
        weights = tuple(jnp.einsum("gbk,gb->kb", row, weight) for row in rows)
        return cls(basis, weights, (weight * (n - y - f)).sum(axis=0))

    def sum(self, likelihood: Separable, shape: tuple[int, ...]) -> Array:
        # The nodes are shared, so the data sets' axis is free to hold the basis.
        full = (*shape[:-1], len(self.basis))
        table = xp.concatenate([xp.broadcast_to(term(self.basis), full) for term in likelihood], -1)
        return self.log_ways + table @ xp.concatenate(self.weights)


class SmallZeros(NamedTuple):
    """Groups with no success and few trials, one by one, as weights on the basis counts."""

    basis: Array
    weights: Array  # (groups, K, data sets)
    log_present: Array  # (groups, data sets): 0, or -inf for padding

    @classmethod
    def of(cls, table: Table, largest: int) -> "SmallZeros":
        basis, matrix = _small_interpolation(largest)
        rows = jnp.take(matrix, table.failures.astype(jnp.int32).T, axis=0, mode="clip")
        return cls(basis, rows.swapaxes(1, 2), jnp.where(table.weight.T > 0, 0.0, -np.inf))

    def zero_probabilities(self, likelihood: Separable, shape: tuple[int, ...]) -> list[Array]:
        table = likelihood.of_failures(self.basis) + likelihood.of_trials(self.basis)
        table = jnp.broadcast_to(table, (*shape[:-1], len(self.basis)))
        return [
            special.exp(table @ weights + log_present)
            for weights, log_present in zip(self.weights, self.log_present, strict=True)
        ]
