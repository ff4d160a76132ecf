"""Derivatives of every order through the quadrature, whose nodes stay where they are.

The terms here are worth zero but have the integrand's derivatives, so a value costs nothing more,
and a gradient no more than the scores that it averages.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from jbb.data.tables import Rows
from jbb.inference.quadrature.integrand import Integrand
from jbb.models.base import Model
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


def moving(model: Model) -> list[bool]:
    priors = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Prior))
    return [moves for prior in priors for moves in _moves_values(prior)]


def _likelihood_jvp(shape: tuple[int, ...], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Forward, a number at a time: reverse mode would store every node of every group."""
    integrand, nodes = primals
    leaves, tree = jax.tree.flatten(integrand.model)
    moves = moving(integrand.model)
    # A second reverse pass could not run a loop of unknown length backwards.
    rows = integrand.prepared().parts
    parts = tuple(p._replace(used=len(p.weight)) if isinstance(p, Rows) else p for p in rows)

    def log_likelihood(index: int, number: Array) -> Array:
        model = jax.tree.unflatten(tree, [*leaves[:index], number, *leaves[index + 1 :]])
        own = integrand.with_model(model)._replace(parts=parts)
        return own.terms(nodes, has_prior=False) + jnp.zeros(shape)

    value, total = None, jnp.zeros(shape)
    for index, tangent in enumerate(jax.tree.leaves(tangents[0].model)):
        if moves[index] and not isinstance(tangent, SymbolicZero):
            value, slope = jax.jvp(partial(log_likelihood, index), [leaves[index]], [jnp.ones(())])
            total += jnp.where(jnp.isfinite(slope), slope, 0.0) * tangent
    return _less_itself(log_likelihood(0, leaves[0]) if value is None else value), total


_likelihood_change.defjvp(_likelihood_jvp, symbolic_zeros=True)


def log_integrand_changes(integrand: Integrand, integral: Integral) -> list[Array]:
    """For no axis, the outermost, the two outermost and so on: zeros at their nodes, with the
    derivatives of the log integrand in the model. The gradient of the log evidence is the sum of
    their posterior means."""
    changes, prepared = [], integrand.prepared()
    for depth in range(len(integral.nodes) + 1):
        nodes = integral.nodes[:depth]
        change = _change(prepared.log_prior(nodes) + jnp.zeros(1))
        if any(moving(integrand.model)):
            shape = np.broadcast_shapes(integral.log_value.shape, *map(np.shape, nodes))
            change += _likelihood_change(shape, integrand, nodes)
        changes.append(change)
    return changes


def log_evidence_change(integrand: Integrand, integral: Integral) -> Array:
    """Zero, with the derivatives of every order of the log evidence in the model."""
    change = sum(log_integrand_changes(integrand, integral))
    return _change(jnp.log(integral.mean(jnp.exp(change))))


def mean_difference(one: Integrand, other: Integrand, integral: Integral) -> Array:
    """On NumPy: the posterior mean of the difference between two models' log integrands."""
    factor = Integrand.log_factor if any(moving(one.model)) else Integrand.log_prior
    one, other, total = one.prepared(), other.prepared(), 0.0
    for depth in range(len(integral.nodes) + 1):
        nodes = integral.nodes[:depth]
        difference = factor(one, nodes) - factor(other, nodes) + np.zeros(1)
        total += integral.mean(np.where(np.abs(difference) < -FLOOR, difference, 0.0))
    return total
