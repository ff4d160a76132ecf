"""Each data set's evidence with its gradient in the priors, by the routes of `evidence`.

The gradient is the posterior mean of the prior's score, so it needs no further likelihood.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Table
from jbb.inference.evidence import integrate, table_evidence, with_rounding
from jbb.inference.quadrature.integrand import Integrand
from jbb.models.base import Model
from jbb.numerics import rule, special
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral
from jbb.priors.base import Prior
from jbb.priors.families import FAMILIES

# A parameter of a model and a field of its prior, as in ("spread", "scale").
Field = tuple[str, str]


def is_tunable(prior: Prior) -> bool:
    """Whether it is of one of jbb's families, with single numbers."""
    return type(prior) in FAMILIES.values() and not any(map(np.ndim, jax.tree.leaves(prior)))


def fields(model: Model) -> list[Field]:
    """What the rows of a model's gradient stand for."""
    return [(n, f) for n, prior in model.priors.items() if is_tunable(prior) for f in prior._fields]


def posterior_means(integral: Integral, terms: Sequence[Array]) -> Array:
    """A row for each term, which is a number or lies on the nodes of some outermost axes."""
    means: dict[int, Array] = {}
    log_mass: Array = 0.0
    for depth in range(len(integral.nodes) + 1):
        if depth:
            log_mass = log_mass + integral.log_shares[depth - 1]
        own = [i for i, term in enumerate(terms) if max(jnp.ndim(term) - 1, 0) == depth]
        if not own:
            continue
        mass = special.exp(log_mass + jnp.zeros_like(integral.log_value))
        flat = (-1, mass.shape[-1])
        if all(np.shape(terms[i])[-1:] == (1,) for i in own):
            # At nodes that the block shares, all the means are one matrix product.
            rows = [jnp.broadcast_to(terms[i], (*mass.shape[:-1], 1)).ravel() for i in own]
            means.update(zip(own, jnp.stack(rows) @ mass.reshape(flat), strict=True))
        else:
            means |= {i: rule.total((mass * terms[i]).reshape(flat)) for i in own}
    return jnp.stack([means[i] for i in range(len(terms))])


def _scores(integrand: Integrand, integral: Integral, name: str, field: str) -> list[Array]:
    """Terms that add up to the derivative of the log integrand in one number of one prior."""
    model, old = integrand.model, integrand.model.priors[name]
    # The end of a Pareto prior moves the nodes' values, and with them the likelihood.
    moves = old.support.kind == "above"

    def factor(depth: int, number: Array) -> Array:
        new = old._replace(**{field: number})
        changed = jax.tree.map(
            lambda p: new if p is old else p, model, is_leaf=lambda p: isinstance(p, Prior)
        )
        nodes = integral.nodes[:depth]
        return integrand._replace(model=changed).log_factor(nodes, priors_only=not moves)

    depths = range(len(integral.nodes) + 1)
    if name in model.nesting:
        own = model.nesting.index(name) + 1
        depths = depths[own:] if moves else depths[own : own + 1]
    number = jnp.asarray(getattr(old, field), float)
    return [jax.jvp(partial(factor, depth), [number], [jnp.ones(())])[1] for depth in depths]


@dataclass(frozen=True)
class Gradient:
    """A kernel's further outputs: the `gradient` of the log evidence, a row for each of `fields`,
    and as `moments` the posterior means of a subclass's `quantities`."""

    def quantities(self, integrand: Integrand, integral: Integral) -> list[Array]:
        return []

    def __call__(self, integrand: Integrand, integral: Integral) -> dict[str, Array]:
        scores = [_scores(integrand, integral, *field) for field in fields(integrand.model)]
        quantities = self.quantities(integrand, integral)
        if not (terms := [*chain(*scores), *quantities]):
            return {}
        means = iter(posterior_means(integral, terms))
        rows = {"gradient": [sum(next(means) for _ in own) for own in scores], "moments": [*means]}
        return {name: jnp.stack(own) for name, own in rows.items() if own}


def _conjugate_gradient(prior: Prior, alpha: Array, beta: Array) -> Array:
    """From the posterior's two shapes. Plain digammas would cancel under a strong prior."""

    def rise(start: Array, end: Array) -> Array:
        excess = special.digamma_excess(1 / end) - special.digamma_excess(1 / start)
        return np.log1p((end - start) / start) + excess

    a, b = jax.tree.leaves(prior)
    return np.stack([rise(a, alpha), rise(b, beta)]) - rise(a + b, alpha + beta)


class Evaluation(NamedTuple):
    """One model on many data sets, which run along the last axis."""

    log_evidence: np.ndarray
    error: np.ndarray
    converged: np.ndarray
    gradient: np.ndarray  # a row for each of the model's `fields`
    moments: np.ndarray  # a row for each of the extras' quantities

    @classmethod
    def joined(cls, parts: list["Evaluation"]) -> "Evaluation":
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def evaluate(
    model: Model, table: Table, extras: Gradient | None = None, *, as_batch: bool = False
) -> Evaluation:
    """Closed forms have no moments."""
    nothing = np.empty((0, len(table.weight)))
    shapes = model.conjugate(table)
    if shapes is None and not model.rates_per_group:
        found = integrate(model, table, extras or Gradient(), as_batch=as_batch)
        evidence = with_rounding(model, table, found["log_evidence"], found["error"])
        return Evaluation(*evidence, found.get("gradient", nothing), found.get("moments", nothing))
    gradient = nothing
    if shapes is not None and fields(model):
        gradient = _conjugate_gradient(model.priors[model.free[0]], *shapes)
        if model.rates_per_group:
            gradient = np.stack([table.total(row) for row in gradient])
    return Evaluation(*table_evidence(model, table, as_batch=as_batch), gradient, nothing)
