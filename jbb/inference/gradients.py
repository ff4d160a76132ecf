"""Each data set's evidence with its gradient in the priors, by the routes of `evidence`.

The gradient is the posterior mean of the prior's score, so it needs no further likelihood.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.groups import Table
from jbb.inference.evidence import integrate, judge, table_evidence
from jbb.inference.integrand import Integrand
from jbb.inference.single import Extras
from jbb.models.base import Model
from jbb.numerics import rule, special
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral
from jbb.priors import FAMILIES, Prior

# A parameter of a model and a field of its prior, as in ("spread", "scale").
Field = tuple[str, str]


def is_tunable(prior: Prior) -> bool:
    """Whether it is of one of jbb's families, with single numbers."""
    return type(prior) in FAMILIES.values() and not any(map(np.ndim, jax.tree.leaves(prior)))


def fields(model: Model) -> list[Field]:
    """What the rows of a model's gradient stand for."""
    return [(n, f) for n, prior in model.priors.items() if is_tunable(prior) for f in prior._fields]


def posterior_mean(integral: Integral, terms: Mapping[int, Array]) -> Array:
    """Of a sum of terms, each keyed by the number of axes, from the outermost, that it spans."""
    total = None
    for depth in range(len(integral.nodes), -1, -1):
        if depth in terms:
            total = terms[depth] if total is None else total + terms[depth]
        if depth and total is not None:
            total = rule.total(special.exp(integral.log_shares[depth - 1]) * total)
    return total + jnp.zeros_like(integral.log_value)


def prior_gradient(integrand: Integrand, integral: Integral) -> dict[str, Array]:
    """A kernel's further output: the gradient of the log evidence, a row for each of `fields`."""
    model = integrand.model

    def factor(name: str, field: str, depth: int, number: Array) -> Array:
        old = model.priors[name]
        new = old._replace(**{field: number})
        changed = jax.tree.map(
            lambda p: new if p is old else p, model, is_leaf=lambda p: isinstance(p, Prior)
        )
        return integrand._replace(model=changed).log_factor(
            integral.nodes[:depth], priors_only=not moves_nodes(old)
        )

    def moves_nodes(prior: Prior) -> bool:
        return prior.support.kind == "above"

    def row(name: str, field: str) -> Array:
        prior, depths = model.priors[name], range(len(integral.nodes) + 1)
        if name in model.nesting:
            own = model.nesting.index(name) + 1
            depths = depths[own:] if moves_nodes(prior) else depths[own : own + 1]
        number = jnp.asarray(getattr(prior, field), float)
        scores = {
            depth: jax.jvp(partial(factor, name, field, depth), [number], [jnp.ones(())])[1]
            for depth in depths
        }
        return posterior_mean(integral, scores)

    rows = [row(*field) for field in fields(model)]
    return {"gradient": jnp.stack(rows)} if rows else {}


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
    moments: np.ndarray  # whatever the extras give under that name; otherwise no rows

    @classmethod
    def joined(cls, parts: list["Evaluation"]) -> "Evaluation":
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))


def evaluate(
    model: Model, table: Table, extras: Extras = prior_gradient, *, as_batch: bool = False
) -> Evaluation:
    """`extras` gives what `prior_gradient` does, and perhaps moments; closed forms have none."""
    nothing = np.empty((0, len(table.weight)))
    shapes = model.conjugate(table)
    if shapes is None and not model.rates_per_group:
        found = integrate(model, table, extras, as_batch=as_batch)
        evidence = judge(model, table, found["log_evidence"], found["error"])
        return Evaluation(*evidence, found.get("gradient", nothing), found.get("moments", nothing))
    gradient = nothing
    if shapes is not None and fields(model):
        gradient = _conjugate_gradient(model.priors[model.free[0]], *shapes)
        if model.rates_per_group:
            gradient = np.stack([table.total(row) for row in gradient])
    return Evaluation(*table_evidence(model, table, as_batch=as_batch), gradient, nothing)
