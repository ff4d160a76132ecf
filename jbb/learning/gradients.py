"""Each data set's evidence with its gradient in the priors, by the routes of `evidence`.

The gradient is the posterior mean of the prior's score, so it needs no further likelihood.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jbb.data.tables import Table
from jbb.errors import InputError
from jbb.inference.accuracy import with_rounding
from jbb.inference.evidence import evidence_of
from jbb.inference.problem import Problem
from jbb.inference.quadrature.derivatives import log_integrand_changes, mean_difference
from jbb.inference.quadrature.engine import Quadrature
from jbb.inference.quadrature.integrand import Integrand
from jbb.models.base import Model
from jbb.models.hints.base import hints_for
from jbb.models.regression import Regression
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.quadrature import Integral
from jbb.priors.base import Prior
from jbb.priors.families import FAMILIES, Beta

# A parameter of a model and a field of its prior, as in ("spread", "scale").
Field = tuple[str, str]
_STEP = 2e-5  # on NumPy a score is a central difference, of this relative size


def is_tunable(prior: Prior) -> bool:
    """Whether it is of one of jbb's families, with single numbers."""
    return type(prior) in FAMILIES.values() and not any(map(np.ndim, jax.tree.leaves(prior)))


def fields(model: Model) -> list[Field]:
    """What the rows of a model's gradient stand for."""
    return [(n, f) for n, prior in model.priors.items() if is_tunable(prior) for f in prior._fields]


@dataclass(frozen=True)
class Gradient:
    """A kernel's further output: the `gradient` of the log evidence, a row for each of `fields`."""

    def __call__(self, integrand: Integrand, integral: Integral) -> dict[str, Array]:
        model, outputs = integrand.model, {}

        def at(numbers: Array) -> Integrand:
            priors = model.priors
            for (name, field), number in zip(fields(model), numbers, strict=True):
                priors[name] = priors[name]._replace(**{field: number})
            return integrand.with_model(model.with_priors(**priors))

        def mean_change(numbers: Array) -> Array:
            return sum(map(integral.mean, log_integrand_changes(at(numbers), integral)))

        numbers = xp.array([getattr(model.priors[name], field) for name, field in fields(model)])
        if len(numbers) and in_jax(numbers):
            outputs["gradient"] = jax.jacfwd(mean_change)(numbers).T
        elif len(numbers):
            steps = _STEP * np.where(numbers > 0, numbers, np.abs(numbers) + 1)
            changes = (
                mean_difference(at(numbers + h), at(numbers - h), integral) for h in np.diag(steps)
            )
            outputs["gradient"] = np.array(list(changes)) / (2 * steps[:, None])
        return outputs


def _conjugate_gradient(prior: Beta, successes: Array, failures: Array) -> Array:
    """That of the closed form. Plain digammas would cancel under a strong prior."""

    def rise(start: Array, count: Array) -> Array:
        excess = special.digamma_excess(1 / (start + count)) - special.digamma_excess(1 / start)
        return np.log1p(count / start) + excess

    both = rise(prior.alpha + prior.beta, successes + failures)
    return np.stack([rise(prior.alpha, successes), rise(prior.beta, failures)]) - both


class Evaluation(NamedTuple):
    """One model on many data sets, which run along the last axis."""

    log_evidence: np.ndarray
    error: np.ndarray
    converged: np.ndarray
    gradient: np.ndarray  # a row for each of the model's `fields`
    moments: np.ndarray  # posterior means, where the extras give any

    @classmethod
    def joined(cls, parts: list[Evaluation]) -> Evaluation:
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def evaluate(
    model: Model, table: Table, extras: Gradient | None = None, *, as_batch: bool = False
) -> Evaluation:
    """Closed forms have no moments."""
    if isinstance(model.core, Regression):
        raise InputError(
            "tune, screen and sensitivity take no regression; jbb.log_evidence has its gradient"
        )
    problem, gradient = Problem(model, table), np.empty((0, len(table.weight)))
    nothing, prior = gradient, hints_for(model).conjugate_prior
    if not (isinstance(prior, Beta) or model.rates_per_group):
        outputs = Quadrature(as_batch=as_batch).integrate(problem, extras or Gradient())
        evidence = with_rounding(problem, outputs["log_evidence"], outputs["error"])
        return Evaluation(*evidence, *(outputs.get(n, nothing) for n in ("gradient", "moments")))
    if isinstance(prior, Beta) and fields(model):
        if model.rates_per_group:
            gradient = np.stack([*map(table.total, _conjugate_gradient(prior, *table[:2]))])
        else:
            gradient = _conjugate_gradient(prior, *map(table.total, table[:2]))
    return Evaluation(*evidence_of(problem), gradient, nothing)
