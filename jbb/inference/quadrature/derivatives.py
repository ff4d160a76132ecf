"""Derivatives of every order through the quadrature, whose nodes stay where they are.

The terms here are worth zero but have the integrand's derivatives, so a value costs nothing more,
and a gradient no more than the scores that it averages.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jbb.inference.quadrature.integrand import Integrand
from jbb.numerics import rule, special
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral
from jbb.numerics.rule import FLOOR
from jbb.priors.base import Fixed, Prior


def _less_itself(value: Array) -> Array:
    """What a rule here returns as its value. A call to the rule's own function would lose its
    derivatives, since JAX drops custom rules when it linearises a loop."""
    value = jnp.where(value > FLOOR, value, FLOOR)
    return value - jax.lax.stop_gradient(value)


_change = jax.custom_jvp(lambda value: jnp.zeros_like(value))
_change.defjvp(partial(jax.jvp, _less_itself))


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _likelihood_change(shape: tuple[int, ...], integrand: Integrand, nodes: Any) -> Array:
    return jnp.zeros(shape)


def _moves_values(prior: Prior) -> list[bool]:
    """For each of its numbers, whether the parameter's value at a node depends on it."""
    ends = [prior.value] if isinstance(prior, Fixed) else prior.support[:2]
    return [any(leaf is end for end in ends) for leaf in jax.tree.leaves(prior)]


def _likelihood_jvp(shape: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Forward, a number at a time: reverse mode would store every node of every group."""
    integrand, nodes = primals
    leaves, tree = jax.tree.flatten(integrand.model)
    priors = jax.tree.leaves(integrand.model, is_leaf=lambda node: isinstance(node, Prior))
    moving = [moves for prior in priors for moves in _moves_values(prior)]
    # A second reverse pass could not run a loop of unknown length backwards.
    parts = tuple(part._replace(used=len(part.weight)) for part in integrand.parts)

    def log_likelihood(index: int, number: Array) -> Array:
        model = jax.tree.unflatten(tree, [*leaves[:index], number, *leaves[index + 1 :]])
        values = model.values_at(dict(zip(model.nesting, nodes, strict=False)))
        terms = [t for t in model.terms(parts, integrand.summary) if len(t.needs) == len(nodes)]
        return sum((term.evaluate(values, shape) for term in terms), jnp.zeros(shape))

    value, total = None, jnp.zeros(shape)
    for index, tangent in enumerate(jax.tree.leaves(tangents[0].model)):
        if moving[index] and not isinstance(tangent, SymbolicZero):
            value, slope = jax.jvp(partial(log_likelihood, index), [leaves[index]], [jnp.ones(())])
            total += jnp.where(jnp.isfinite(slope), slope, 0.0) * tangent
    if value is None:
        value = log_likelihood(0, leaves[0]) if any(moving) else total
    return _less_itself(value), total


_likelihood_change.defjvp(_likelihood_jvp, symbolic_zeros=True)


def log_evidence_change(integrand: Integrand, integral: Integral) -> Array:
    """Zero, with the derivatives of the log evidence in the model."""
    change: Array = 0.0
    for depth in range(len(integral.nodes), -1, -1):
        nodes = integral.nodes[:depth]
        shape = nodes[-1].shape if nodes else integral.log_value.shape
        change += _likelihood_change(shape, integrand, nodes)
        if depth:
            prior = integrand.model.priors[integrand.model.nesting[depth - 1]]
            change += _change(prior.log_density(nodes[-1]))
            shares = special.exp(integral.log_shares[depth - 1])
            change = _change(jnp.log(rule.total(shares * jnp.exp(change))))
    return change
