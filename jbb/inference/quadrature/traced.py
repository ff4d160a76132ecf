"""The quadrature as one operation of JAX's, with its own rules for derivatives and for `vmap`.

Under `vmap` the data sets join one batch, which takes the fast routes. A derivative is a further
output of the same pass, a few numbers for each data set, so no nodes are kept for a reverse pass.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.flatten_util import ravel_pytree
from jax.interpreters import ad, batching, mlir

from jbb.data.tables import Table
from jbb.inference.accuracy import with_rounding
from jbb.inference.problem import Problem
from jbb.inference.quadrature.derivatives import log_evidence_change
from jbb.inference.quadrature.device import Progress, take_route
from jbb.inference.quadrature.integrand import Integrand, first_sizes
from jbb.inference.quadrature.routes import Batch
from jbb.inference.quadrature.sizes import TRACED, Route, traced_routes
from jbb.models.base import Model
from jbb.models.hints.base import hints_for
from jbb.numerics.arrays import Array
from jbb.numerics.quadrature import Integral

# For each derivative taken so far, the places among the model's arrays of those that it is in.
Orders = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Derivatives:
    """A kernel's further output. Each order adds to the `rows` so far their derivatives in each of
    its numbers; the first row is the log evidence."""

    orders: Orders

    def __call__(self, integrand: Integrand, integral: Integral) -> dict[str, Array]:
        leaves, tree = jax.tree.flatten(integrand.model)

        def rows(leaves: list[Array], orders: Orders) -> Array:
            if not orders:
                model = jax.tree.unflatten(tree, leaves)
                change = log_evidence_change(integrand.with_model(model), integral)
                return (integral.log_value + change)[None]
            numbers, unravel = ravel_pytree({place: leaves[place] for place in orders[-1]})

            def at(numbers: Array) -> tuple[Array, Array]:
                own = dict(enumerate(leaves)) | unravel(numbers)
                return (rows([*own.values()], orders[:-1]),) * 2

            slopes, values = jax.jacfwd(at, has_aux=True)(numbers)
            return jnp.concatenate([values, *jnp.moveaxis(slopes, -1, 0)])

        return {"rows": rows(leaves, self.orders) if self.orders else integral.log_value[None]}


def _integrate(*leaves: Array, tree: Any, orders: Orders) -> Array:
    """(rows, data sets), and NaN for those that fall short."""
    model, table = jax.tree.unflatten(tree, leaves)
    hints, count = hints_for(model), len(table.weight)
    progress, extras = Progress({}, jnp.ones(count, bool)), _Derivatives(orders)
    allowed, fast = (hints.shortcuts(table) or [(np.ones(count, bool), hints)])[-1]
    if routes := [] if hints.costly else traced_routes(count, table.width):
        batch = Batch.of(fast, table)
        for route in batch.suited(routes):
            progress = take_route(batch, progress, allowed, route, extras, count)
    last = Route((first_sizes(hints, TRACED),), lanes=1, width=table.width, adapt=True)
    outputs = take_route(Batch.of(hints, table), progress, True, last, extras, 1).outputs
    evidence = with_rounding(Problem(model, table), outputs["log_evidence"], outputs["error"])
    return jnp.where(evidence.converged, outputs["rows"], np.nan)


def _shape(*leaves: Any, tree: Any, orders: Orders) -> Any:
    rows = math.prod(1 + sum(leaves[place].size for place in order) for order in orders)
    return leaves[-1].update(shape=(rows, leaves[-1].shape[0]), weak_type=False)


def _derivative(leaves: Any, tangents: Any, *, tree: Any, orders: Orders) -> tuple[Array, Array]:
    moved = tuple(place for place, own in enumerate(tangents) if not isinstance(own, ad.Zero))
    change = jnp.concatenate([jnp.ravel(tangents[place]) for place in moved])
    rows = _quadrature.bind(*leaves, tree=tree, orders=(*orders, moved))
    rows = rows.reshape(1 + len(change), -1, rows.shape[-1])
    return rows[0], jnp.tensordot(change, rows[1:], axes=1)


def _batched(leaves: Any, axes: Any, *, tree: Any, orders: Orders) -> tuple[Array, int]:
    bind = partial(_quadrature.bind, tree=tree, orders=orders)
    mapped = {i: jnp.moveaxis(leaves[i], a, 0) for i, a in enumerate(axes) if a is not None}
    first = tree.children()[0].num_leaves  # of the table's
    if min(mapped) < first:  # each has priors of its own
        return jax.lax.map(lambda own: bind(*(dict(enumerate(leaves)) | own).values()), mapped), 0
    shape = next(iter(mapped.values())).shape
    columns = (
        jnp.broadcast_to(mapped.get(i, x), shape) for i, x in enumerate(leaves) if i >= first
    )
    rows = bind(*leaves[:first], *(column.reshape(-1, shape[-1]) for column in columns))
    return rows.reshape(-1, *shape[:2]), 1


_quadrature = Primitive("jbb_log_evidence")
_quadrature.def_impl(_integrate)
_quadrature.def_abstract_eval(_shape)
ad.primitive_jvps[_quadrature] = _derivative
batching.primitive_batchers[_quadrature] = _batched
mlir.register_lowering(_quadrature, mlir.lower_fun(_integrate, multiple_results=False))


def traced_log_evidence(model: Model, table: Table) -> Array:
    """Each data set's, differentiable in the model."""
    first_sizes(hints_for(model), TRACED)  # refuses too many parameters now, and not in lowering
    leaves, tree = jax.tree.flatten((model, jax.lax.stop_gradient(table)))
    return _quadrature.bind(*map(jnp.asarray, leaves), tree=tree, orders=())[0]
