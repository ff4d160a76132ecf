"""The calls that work under a user's own jit, vmap, grad and hessian."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts, one_arm
from jbb.data.tables import Rows
from jbb.errors import InputError
from jbb.inference.evidence import exact_evidence
from jbb.inference.on_host import hosted_log_evidence
from jbb.inference.problem import Problem
from jbb.inference.quadrature.traced import traced_log_evidence
from jbb.models.base import Model, check_model
from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, require_float64
from jbb.priors.base import Fixed
from jbb.priors.supports import Value


def _checked(model: Model, data: Counts, caller: str) -> tuple[Model, Counts]:
    require_float64(caller)
    check_model(model, caller).check_data(one_arm(data, caller))
    return _floats((model.bound(data).pinned(afresh=True), data))


def _floats(tree: Any) -> Any:
    return jax.tree.map(
        lambda leaf: jnp.asarray(leaf, float) if in_jax(leaf) else np.asarray(leaf, float), tree
    )


def _parameters(given: Any) -> dict[str, Array]:
    if not isinstance(given, Mapping):
        raise InputError(f"parameters must be a dict, as in {{'rate': 0.3}}, not {given!r}")
    try:
        return {name: jnp.asarray(value, float) for name, value in given.items()}
    except TypeError, ValueError:
        raise InputError(f"parameters must be numbers or arrays, not {given!r}") from None


def _log_likelihood(model: Model, values: Mapping[str, Value], data: Counts) -> Array:
    table = model.table_of(data).map(lambda column: column.reshape(data.trials.shape))
    if model.rates_per_group:  # each group is a data set, along the last axis
        alone = Rows.of(table.map(lambda column: column[..., None]), model.prepare_groups)
        axes = max(table.weight.ndim, *(np.ndim(value.value) for value in values.values()))
        return alone.each(model.likelihood(values), axes)[0].sum(axis=-1)
    own = model.parameter_shapes
    sizes = [np.ndim(value.value) - len(own.get(name, ())) for name, value in values.items()]
    rows = Rows.of(table, model.prepare_groups)
    axes = max([len(data.batch_shape), *sizes])
    if getattr(model, "clusters", None):
        return model.log_likelihood(values, rows, (1,) * axes)
    return rows.each(model.likelihood(values), axes).sum(axis=0)


@jax.jit
def _at_parameters(model: Model, parameters: dict[str, Array], data: Counts) -> Array:
    return _log_likelihood(model, model.values_of(parameters), data)


def log_likelihood(model: Model, parameters: Mapping[str, Array], data: Counts) -> jax.Array:
    """The log probability of the counts, summed over the groups and weighted by frequency.

    `parameters` is a dict on the natural scale, whose entries broadcast against the batch after any
    axes of their own. Fixed parameters may be left out, and `Hierarchical` takes any of its three
    pairs. A spread of 0 is the binomial. Needs float64.

    >>> import jax, jbb
    >>> with jax.enable_x64():
    ...     point = {"alpha": 5e18, "beta": 5e18}
    ...     print(f"{jbb.log_likelihood(jbb.Hierarchical(), point, jbb.Counts(500, 1000)):.6f}")
    -3.679919
    """
    model, data = _checked(model, data, "log_likelihood")
    return _at_parameters(model, _parameters(parameters), data)


def log_joint(model: Model, parameters: Mapping[str, Array], data: Counts) -> jax.Array:
    """`log_likelihood` plus the log prior density on the natural scale; -inf outside its support.

    This is the integrand of the evidence.
    """
    model, data = _checked(model, data, "log_joint")
    return _log_joint(model, _parameters(parameters), data)


@jax.jit
def _log_joint(model: Model, parameters: dict[str, Array], data: Counts) -> Array:
    values = model.values_of(parameters)
    own = values if values.keys() >= model.priors.keys() else model.derived(values) | values
    total = _log_likelihood(model, values, data)
    for name, prior in model.priors.items():
        if not isinstance(prior, Fixed):
            log_prior = model.log_prob(name, own[name].value)
            if model.rates_per_group:
                log_prior = special.times(data.frequency, log_prior).sum(axis=-1)
            total = jnp.where(log_prior == -np.inf, -np.inf, total + log_prior)
    return total


@jax.jit
def _log_evidence(model: Model, data: Counts) -> Array:
    problem = Problem(model, table := model.table_of(data))
    if model.design:
        return hosted_log_evidence(model, table)
    if (exact := exact_evidence(problem)) is not None:
        return exact.log_evidence
    if parts := model.mixture_parts():
        each = [weight + _log_evidence(own, data) for weight, own in parts]
        return special.log_sum_exp(jnp.stack(each), axis=0)
    if not model.rates_per_group:
        return traced_log_evidence(model, table)
    each = traced_log_evidence(model, problem.one_group_each().table)
    return table.total(each.reshape(table.weight.shape))


def log_evidence(model: Model, data: Counts) -> jax.Array:
    """The log evidence, with the batch's shape, differentiable in the priors' parameters.

    It moves its nodes but cannot add any, and gives NaN where that is not enough; `jbb.evidence`
    goes further. A batch is as fast through `vmap` as along leading axes. Needs float64.

    >>> import jax, jbb
    >>> data = jbb.datasets.eczema().arm("control")
    >>> with jax.enable_x64():
    ...     gradient = jax.grad(jbb.log_evidence)(jbb.Pooled(jbb.Beta(1, 1)), data)
    >>> print(f"{gradient.rate.alpha:.4f}")
    0.2437
    """
    model, data = _checked(model, data, "log_evidence")
    if not math.prod(data.batch_shape):
        return jnp.zeros(data.batch_shape)
    return _log_evidence(model, data).reshape(data.batch_shape)
