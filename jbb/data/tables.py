"""Counts laid out for the likelihood: as a table, and as rows to sum over."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, pad, xp
from jbb.runtime.threads import map_threads

_VALUES_A_PASS = 2**14  # keeps NumPy's working arrays in the processor's cache


class Groups(NamedTuple):
    """What a likelihood sees of the groups; all float64."""

    successes: Array
    failures: Array
    log_ways: Array  # the log binomial coefficient

    @classmethod
    def of(cls, successes: Array, failures: Array) -> Groups:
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
    columns: tuple[Array, ...] = ()  # whatever else a model needs to know of each group

    @classmethod
    def of(cls, data: Counts) -> Table:
        counted = data.informative
        table = cls(data.successes, data.failures, data.frequency, data.further_columns)
        table = table.map(lambda column: xp.where(counted, column, np.float64(0)))
        return table.map(lambda column: column.reshape(-1, column.shape[-1]))

    @property
    def trials(self) -> Array:
        return self.successes + self.failures

    @property
    def width(self) -> int:
        return self.weight.shape[-1]

    def map(self, function: Callable[[Array], Array]) -> Table:
        return Table._make([*map(function, self[:3]), tuple(map(function, self.columns))])

    def take(self, data_sets: Any) -> Table:
        return self.map(lambda column: column[data_sets])

    def where(self, keep: Array) -> Table:
        return self._replace(weight=self.weight * keep)

    def total(self, per_group: Array = None) -> Array:
        factors = (self.weight,) if per_group is None else (self.weight, per_group)
        is_alike = all(type(x) is np.ndarray and x.shape == self.weight.shape for x in factors)
        if is_alike and self.weight.ndim == 2 and len(self.weight) > self.width:
            # Several times faster along a short axis, and with no array in between.
            return np.einsum(",".join(["bg"] * len(factors)) + "->b", *factors)
        return (self.weight if per_group is None else self.weight * per_group).sum(axis=-1)

    def packed(self) -> Table:
        """The groups of weight 0 moved to the end, where a loop never reaches them."""
        unused = self.weight == 0
        if not in_jax(unused) and not (unused[:, :-1] & ~unused[:, 1:]).any():
            return self
        order = xp.argsort(unused, axis=-1, stable=True)
        return self.map(lambda column: xp.take_along_axis(column, order, axis=-1))

    def resized(self, width: int) -> Table:
        """A packed table, cut or padded to `width` groups."""
        return self.map(lambda column: pad(column[..., :width], width, axis=-1))

    def distinct(self) -> tuple[Table, np.ndarray]:
        """One data set with its equal groups merged, and the new place of each old group."""
        key: Array = np.zeros(self.width)
        for column in (self.successes, self.failures, *self.columns):
            if (key.max() + 1) * (column.max() + 1) >= 2**53:  # ranks keep the key exact
                key, column = (np.unique(x, return_inverse=True)[1] for x in (key, column))
            key = key * (column.max() + 1) + column.ravel()
        _, first, place = np.unique(key, return_index=True, return_inverse=True)
        merged = self.map(lambda column: column[:, first])
        return merged._replace(weight=np.bincount(place, self.weight[0])[None]), place

    def repeated(self, width: int) -> Table:
        """Each group written out as often as its weight, in `width` places."""
        ends = xp.cumsum(self.weight, axis=-1)
        source = (ends[:, None, :] <= np.arange(width)[:, None]).sum(axis=-1)
        used = source < ends.shape[-1]
        copies = self.map(lambda column: xp.take_along_axis(column, source * used, axis=-1) * used)
        return copies._replace(weight=used.astype(float))


def select(groups: Any, index: Any) -> Any:
    """Some of the groups in a named tuple of arrays; any other fields are common to them all."""
    return groups._make(
        select(x, index) if isinstance(x, tuple) else x[index] if hasattr(x, "ndim") else x
        for x in groups
    )


class Rows(NamedTuple):
    """Groups by data sets, over which a likelihood is summed."""

    groups: Any
    weight: Array
    used: Array  # the rows up to the last one with any weight

    @classmethod
    def of(cls, table: Table, prepare: Callable[[Table], Any]) -> Rows:
        table = table.map(lambda column: xp.moveaxis(column, -1, 0))
        has_weight = (table.weight > 0).any(axis=tuple(range(1, table.weight.ndim)))
        used = xp.max(np.arange(1, len(has_weight) + 1) * has_weight, initial=0)
        return cls(prepare(table), table.weight, used)

    def each(self, likelihood: Likelihood, axes: int, rows: slice = slice(None)) -> Array:
        """The groups' weighted log probabilities along a first axis, at values of so many axes."""
        room = (rows, *[None] * (axes + 1 - self.weight.ndim))
        return special.times(self.weight[room], likelihood(select(self.groups, room)))

    def sum(self, likelihood: Likelihood, shape: tuple[int, ...]) -> Array:
        """The log likelihood at values of this shape.

        Compiled, it is a loop whose body is one fused pass over the points. That stops at the last
        group in use, so padding costs nothing and one kernel serves many sizes.
        """
        total: Array = np.zeros(np.broadcast_shapes(shape, self.weight.shape[1:]))
        if not in_jax(self.weight):
            step = max(_VALUES_A_PASS // max(total.size, 1), 1)

            def part(starts: np.ndarray) -> Array:
                rows = (slice(start, min(start + step, self.used)) for start in starts)
                with np.errstate(all="ignore"):
                    return sum(self.each(likelihood, total.ndim, own).sum(axis=0) for own in rows)

            starts = np.arange(0, self.used, step)
            return sum(
                map_threads(part, np.array_split(starts, 1 if len(starts) < 48 else 8)), total
            )
        if total.size == total.shape[-1]:  # a point for each data set, so the groups vectorise
            return total + self.each(likelihood, total.ndim).sum(axis=0)

        def add(row: Array, total: Array) -> Array:
            return total + special.times(self.weight[row], likelihood(select(self.groups, row)))

        return jax.lax.fori_loop(0, self.used, add, jnp.zeros(total.shape))

    def zero_probabilities(self, likelihood: Likelihood, shape: tuple[int, ...]) -> Array:
        """For groups with no success and a weight of 1 or 0: each one's probability, or 0."""
        absent = xp.where(self.weight > 0, 0.0, -np.inf)[:, *[None] * (len(shape) - 1)]
        return special.exp(self.each(likelihood, len(shape)) + absent)
