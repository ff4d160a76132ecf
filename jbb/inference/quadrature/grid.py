"""One data set's posterior as weighted quadrature nodes."""

from functools import cached_property, reduce
from typing import Any

import jax
import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import Tallies
from jbb.inference.evidence import Evidence, integrate, with_rounding
from jbb.inference.quadrature.integrand import Integrand
from jbb.inference.quadrature.single import arrange, integrate_one
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.quadrature import Integral
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.supports import Value
from jbb.runtime.kernels import is_short_lived

COARSE = {1: (128,), 2: (48, 40), 3: (48, 48, 32)}
# Quantiles need several nodes to a standard deviation, where an integral needs one or two.
FINE = {1: (256,), 2: (72, 112), 3: (56, 96, 48)}
MOST_EAGER_GROUPS = 128
_MOST_NODES = 2**22


def _keep(_: Integrand, integral: Integral) -> dict[str, Any]:
    return {"nodes": integral.nodes, "steps": integral.steps, "log_shares": integral.log_shares}


class Grid:
    """Its arrays have an axis for each free parameter, innermost first, and a last one of size 1.

    With `eager`, a small data set is integrated without compiling anything.
    """

    evidence: Evidence

    def __init__(
        self,
        model: Model,
        table: Table,
        sizes: dict[int, tuple[int, ...]] = COARSE,
        *,
        eager: bool = False,
        tilt: Any = None,
    ) -> None:
        self.model, self.table = model.pinned(), table.distinct()[0].packed()
        integrand = arrange(self.model, self.table)._replace(tilt=tilt)
        # Tallies cost the same for any number of groups.
        rows = [Table(*part) for part in integrand.parts if not isinstance(part, Tallies)]
        small = sum(np.count_nonzero(part.weight) for part in rows) <= 2 * MOST_EAGER_GROUPS
        self.eager = bool(small and (eager or is_short_lived()))
        self._integrate(integrand, sizes.get(len(model.nesting)), table)
        if tilt is None and model.mixture_parts():
            self._find_every_component(integrand, table)

    def _find_every_component(self, integrand: Integrand, table: Table) -> None:
        """A narrow component of a prior can lie unseen between the nodes. So they multiply along
        its axis until the evidence is that of the components, integrated one by one."""
        exact = integrate(self.model, self.table, eager=self.eager)
        mixed = [isinstance(self.model.priors[name], BetaMixture) for name in self.model.nesting]
        while (gap := abs(self.evidence.log_evidence - exact["log_evidence"][0])) > (
            self.evidence.error + exact["error"][0]
        ):
            sizes = np.array([len(axis) for axis in self.integral.nodes]) * np.where(mixed, 4, 1)
            if sizes.prod() > _MOST_NODES:
                self.evidence = self.evidence._replace(error=gap, converged=np.False_)
                return
            self._integrate(integrand, tuple(sizes.tolist()), table)

    def _integrate(self, integrand: Integrand, sizes: tuple[int, ...] | None, table: Table) -> None:
        found = integrate_one(integrand, _keep, sizes, eager=self.eager)
        log_value, *errors = found.pop("evidence")
        arrays = {name: tuple(map(np.asarray, levels)) for name, levels in found.items()}
        self.integral = Integral(log_value, **arrays)
        error = sum(errors) + self._likelihood_error()
        self.evidence = Evidence(
            *(x[0] for x in with_rounding(self.model, table, log_value, error))
        )

    def _likelihood_error(self) -> float:
        """What the likelihood's own error adds to the evidence's, rounding apart."""
        return 0.0

    def tilted(self, tilt: Any) -> "Grid":
        """The same integral with a further log factor."""
        return Grid(self.model, self.table, eager=True, tilt=tilt)

    def thinned(self) -> "Grid":
        """With every other node of each axis if those integrate as well, and otherwise as it is."""
        masses = (self.weights_for(shares) for shares in self.integral.log_shares)
        if any(np.abs(m[::2].sum(axis=0) - m[1::2].sum(axis=0)).sum() > 1e-7 for m in masses):
            return self
        thin = object.__new__(Grid)
        thin.model, thin.table, thin.eager = self.model, self.table, self.eager
        kept = jax.tree.map(lambda x: x[(slice(0, None, 2),) * (x.ndim - 1)], self.integral)
        log_shares = tuple(x - special.log_sum_exp(x, axis=0) for x in kept.log_shares)
        thin.integral = kept._replace(log_shares=log_shares)
        return thin

    @cached_property
    def weights(self) -> np.ndarray:
        weights = np.exp(reduce(np.add, self.integral.log_shares, np.zeros(1)))
        return weights / weights.sum()

    @cached_property
    def values(self) -> dict[str, Value]:
        return self.model.values_at(dict(zip(self.model.nesting, self.integral.nodes, strict=True)))

    def weights_for(self, array: Array) -> np.ndarray:
        """The weights, summed over the inner axes that `array` does not have."""
        return self.weights.sum(axis=tuple(range(self.weights.ndim - max(np.ndim(array), 1))))

    def mean(self, array: Array) -> float:
        return float(np.sum(self.weights_for(array) * array))

    @staticmethod
    def peak(model: Model, integral: Integral) -> Array:
        """The coordinates of the node of highest density: (free parameters, data sets)."""
        density = sum(
            s - xp.log(h) for s, h in zip(integral.log_shares, integral.steps, strict=True)
        )
        shape = np.shape(density)
        best = xp.argmax(xp.reshape(density, (-1, shape[-1])), axis=0)[None]
        nodes = dict(zip(model.nesting, integral.nodes, strict=True))
        flat = [xp.broadcast_to(nodes[name], shape).reshape(-1, shape[-1]) for name in model.free]
        return xp.concatenate([xp.take_along_axis(x, best, axis=0) for x in flat])

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """Independent draws of the coordinates: a node by its weight, then a place in its cell."""
        integral, index = self.integral, ()  # type: tuple[Integral, tuple[np.ndarray, ...]]
        lane = np.zeros(count, int)
        drawn = {}
        offsets: list[np.ndarray] = []
        indices: list[tuple[np.ndarray, ...]] = []
        for depth, name in enumerate(self.model.nesting):
            shares = np.exp(integral.log_shares[depth])
            # Spreading each node over its cell adds variance, which this takes out beforehand.
            shares[1:-1] = np.maximum(shares[1:-1] - np.diff(shares, 2, axis=0) / 24, 0)
            cumulative = np.cumsum(shares, axis=0) / (shares.sum(axis=0) + 1e-300)
            lines = np.moveaxis(cumulative, 0, -1).reshape(-1, len(shares))
            line = np.ravel_multi_index((*index, lane), shares.shape[1:])
            stacked = (lines + 2 * np.arange(len(lines))[:, None]).ravel()
            node = np.searchsorted(stacked, 2 * line + generator.random(count)) - line * len(shares)
            index = (np.minimum(node, len(shares) - 1), *index)
            x, step = integral.nodes[depth], integral.steps[depth]
            jitter = generator.random(count) - 0.5
            drawn[name] = x[(*index, lane)] + jitter * step[(*index, lane)]
            # Within their own cells the outer draws moved, and this axis's centre moves along.
            for outer in range(depth - 1, -1, -1):
                x = (np.exp(integral.log_shares[outer + 1]) * x).sum(axis=0)
                drawn[name] += offsets[outer] * np.gradient(x, axis=0)[(*indices[outer], lane)]
            offsets.append(jitter)
            indices.append(index)
        return drawn
