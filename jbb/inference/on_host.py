"""A regression's evidence inside traced code. Its nodes and draws adapt, so the host finds it.

The gradient in the priors is the posterior mean of their score. Higher orders are not given.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Table
from jbb.inference.evidence import engine_for
from jbb.inference.points import Points, joined, run
from jbb.inference.problem import Problem
from jbb.inference.quadrature.derivatives import moving
from jbb.models.base import Model
from jbb.numerics.arrays import Array

_STEP = 1e-5  # relative, of the central differences


@np.errstate(all="ignore")
def _with_scores(points: Points) -> np.ndarray:
    """One data set's log evidence, and its slope in each of the priors' numbers."""
    problem, evidence = points.problem, points.evidence
    leaves, tree = jax.tree.flatten(problem.model)
    row = [np.where(evidence.converged, evidence.log_evidence, np.nan)]
    for place, moves in enumerate(moving(problem.model)):
        step, logs = _STEP * (abs(leaves[place]) or 1.0), []
        for number in (leaves[place] + step, leaves[place] - step):
            model = jax.tree.unflatten(tree, [*leaves[:place], number, *leaves[place + 1 :]])
            point = [points.coordinates[name] for name in model.free_scalars]
            own = problem.with_model(model).log_likelihood(point) if moves else 0.0
            logs.append(own + model.log_prior(points.coordinates))
        row.append(points.mean(np.nan_to_num(logs[0] - logs[1], posinf=0, neginf=0)) / (2 * step))
    return np.transpose(row)


def _values_and_slopes(model: Model, table: Table) -> Array:
    def host(*trees: Any) -> np.ndarray:
        problem = Problem(*jax.tree.map(np.asarray, trees))
        each = (engine_for(one).points(one, fine=False) for one in problem.each())
        rows = np.vstack([joined(run(jobs, _with_scores)) for jobs in each])
        return rows[..., None].view(np.uint32)

    # JAX's threads may not have float64 switched on, so the numbers travel as their bits.
    def bits(array: Array) -> Array:
        return jax.lax.bitcast_convert_type(jnp.asarray(array, float), np.uint32)

    def from_bits(*trees: Any) -> np.ndarray:
        return host(*jax.tree.map(lambda x: np.array(x).view(float)[..., 0], trees))

    shape = jax.ShapeDtypeStruct((len(table.weight), 1 + len(jax.tree.leaves(model)), 2), np.uint32)
    given = jax.tree.map(bits, (model, table))
    rows = jax.pure_callback(from_bits, shape, *given, vmap_method="sequential")
    return jax.lax.bitcast_convert_type(rows, np.float64)


@jax.custom_jvp
def hosted_log_evidence(model: Model, table: Table) -> Array:
    return _values_and_slopes(model, table)[:, 0]


@hosted_log_evidence.defjvp
def _(primals: tuple[Model, Table], tangents: tuple[Model, Table]) -> tuple[Array, Array]:
    if any(isinstance(leaf, jax.interpreters.ad.JVPTracer) for leaf in jax.tree.leaves(primals)):
        raise TypeError("a regression's log evidence has a gradient, but no higher derivatives")
    rows = _values_and_slopes(*primals)
    return rows[:, 0], rows[:, 1:] @ jnp.stack(jax.tree.leaves(tangents[0]))
