"""Laplace's approximation: a second opinion on the quadrature."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.counts import Counts
from jbb.data.tables import Groups, Table
from jbb.inference.evidence import integrate, on_host, one_group_each
from jbb.inference.quadrature.grid import Grid
from jbb.inference.quadrature.integrand import Integrand
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import EPSILON, Array, padded_size
from jbb.numerics.newton import maximise
from jbb.numerics.quadrature import Integral
from jbb.runtime.kernels import Kernel, map_threads


@dataclass(frozen=True)
class Laplace:
    """A normal approximation to the posterior, in logit and log coordinates.

    Attributes:
        log_evidence: With the batch's shape; NaN where the mode is too flat to give one.
        mode: The mode of the coordinates' density, Jacobian included, along the last axis.
        parameters: The names along that axis. For `Separate` the axis holds each group's rate.
    """

    log_evidence: Array
    mode: np.ndarray
    parameters: tuple[str, ...]
    _blocks: np.ndarray  # the covariance's diagonal blocks: (..., blocks, size, size)

    @property
    def covariance(self) -> np.ndarray:
        """The inverse of minus the Hessian at the mode."""
        if self._blocks.shape[-3] == 1:
            return self._blocks[..., 0, :, :]
        return self._blocks[..., 0] * np.eye(self._blocks.shape[-3])

    def __repr__(self) -> str:
        log_evidence, mode = (
            np.array2string(np.asarray(x), precision=4) for x in (self.log_evidence, self.mode)
        )
        return f"Laplace(log_evidence={log_evidence}, parameters={self.parameters}, mode={mode})"


def log_density(model: Model, coordinates: dict[str, Array], table: Table) -> Array:
    """The log joint density of the coordinates, which broadcast against the groups' last axis."""
    each = model.likelihood(model.values_at(coordinates))(Groups.of(*table[:2]))
    priors = sum(model.priors[name].log_density(x) for name, x in coordinates.items())
    return special.times(table.weight, each).sum(axis=-1) + jnp.atleast_1d(priors).sum(axis=-1)


@Kernel
def _derivatives(model: Model, point: Array, table: Array) -> dict[str, Array]:
    def value(shift: Array) -> Array:
        return log_density(
            model, dict(zip(model.free, (point + shift).T[..., None], strict=True)), Table(*table)
        )

    def gradient(shift: Array) -> tuple[Array, tuple[Array, Array]]:
        slope, height = jax.jacfwd(lambda shift: (value(shift),) * 2, has_aux=True)(shift)
        return slope, (height, slope)

    hessian, (height, slope) = jax.jacfwd(gradient, has_aux=True)(jnp.zeros(point.shape[1]))
    return {"value": height, "gradient": slope, "hessian": hessian}


def _on_host(model: Model, rows: Array, point: np.ndarray) -> tuple[np.ndarray, ...]:
    found = _derivatives(model, point, rows)
    return tuple(np.asarray(found[name]) for name in ("value", "gradient", "hessian"))


def highest_node(integrand: Integrand, integral: Integral) -> dict[str, Array]:
    return {"start": Grid.peak(integrand.model, integral)}


def approximate(model: Model, table: Table, start: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each data set's log evidence, mode and covariance, climbing from `start`."""
    count, dimension = start.shape
    if count == 1 and not model.rates_per_group:
        table = table.distinct()[0]
    width = padded_size(table.weight.shape[1], *((128, 8) if count < 16 else (8, 4)))
    lanes = 1 if count < 16 else max(1, 2**12 // width)
    if model.rates_per_group:
        width, lanes = 1, 128

    def climb(first: int) -> tuple[np.ndarray, ...]:
        members = np.minimum(np.arange(first, first + lanes), count - 1)
        block = table.take(members)
        # A prior that holds a value for each group has it along a first axis by now.
        own = jax.tree.map(lambda leaf: leaf[members] if np.ndim(leaf) == 2 else leaf, model)
        noise = 30 * EPSILON * block.total(block.trials)
        return maximise(partial(_on_host, own, block.resized(width)), start[members], noise)

    pieces = map_threads(climb, range(0, count, lanes))
    mode, height, hessian = (np.concatenate(piece)[:count] for piece in zip(*pieces, strict=True))
    curvature, axes = np.linalg.eigh(-np.nan_to_num(hessian))
    curvature = np.where(curvature > 0, curvature, np.nan)
    volume = dimension * special.LOG_SQRT_TWO_PI - 0.5 * np.log(curvature).sum(axis=1)
    return height + volume, mode, np.einsum("bik,bk,bjk->bij", axes, 1 / curvature, axes)


def table_laplace(model: Model, table: Table, grid: Grid | None = None) -> Laplace:
    """The approximation for each data set. The search starts at the quadrature's highest node,
    so that it finds the higher of two modes."""
    count, groups = table.weight.shape
    if not count:
        size = groups if model.rates_per_group else len(model.free)
        return Laplace(np.zeros(0), np.zeros((0, size)), model.free, np.zeros((0, 1, size, size)))
    if not model.free:
        exact = model.closed_form(table)
        exact = integrate(model, table)["log_evidence"] if exact is None else exact
        return Laplace(exact, np.zeros((count, 0)), (), np.zeros((count, 1, 0, 0)))
    if model.rates_per_group:
        alone = one_group_each(table)
        tiled = jax.tree.map(lambda x: np.tile(x, count)[:, None] if np.ndim(x) else x, model)
        start = np.log((alone.successes + 0.5) / (alone.failures + 0.5))
        each, mode, blocks = approximate(tiled, alone, start)
        log_evidence = special.times(table.weight, each.reshape(count, groups)).sum(axis=1)
        blocks = blocks.reshape(count, groups, 1, 1)
        return Laplace(log_evidence, mode.reshape(count, groups), model.free, blocks)
    if (conjugate := model.conjugate(table)) is not None:
        start = np.log(conjugate[0] / conjugate[1])[:, None]
    elif count == 1:
        start = Grid.peak(model, (grid or Grid(model, table, eager=True)).integral).T
    else:
        start = integrate(model, table, highest_node, shortcuts=False)["start"].T
    log_evidence, mode, covariance = approximate(model, table, start)
    return Laplace(log_evidence, mode, model.free, covariance[:, None])


def laplace(model: Model, data: Counts) -> Laplace:
    """Laplace's approximation to the evidence, from the mode and the autodiff Hessian.

    It differs from `evidence` by a few tenths wherever the posterior is skewed, as it is with few
    groups or little spread; that is the approximation's roughness and no fault of the quadrature.
    """
    found = table_laplace(*on_host(model, data, "laplace"))
    log_evidence, mode, blocks = (
        x.reshape(data.batch_shape + x.shape[1:])
        for x in (found.log_evidence, found.mode, found._blocks)
    )
    return Laplace(log_evidence[()], mode, found.parameters, blocks)
