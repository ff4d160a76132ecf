"""Groups as weights on a few basis counts, which turns a likelihood into a matrix product."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Separable, Table
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.rule import FLOOR

MOST_ROWS = 128  # for more distinct groups than these, tallies are faster


def interpolation_in_counts(
    counts: np.ndarray, largest: float, size: int
) -> tuple[np.ndarray, np.ndarray]:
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


class Basis(NamedTuple):
    """So many basis counts, for counts up to the largest."""

    largest: int
    size: int

    @classmethod
    def suiting(cls, table: Table) -> Basis | None:
        """The smallest that costs these data sets' evidence under 1e-7, if any does."""
        largest = 2 ** max(int(table.trials.max()).bit_length(), 3) - 1
        total = table.total(table.trials).max()
        bases = (cls(largest, size) for size in range(8, 100, 2))
        return next((basis for basis in bases if basis.error * total < 1e-7), None)

    @property
    def error(self) -> float:
        """For each trial: the interpolation's, by Bernstein's ellipse, and the rounding."""
        return 0.14 * np.exp(-self.size * np.arcsinh(2 * np.pi / np.log(self.largest))) + 3e-14

    @property
    def counts(self) -> np.ndarray:
        return interpolation_in_counts(np.zeros(0), *self)[0]

    def rows(self, counts: Array) -> Array:
        """The weights that stand for each count, along a further axis."""
        if self.largest < 2**12:
            return xp.take(_every_row(self), counts.astype(np.int32), axis=0, mode="clip")
        return interpolation_in_counts(counts.ravel(), *self)[1].reshape(*counts.shape, -1)


@cache
def _every_row(basis: Basis) -> np.ndarray:
    return interpolation_in_counts(np.arange(basis.largest + 1.0), *basis)[1]


def at_basis(likelihood: Separable, counts: Array, shape: tuple[int, ...]) -> Array:
    """The three terms at the basis counts, side by side. The nodes are shared, so the data sets'
    axis is free to hold them."""
    full = (*shape[:-1], len(counts))
    return xp.concatenate([xp.broadcast_to(term(counts), full) for term in likelihood], axis=-1)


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
    def of(cls, table: Table) -> Tallies:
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
                basis, matrix = interpolation_in_counts(counts[part], largest, size)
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


def _product(terms: Array, weights: Array) -> Array:
    """One matrix product, where NumPy would make one for each line of nodes."""
    return (terms.reshape(-1, len(weights)) @ weights).reshape(*terms.shape[:-1], -1)


class BlockTallies(NamedTuple):
    """A block of data sets as weights on the basis counts, at nodes that they share."""

    counts: Array  # (K,)
    weights: Array  # (3 K, data sets): of the successes, the failures and the trials
    log_ways: Array
    terms: Array = None  # `at_basis`, where many blocks have the same nodes

    @classmethod
    def of(cls, table: Table, basis: Basis, terms: Array = None) -> BlockTallies:
        counts, weight = [count.T for count in (*table[:2], table.trials)], table.weight.T
        weights = [xp.einsum("gbk,gb->kb", basis.rows(count), weight) for count in counts]
        if in_jax(weight):
            factorials = special.log_gamma(np.arange(1.0, basis.largest + 2))
            y, f, n = (jnp.take(factorials, x.astype(jnp.int32), mode="clip") for x in counts)
        ways = n - y - f if in_jax(weight) else special.log_choose(*counts[:2])
        return cls(basis.counts, xp.concatenate(weights), (weight * ways).sum(axis=0), terms)

    def sum(self, likelihood: Separable, shape: tuple[int, ...]) -> Array:
        terms = at_basis(likelihood, self.counts, shape) if self.terms is None else self.terms
        total = _product(terms, self.weights)
        total += self.log_ways
        return total


class BlockZeros(NamedTuple):
    """Groups with no success, one by one, as weights on the basis counts."""

    counts: Array
    weights: Array  # (groups, K, data sets)
    log_present: Array  # (groups, data sets): 0, or -inf for padding
    terms: Array = None

    @classmethod
    def of(cls, table: Table, basis: Basis, terms: Array = None) -> BlockZeros:
        weights = basis.rows(table.failures.T).swapaxes(1, 2)
        return cls(basis.counts, weights, xp.where(table.weight.T > 0, 0.0, -np.inf), terms)

    def zero_probabilities(self, likelihood: Separable, shape: tuple[int, ...]) -> list[Array]:
        terms = at_basis(likelihood, self.counts, shape) if self.terms is None else self.terms
        _, of_failures, of_trials = xp.split(terms, 3, axis=-1)
        both = of_failures + of_trials
        return [
            special.exp(_product(both, weights) + log_present)
            for weights, log_present in zip(self.weights, self.log_present, strict=True)
        ]


def tallied(parts: Sequence[Table], basis: Basis, terms: Array = None) -> tuple[Any, ...]:
    """A block's groups, and then any zero groups that are taken one by one."""
    zeros = (BlockZeros.of(part, basis, terms) for part in parts[1:])
    return BlockTallies.of(parts[0], basis, terms), *zeros
