"""How data sets that share their nodes are laid out, so that the likelihood is a matrix product."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import Basis, at_basis, tallied
from jbb.models.base import Model
from jbb.numerics.arrays import Array

if TYPE_CHECKING:
    from jbb.models.hints.base import Hints


@dataclass(frozen=True)
class Layout:
    """The general case, which has no such product: the groups are summed one by one."""

    hints: Hints

    def parts(self, table: Table) -> tuple[Any, ...]:
        """What the hints' `terms` take, for some of the data sets."""
        return tuple(part.packed() for part in self.hints.split(table))

    def at(self, nodes: dict[str, Array]) -> Self:
        """For these nodes alone, with what can be computed for them beforehand."""
        return self

    def error(self, parts: tuple[Any, ...], trials: Array, weights: np.ndarray) -> Array:
        """What the layout adds to the error of each data set's log evidence."""
        return 0.0


@dataclass(frozen=True)
class Tallying(Layout):
    """For a separable likelihood."""

    basis: Basis
    terms: Array = None

    def parts(self, table: Table) -> tuple[Any, ...]:
        parts = super().parts(table)
        count = len(parts) if self.hints.counts_each else 1
        return *tallied(parts[:count], self.basis, self.terms), *parts[count:]

    def at(self, nodes: dict[str, Array]) -> Self:
        core: Model = self.hints.model.core
        shape = np.broadcast_shapes((1,), *(nodes[name].shape for name in core.free_scalars))
        likelihood: Any = core.likelihood(core.values_at(nodes))
        return replace(self, terms=at_basis(likelihood, self.basis.counts, shape))

    def error(self, parts: tuple[Any, ...], trials: Array, weights: np.ndarray) -> Array:
        return self.basis.error * trials
