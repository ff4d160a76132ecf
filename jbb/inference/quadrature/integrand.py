"""A model and its data as an integrand over the logits and logs of the free parameters."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jbb.data.tables import Rows, Summary, Table
from jbb.errors import InputError
from jbb.limits import MOST_PARAMETERS
from jbb.models.base import Model
from jbb.numerics import quadrature, special
from jbb.numerics.arrays import Array, xp
from jbb.numerics.quadrature import Axis, ErrorChecks, Integral
from jbb.numerics.rule import FLOOR

# Below this the estimate no longer ranks errors well, so none smaller is claimed.
_LEAST_ERROR = 2e-8


def tolerance(trials: Array) -> Array:
    """The accuracy promised for a log evidence; the second term is float64 rounding."""
    return 1e-6 + 1e-14 * trials


def target(trials: Array) -> Array:
    """What the quadrature itself aims for, leaving the rest of the tolerance to rounding."""
    return 9e-7 + 2e-16 * trials


class Integrand(NamedTuple):
    """Holds a block of data sets, which run along the last axis of every array."""

    model: Model
    parts: tuple[Any, ...]  # the model's split of the data, each a `Table`, `Rows` or `Tallies`
    summary: Summary
    tilt: Any = None  # a further log factor, from all the values; for moments with long tails

    def prepared(self) -> "Integrand":
        """Inside a kernel: with its tables turned into rows."""
        parts = tuple(
            Rows.of(p) if isinstance(p, Table | jax.Array | np.ndarray) else p for p in self.parts
        )
        return Integrand(self.model, parts, Summary(*self.summary), self.tilt)

    def log_factor(self, nodes: Sequence[Array], *, priors_only: bool = False) -> Array:
        """The terms of the log integrand that the last of `nodes` completes."""
        names = self.model.nesting[: len(nodes)]
        values = self.model.values_at(dict(zip(names, nodes, strict=True)))
        shape = np.broadcast_shapes((1,), *map(np.shape, nodes))
        total = self.model.priors[names[-1]].log_density(nodes[-1]) if nodes else 0.0
        for term in self.model.terms(self.parts, self.summary):
            if len(term.needs) == len(nodes) and (term.has_prior or not priors_only):
                total = total + term.evaluate(values, shape)
        if self.tilt and len(nodes) == len(self.model.nesting):
            total = total + self.tilt(values)
        return total

    def log_joint(self, point: Sequence[Array]) -> Array:
        """The whole log integrand, with the coordinates in nesting order."""
        return sum(self.log_factor(point[:depth]) for depth in range(len(point) + 1))

    def guess(self, outer: Sequence[Array], summary: Summary) -> Any:
        nesting = self.model.nesting
        values = self.model.values_at(dict(zip(nesting, outer, strict=False)))
        return self.model.guess(nesting[len(outer)], values, summary)

    def integrate(
        self,
        sizes: Sequence[int],
        checks: ErrorChecks = ErrorChecks.ALL,
        shared: Summary | None = None,
    ) -> Integral:
        """The evidence. With `shared`, that summary places one set of nodes for the whole block."""
        if len(sizes) > MOST_PARAMETERS:
            raise InputError(
                f"{self.model.name} has {len(sizes)} free parameters to integrate "
                f"({', '.join(self.model.nesting)}), and the limit is {MOST_PARAMETERS}. Fix some "
                "by giving numbers for their priors, or run NumPyro on jbb.numpyro_model."
            )
        aim = target(self.summary.trials)
        constant = self.log_factor(()) + xp.zeros_like(aim)
        if not sizes:
            return Integral(constant)
        axis = Axis(lambda outer: self.guess(outer, shared or self.summary), self.log_factor)
        integral = quadrature.integrate([axis] * len(sizes), sizes, aim, checks)
        log_value = xp.where(integral.log_value > FLOOR / 2, integral.log_value, -np.inf)
        return integral._replace(log_value=log_value + constant)


def report(integral: Integral, further_error: Array = 0.0) -> dict[str, Array]:
    """What every kernel returns, as one array since each costs a transfer: value, then errors."""
    errors = [
        special.exp(xp.minimum(log_error, 700.0))
        + (_LEAST_ERROR + further_error) / len(integral.nodes)
        for log_error in integral.log_errors
    ]
    return {"evidence": xp.stack([integral.log_value, *errors])}
