"""A problem as nested factors, one for each free parameter."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbb.errors import InputError
from jbb.inference.ladder import Ladder
from jbb.inference.problem import prepared
from jbb.inference.quadrature.peak import Peak
from jbb.inference.quadrature.sizes import Sizes
from jbb.limits import MOST_DIFFERENTIATED
from jbb.models.base import Model
from jbb.models.hints.base import Hints, Summary
from jbb.numerics import quadrature, special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.quadrature import Axis, ErrorChecks, Integral
from jbb.numerics.rule import FLOOR, Window
from jbb.priors.supports import Value

# Below this the estimate no longer ranks errors well, so none smaller is claimed.
_LEAST_ERROR = 2e-8

# Further outputs of a kernel, each with the data sets along its last axis.
# They come from the `nodes` and the `mean` of an integral, or of a cluster's grid.
Extras = Callable[["Integrand", Any], dict[str, Array]]


def tilt_for(tilt: Any, choose: Callable[[np.ndarray], Array]) -> Any:
    """A tilt may hold a value for each data set; this has those of some."""
    return jax.tree.map(lambda x: choose(x) if np.ndim(x) else x, tilt)


def target(trials: Array) -> Array:
    """What the quadrature itself aims for, leaving the rest of the tolerance to rounding."""
    return 9e-7 + 2e-16 * trials


class Integrand(NamedTuple):
    """Holds a block of data sets, which run along the last axis of every array."""

    hints: Hints
    parts: tuple[Any, ...]  # the hints' split of the data, each a `Table` or tallies
    summary: Summary
    tilt: Any = None  # a further log factor, of the model and its values; for long-tailed moments
    peak: Peak | Ladder | None = None  # which places the nodes instead of the hints

    @property
    def model(self) -> Model:
        return self.hints.model

    def with_model(self, model: Model) -> Integrand:
        return self._replace(hints=self.hints._replace(model=model))

    def prepared(self) -> Integrand:
        """Inside a kernel: with its tables turned into rows."""
        return self._replace(parts=prepared(self.model, self.parts))

    def values(self, nodes: Sequence[Array]) -> dict[str, Value]:
        return self.model.values_at(dict(zip(self.hints.nesting, nodes, strict=False)))

    def terms(self, nodes: Sequence[Array], *, has_prior: bool) -> Array:
        """Those of the hints' terms that the last of `nodes` completes."""
        shape = np.broadcast_shapes((1,), *map(np.shape, nodes))
        terms = [
            term.evaluate(self.values(nodes), shape)
            for term in self.hints.terms(self.parts, self.summary)
            if (term.depth, term.has_prior) == (len(nodes), has_prior)
        ]
        return sum(terms[1:], terms[0]) if terms else 0.0

    def log_prior(self, nodes: Sequence[Array]) -> Array:
        total = self.terms(nodes, has_prior=True)
        if nodes:
            prior = self.model.free_scalars[self.hints.nesting[len(nodes) - 1]]
            total = total + prior.log_density(nodes[-1])
        return total

    def log_factor(self, nodes: Sequence[Array], more: Array = 0.0) -> Array:
        total = self.log_prior(nodes) + more
        if self.tilt and len(nodes) == len(self.hints.nesting):
            total = total + self.tilt(self.model, self.values(nodes))
        likelihood = self.terms(nodes, has_prior=False)
        if np.shape(likelihood) != np.broadcast_shapes(np.shape(likelihood), np.shape(total)):
            return likelihood + total
        likelihood += total  # on NumPy in place, since fresh memory costs more than the sum
        return likelihood

    def integrate(
        self,
        sizes: Sequence[int],
        checks: ErrorChecks = ErrorChecks.ALL,
        shared: Summary | None = None,
        *,
        united: bool = False,
    ) -> Integral:
        """The evidence. With `shared`, that summary places one set of nodes for the whole block.
        If `united`, on NumPy, it has one set that adapts to all of its data sets."""

        def guess(outer: Sequence[Array]) -> Window:
            if self.peak:
                return self.peak.guess(outer)
            name = self.hints.nesting[len(outer)]
            return self.hints.guess(name, self.values(outer), shared or self.summary, self.parts)

        aim = target(self.summary.trials)
        constant = self.log_factor(()) + xp.zeros_like(aim)
        if not sizes:
            return Integral(constant)
        axis = Axis(guess, self.log_factor, united, isinstance(self.peak, Ladder) and not self.tilt)
        return _plus(quadrature.integrate([axis] * len(sizes), sizes, aim, checks), constant)

    def integrate_at(self, placed: Integral) -> tuple[Integral, np.ndarray]:
        """On NumPy, at the nodes of another integral: the evidence, and the nodes' weights."""
        log_masses = []
        for depth, steps in enumerate(placed.steps, 1):
            logs = self.log_factor(placed.nodes[:depth], np.log(steps))
            fill = logs.shape[-1] < len(self.summary.groups)
            log_masses.append(logs + 0 * self.summary.groups if fill else logs)
        integral, weights = quadrature.integrate_at(placed, log_masses)
        return _plus(integral, self.log_factor(())), weights

    def errors(self, integral: Integral, of_likelihood: Array = 0.0) -> Array:
        """A row for each axis, and a last one for the likelihood's own error."""
        axes = len(integral.nodes)
        rows = [
            special.exp(xp.minimum(e, 700.0)) + _LEAST_ERROR / axes for e in integral.log_errors
        ]
        if self.hints.costly and axes:
            of_likelihood = self._likelihood_error(integral)
        return xp.stack([*rows, of_likelihood + xp.zeros_like(integral.log_value)])

    def _likelihood_error(self, integral: Integral) -> Array:
        """From a few nodes, spread over the posterior, computed again more exactly."""
        log_masses = sum(integral.log_shares)
        used = integral.log_value + log_masses - sum(map(xp.log, integral.steps))
        # In transposed order the outermost axis changes slowest, so its whole range is sampled.
        weights, used, *nodes = (
            x.T.reshape(x.shape[-1], -1).T
            for x in xp.broadcast_arrays(special.exp(log_masses), used, *integral.nodes)
        )
        picked = (weights.cumsum(axis=0) < (np.arange(8) + 0.6)[:, None, None] / 8).sum(axis=1)
        used, *nodes = (xp.take_along_axis(x, picked % len(x), axis=0) for x in (used, *nodes))
        finer = self._replace(hints=self.hints.refined())
        exact = sum(finer.log_factor(nodes[:depth]) for depth in range(len(nodes) + 1))
        return 2 * abs(exact - used).mean(axis=0) + 5e-14 * self.summary.groups


def _plus(integral: Integral, constant: Array) -> Integral:
    log_value = xp.where(integral.log_value > FLOOR / 2, integral.log_value, -np.inf)
    return integral._replace(log_value=log_value + constant)


def first_sizes(hints: Hints, sizes: Sizes) -> tuple[int, ...]:
    if (count := len(hints.nesting)) > MOST_DIFFERENTIATED:
        raise InputError(
            f"{hints.model.name} has {count} free parameters, and for gradients of the evidence "
            f"the limit is {MOST_DIFFERENTIATED}. Fix some by giving numbers for their priors; "
            "jbb.evidence takes them all."
        )
    return sizes[count]
