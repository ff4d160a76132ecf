"""A model with its data: the log density that every engine works on."""

from functools import cached_property
from typing import Any

import jax
import numpy as np

from jbb.data.counts import Counts, one_arm
from jbb.data.tables import Rows, Table
from jbb.data.tallies import MOST_ROWS, Tallies
from jbb.models.base import Model, check_model
from jbb.models.hints.base import Hints, hints_for
from jbb.numerics.arrays import EPSILON, Array, in_jax, is_traced, padded_size, xp
from jbb.numerics.rule import FLOOR
from jbb.priors.supports import Value
from jbb.runtime.kernels import LIKELIHOOD_COST, Kernel
from jbb.runtime.pytrees import Pytree


class Problem(Pytree):
    """One model, and a batch of B data sets. A prior may hold a value for each data set.

    A point holds the coordinates (logits and logs) of `model.free_scalars`, along its first axis.
    Its last axis runs over the data sets, and any others over as many points as are wanted.
    """

    _fields = ("model", "table", "parts")

    def __init__(self, model: Model, table: Table, parts: Any = None) -> None:
        """`parts` are one data set's as the hints' `terms` take them, with its summary."""
        self.model, self.table, self.parts = model, table, parts

    @classmethod
    def of(cls, model: Model, data: Counts, caller: str, *, batch: bool = True) -> Problem:
        """From the arguments of an everyday call: checked, and as NumPy arrays."""
        leaves = jax.tree.leaves((check_model(model, caller), one_arm(data, caller, batch=batch)))
        if is_traced(leaves):
            raise TypeError(
                f"jbb.{caller} cannot run under jit, vmap or grad; jbb.log_evidence can"
            )
        if in_jax(leaves):
            model, data = jax.tree.map(lambda leaf: np.asarray(leaf, float), (model, data))
        model.check_data(data)
        model = model.bound(data)
        return cls(model.pinned(afresh=True), model.table_of(data))

    @property
    def size(self) -> int:
        return len(self.table.weight)

    @property
    def dimension(self) -> int:
        return len(self.model.free_scalars)

    @property
    def noise(self) -> np.ndarray:
        """The rounding error of each data set's log density."""
        return EPSILON * (10 * self.table.total(self.table.trials) + 1000)

    def with_model(self, model: Model) -> Problem:
        return Problem(model, self.table)

    def for_estimates(self) -> Problem:
        return self.with_model(self.model.for_estimates(self.table))

    def take(self, data_sets: Any) -> Problem:
        model = self.model.map_arrays(lambda x: x[data_sets])
        return Problem(model, self.table.take(data_sets), self.parts)

    def each(self) -> list[Problem]:
        return [self] if self.size == 1 else [self.take([i]) for i in range(self.size)]

    def one_group_each(self) -> Problem:
        """Where the groups share no parameter: each of them as a data set of its own."""
        table = self.table.map(lambda column: column.reshape(-1, 1))
        model = self.model.map_arrays(lambda x: xp.tile(x, self.size))
        return Problem(model, table._replace(weight=1.0 * (table.trials > 0)))

    def compact(self) -> Problem:
        """With fewer groups where that is possible, and padded to one of a few widths."""
        if self.parts:
            return self
        table = (self.table.distinct()[0] if self.size == 1 else self.table).packed()
        used = np.count_nonzero(table.weight, axis=1).max(initial=1)
        hints, parts = hints_for(self.model), None
        if hints.separable and Tallies.suit(table):
            parts = laid_out(hints, table), hints.summarise(table)
        return Problem(self.model, table.resized(padded_size(used, 8, 2) if used > 1 else 1), parts)

    @cached_property
    def rows(self) -> Rows:
        return Rows.of(self.table, self.model.prepare_groups)

    @cached_property
    def informed(self) -> Model:
        """The model for all that concerns single groups of one data set."""
        return self.model.pinned().knowing(self.table)

    def values(self, point: Array) -> dict[str, Value]:
        return self.model.values_at(dict(zip(self.model.free_scalars, point, strict=True)))

    def log_likelihood(self, point: Array, effort: float = 1.0) -> Array:
        shape = np.broadcast_shapes((1,), *map(np.shape, point))
        if self.parts:  # whose nodes have a last axis for the data set
            values, (parts, summary) = self.values([x[..., None] for x in point]), self.parts
            terms = hints_for(self.model).terms(prepared(self.model, parts), summary)
            return sum(term.evaluate(values, (*shape, 1))[..., 0] for term in terms)
        return self.model.log_likelihood(self.values(point), self.rows, shape, effort)

    def log_density(self, point: Array, effort: float = 1.0) -> Array:
        """The log likelihood plus the log prior density of the coordinates."""
        coordinates = dict(zip(self.model.free_scalars, point, strict=True))
        return self.log_likelihood(point, effort) + self.model.log_prior(coordinates)

    def cost(self, points: int) -> float:
        """For a kernel that evaluates the likelihood at so many points in all."""
        groups: Any = np.count_nonzero(self.table.weight) / max(self.size, 1)
        groups = sum(map(rows_in, self.parts[0])) if self.parts else groups
        return 0.0 if hints_for(self.model).costly else points * groups * LIKELIHOOD_COST

    def evaluate(
        self, point: np.ndarray, *, with_priors: bool = True, effort: float = 1.0
    ) -> np.ndarray:
        """Either of the two on the host, compiled where that repays."""
        cost = self.cost(point[0].size)
        return _evaluate(self, point, cost=cost, with_priors=with_priors, effort=effort)["logs"]


def laid_out(hints: Hints, table: Table) -> tuple[Any, ...]:
    """One data set's parts: equal groups merged, then tallied or padded to a usual width."""
    parts: list[Any] = []
    for part in hints.split(table):
        if parts and hints.counts_each:
            parts.append(part)
            continue
        part = (part.distinct()[0] if part.width > 8 else part).packed()
        used = int(np.count_nonzero(part.weight, axis=1).max(initial=1))
        if hints.separable and not parts and Tallies.suit(part):
            parts.append(Tallies.of(part))
        else:
            parts.append(part.resized(used if hints.costly else padded_size(used, MOST_ROWS, 8)))
    return tuple(parts)


def prepared(model: Model, parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Inside a kernel: with the tables among them turned into rows."""
    return tuple(Rows.of(p, model.prepare_groups) if isinstance(p, Table) else p for p in parts)


def rows_in(part: Any) -> int:
    return len(part.basis) if isinstance(part, Tallies) else int((part.weight > 0).sum()) + 2


@Kernel
def _evaluate(
    problem: Problem, point: Array, *, with_priors: bool, effort: float
) -> dict[str, Array]:
    logs = (problem.log_density if with_priors else problem.log_likelihood)(point, effort)
    return {"logs": xp.where(logs > FLOOR, logs, FLOOR)}


def expanded(model: Model, data: Counts) -> tuple[Model, Counts]:
    """With a group for each unit of frequency, also in a prior that holds a value for each."""
    if (data.frequency == 1).all():
        return model, data
    return model.map_arrays(lambda x: np.repeat(x, data.frequency)), data.expanded()
