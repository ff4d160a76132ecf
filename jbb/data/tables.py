"""Counts laid out for the likelihood: as rows to loop over, or as tallies to multiply."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, pad, xp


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
    zero_groups: Array
    zero_failures: Array
    evenness: Array  # the share of the groups that count, where some have far more trials

    @classmethod
    def of(cls, table: Table) -> "Summary":
        groups = table.total()
        y, f, none = table.total(table.successes), table.total(table.failures), 0 * groups
        evenness = (table.total(table.trials**0.5) ** 2 + 1) / (groups * (y + f) + 1)
        return cls(y, f, groups, none, none, evenness)

    @property
    def trials(self) -> Array:
        return self.successes + self.failures + self.zero_failures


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
