"""Groups as weights on a few basis counts, which turns a likelihood into a matrix product."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Separable, Table
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.rule import FLOOR

# For counts up to each limit: the size of the basis, and the most that it errs by for each trial.
SMALL_BASES = {63: (16, 6e-10), 255: (24, 6e-12)}
MOST_ROWS = 128  # for more distinct groups than these, tallies are faster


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

    @staticmethod
    def suit(table: Table) -> bool:
        """They round in proportion to the total, where rows' roundings average out."""
        is_large = len(table.weight) == 1 and np.count_nonzero(table.weight) > MOST_ROWS
        return bool(is_large and table.total(table.trials)[0] < 1e11)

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
