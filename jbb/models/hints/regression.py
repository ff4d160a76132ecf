"""For `Regression`: given the spread, the posterior of the intercept and the coefficients is near
a normal one, which Newton's method finds at the cost of a few passes over the groups."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit

from jbb.data.tables import Rows, Table
from jbb.models.base import Values
from jbb.models.hints.base import Hints, Normals, Summary, Term, hints_for
from jbb.models.hints.layouts import Layout
from jbb.models.hints.windows import spread_window
from jbb.models.normal import SPREAD, NormalModel, SpreadTable
from jbb.models.regression import COEFFICIENTS, Regression
from jbb.numerics.arrays import EPSILON, Array, in_jax
from jbb.numerics.chebyshev import allowed_errors, by_columns, on_a_box
from jbb.numerics.convolution import ROUGH
from jbb.numerics.newton import maximise
from jbb.numerics.rule import Window
from jbb.priors.families import StudentT
from jbb.priors.supports import HEAVY_TAILED, REAL, UNIT, Value

_STEP = 2e-3  # of the differences, in log odds
# In the intercept and in a row's own shift: the point itself, three steps, and their opposites.
_STENCIL = _STEP * np.array([[0, 1, 0, 1, -1, 0, -1], [0, 0, 1, 1, 0, -1, -1]])[..., None]
_NODES, _WEIGHTS = hermegauss(5)
_WIDE_COLUMN = 5.0  # beyond which a polynomial needs as many points as the column has
_MOST_TABULATED = 5000  # groups
_ROUGH_ERROR = 1e-4  # in a group's log likelihood, at that effort
_NARROW_BOX = 1.0  # the sum of its sides, in log odds


class RegressionHints(Hints):
    """The likelihood counts as costly, since it is interpolated between the nodes of a grid."""

    _static = ("effort",)
    serve = Regression
    costly = True

    def __init__(self, model: Regression, effort: float = 1.0) -> None:
        self.model, self.effort = model, effort

    def refined(self) -> Hints:
        return RegressionHints(self.model, 1.5 * self.effort)

    @property
    def nesting(self) -> tuple[str, ...]:
        return (*hints_for(self.model.inner).nesting, *self.model.coefficient_scalars)

    def layout(self, table: Table) -> Layout | None:
        return None

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        prior = self.model.free_scalars[name]
        if name == "concentration":
            return hints_for(self.model.inner).guess(name, outer, summary, parts)
        is_of_rates = name == SPREAD and self.model.group_quantity == "rate"
        return spread_window(prior, summary) if is_of_rates else prior.window()

    def terms(self, parts: tuple[Any, ...], summary: Summary) -> list[Term]:
        model, depth = self.model, len(self.nesting)

        def coordinates_of(values: Values) -> list[Array]:
            scalars = model.scalars(values)
            return [model.free_scalars[s].support.coordinate_of(scalars[s]) for s in self.nesting]

        def at(*nodes: Array, effort: float = self.effort) -> Array:
            values = model.values_at(dict(zip(self.nesting, nodes, strict=True)))
            shape = np.broadcast_shapes((1,), *map(np.shape, nodes))
            return model.log_likelihood(values, parts[0], shape, effort)

        def log_likelihood(values: Values, shape: tuple[int, ...]) -> Array:
            if len(shape) < 3 or shape[-1] > 1 or in_jax(summary.groups):
                return model.log_likelihood(values, parts[0], shape, self.effort)
            nodes = [x[..., 0] for x in coordinates_of(values)][::-1]
            allowed = 1e-7 / self.effort**6 + 4 * EPSILON * summary.trials[0]
            if sum(map(np.ptp, nodes)) < _NARROW_BOX:  # as with very many groups
                logs = on_a_box(lambda *own: at(*own[::-1]), nodes, allowed)
                if logs is not None:
                    return logs[..., None]
            own = self._by_table(parts[0], values) or at
            return self._interpolated(own, nodes, allowed, summary.groups[0])[..., None]

        def dependence(values: Values, shape: tuple[int, ...]) -> Array:
            """Each axis has its own prior, and a term's coefficients have a joint one."""
            nodes = dict(zip(self.nesting, coordinates_of(values), strict=True))
            own = sum(prior.log_density(nodes[s]) for s, prior in model.free_scalars.items())
            return model.log_prior(nodes) - own

        is_joint = len(model.design.spans) < len(model.coefficient_scalars)
        return [Term(depth, log_likelihood), *[Term(depth, dependence, True)] * is_joint]

    def _by_table(self, rows: Rows, values: Values) -> Callable[..., Array] | None:
        """The log likelihood on a grid of three axes, where each group takes an integral."""
        model, inner = self.model, self.model.inner
        is_suited = isinstance(inner, NormalModel) and SPREAD in inner.free and not model.clusters
        if not is_suited or len(self.nesting) < 3 or rows.used > _MOST_TABULATED:
            return None
        table = SpreadTable(rows.groups.inner, np.unique(values[SPREAD].value), self.effort)

        def at(*nodes: Array, effort: float) -> Array:
            own = model.values_at(dict(zip(self.nesting, nodes, strict=True)))
            mean, spread = inner.normal(own)
            return rows.sum(
                lambda groups: table(groups.inner, mean + model.shift(own, groups.row), spread),
                np.broadcast_shapes(*map(np.shape, nodes)),
            )

        return at

    def _interpolated(
        self, at: Any, nodes: list[np.ndarray], allowed: float, groups: float
    ) -> np.ndarray:
        """The nodes are innermost first."""
        inner, *outer = np.broadcast_arrays(*nodes)
        x, outer = inner.reshape(len(inner), -1), [own[0].ravel() for own in outer[::-1]]
        middle = x[len(x) // 2]
        height = at(*outer, middle, effort=ROUGH)
        mass = height + self.model.log_prior(dict(zip(self.nesting, (*outer, middle), strict=True)))
        errors, logs = allowed_errors(mass, height, allowed), np.empty(x.shape)
        is_rough = errors > _ROUGH_ERROR * np.sqrt(groups)
        errors /= 1 + (np.ptp(x, axis=0) / np.pi) ** 2

        def column(effort: float, some: np.ndarray, x: np.ndarray, i: Any) -> np.ndarray:
            return at(*(own[some][i] for own in outer), x, effort=effort)

        if (is_wide := ~is_rough & (np.ptp(x, axis=0) > _WIDE_COLUMN)).any():
            logs[:, is_wide] = column(self.effort, is_wide, x[:, is_wide], slice(None))
        for effort, some in [(ROUGH, is_rough), (self.effort, ~is_rough & ~is_wide)]:
            if some.any():
                logs[:, some] = by_columns(partial(column, effort, some), x[:, some], errors[some])
        return logs.reshape(inner.shape)

    @property
    def scales(self) -> tuple[str, ...] | None:
        model, location = self.model, self.model.inner.location
        if location not in model.free or COEFFICIENTS not in model.free:
            return None
        usual = (UNIT, REAL, HEAVY_TAILED)
        if any(model.priors[name].support not in usual for name in (location, COEFFICIENTS)):
            return None
        return self.nesting[: self.nesting.index(location)]

    def _values(self, scales: dict[str, Array], linear: np.ndarray) -> dict[str, Value]:
        """From the intercept and the coefficients, along a first axis."""
        location = self.model.inner.location
        make = Value.of_log_odds if self.model.supports[location] is UNIT else Value.real
        own = {location: make(linear[0]), COEFFICIENTS: Value.real(linear[1:])}
        return self.model.values_at(scales) | own

    def _by_rows(self, rows: Rows, scales: dict[str, Array], linear: np.ndarray) -> tuple:
        """The log likelihood, its gradient and its Hessian. Each group's is differenced in the
        intercept and in its own shift, which differ where the intercept moves the concentration."""
        model, row = self.model, rows.groups.row[: rows.used, 0]
        tallies = model.tallies(rows, linear[:, 1:])
        matrix = tallies.matrix if tallies else model.design.matrix[row]
        shift = (matrix[:, :-1] @ linear.T[1:] + matrix[:, -1:])[:, None] + _STENCIL[1]
        values = self._values(scales, linear.T[:1, None] + _STENCIL[0])
        likelihood = model.inner.likelihood(model.inner.shifted(values, shift))
        if tallies:
            logs = tallies.each(likelihood, shift.shape[1:])
        else:
            logs = rows._replace(groups=rows.groups.inner).each(likelihood, 2, slice(rows.used))
        ahead, behind = logs[:, 1:4] - logs[:, :1], logs[:, 4:] - logs[:, :1]
        (first, second, _), bends = ((ahead + s * behind).swapaxes(0, 1) for s in (-1, 1))
        across, x = (bends[2] - bends[0] - bends[1]) / 2, matrix[:, :-1]
        hessian = np.empty((len(linear), *[linear.shape[1]] * 2))
        hessian[:, 0, 0], hessian[:, 1:, 1:] = bends[0].sum(axis=0), (x.T * bends[1].T[:, None]) @ x
        hessian[:, 0, 1:] = hessian[:, 1:, 0] = across.T @ x
        gradient = np.column_stack([first.sum(axis=0), second.T @ x])
        return logs[:, 0].sum(axis=0), gradient / (2 * _STEP), hessian / _STEP**2

    def _by_clusters(self, rows: Rows, scales: dict[str, Array], linear: np.ndarray) -> tuple:
        """The same by Louis's identity. A cluster's slope and curvature in a common shift are
        exact, and its rows share them as they would if its deviation were normal."""
        model, values = self.model, self._values(scales, linear.T)
        mean, spread = model.inner.normal(values)
        total, gradient, hessian = 0.0, 0.0, 0.0
        for own, clusters in model.clusters_at(values, rows, 1):
            given, (y, f, shifts) = (
                clusters.given(mean, spread, ROUGH),
                clusters.log_likelihood.rows,
            )
            y, f, shifts = (x.reshape(*own.shape, -1) for x in (y, f, shifts))
            rates = expit(
                shifts + mean + given.shift + np.sqrt(given.variance) * _NODES[:, None, None, None]
            )
            means = np.tensordot(_WEIGHTS / _WEIGHTS.sum(), [rates, rates * (1 - rates)], (0, 1))
            residuals, weights = y - (y + f) * means[0], (y + f) * means[1] + 1e-100
            shares = weights / weights.sum(axis=0)
            residuals += shares * (given.slope - residuals.sum(axis=0))
            x = np.insert(model.design.matrix[own, :-1], 0, 1.0, axis=-1)
            flat, centres = x.reshape(-1, x.shape[-1]), np.einsum("rcj,rck->jck", shares, x)
            absorbed = (weights.sum(axis=0) - given.curvature).T[..., None]
            total += given.log_mean.sum(axis=0)
            gradient += residuals.reshape(len(flat), -1).T @ flat
            hessian -= (flat.T * weights.reshape(len(flat), -1).T[:, None]) @ flat
            hessian += (centres * absorbed).swapaxes(1, 2) @ centres
        return total, gradient, hessian

    def _prior(self, linear: np.ndarray, variances: Array = 0.0) -> tuple[np.ndarray, ...]:
        """The log prior, its gradient, and the precisions of a normal prior that touches it.

        Student's t is a normal whose precision has a gamma distribution. That is replaced by its
        mean given a term's expected squares, which makes a variational bound.
        """
        model = self.model
        location, prior = model.priors[model.inner.location], model.coefficients
        x = linear.T + _STEP * np.array([0, 1, -1])[:, None, None]
        of_location = location.log_density if location.support is UNIT else location.log_prob
        logs = np.concatenate([of_location(x[:, :1]), prior.log_prob(x[:, 1:])], axis=1)
        height, slopes = logs[0].sum(axis=0), (logs[1] - logs[2]) / (2 * _STEP)
        precisions = np.maximum((2 * logs[0] - logs[1] - logs[2]) / _STEP**2, 1e-2)
        if isinstance(prior, StudentT) and model.design.size:
            away, terms = x[0, 1:] - prior.loc, model.design.membership
            extra = (variances + 0 * linear).T[1:]
            squares = terms @ (away**2 + extra) + prior.df * prior.scale**2
            precisions[1:] = terms.T @ ((prior.df + terms.sum(axis=1))[:, None] / squares)
            slopes[1:] = -precisions[1:] * away
            height = logs[0, 0] + model.log_prob(COEFFICIENTS, prior.loc + np.sqrt(away**2 + extra))
            height += (precisions[1:] * extra).sum(axis=0) / 2
        return height, slopes.T, precisions.T

    def _start(self, rows: Rows) -> np.ndarray:
        """By weighted least squares on the raw log odds."""
        groups, matrix = rows.groups.inner, self.model.design.matrix[rows.groups.row[:, 0]]
        y, f = groups.successes[:, 0], groups.failures[:, 0]
        # Small groups are drawn to the overall rate, where halves would make rare events common.
        rate = (rows.weight[:, 0] @ y + 0.5) / (rows.weight[:, 0] @ (y + f) + 1)
        raw, precision = (
            np.log((y + rate) / (f + 1 - rate)),
            (y + rate) * (f + 1 - rate) / (y + f + 1),
        )
        if self.model.group_quantity != "rate":
            raw, precision = (
                groups.log_likelihood.centres[groups.members[:, 0]],
                groups.precision[:, 0],
            )
        x = np.insert(matrix[:, :-1], 0, 1.0, axis=1)
        weighted = x.T * rows.weight[:, 0] / (1 / precision + 0.1)
        return np.linalg.solve(
            weighted @ x + 0.1 * np.eye(len(x.T)), weighted @ (raw - matrix[:, -1])
        )

    @np.errstate(all="ignore")
    def normals(self, rows: Rows, scales: dict[str, Array], start: Array = None) -> Normals:
        likelihood = partial(
            self._by_clusters if self.model.clusters else self._by_rows, rows, scales
        )
        count = len(next(iter(scales.values()), [0]))
        start = np.tile(self._start(rows), (count, 1)) if start is None else start
        unit = np.eye(start.shape[1])

        def derivatives(linear: np.ndarray) -> tuple[np.ndarray, ...]:
            (height, slope, hessian), prior = likelihood(linear), self._prior(linear)
            return height + prior[0], slope + prior[1], hessian - prior[2][..., None] * unit

        mode, height, hessian = maximise(derivatives, start, tolerance=0.01)
        # At the mode a long term's prior is far too narrow. So the likelihood is taken as normal
        # there, and the prior's precisions follow the expected squares.
        log_prior, slopes, precisions = self._prior(mode)
        sizes, axes = np.linalg.eigh(np.nan_to_num(-hessian - precisions[..., None] * unit))
        information = (axes * np.maximum(sizes, 0)[:, None]) @ axes.swapaxes(1, 2)
        is_joint, away = len(self.model.design.spans) < self.model.design.size, 0 * mode
        prior: tuple[np.ndarray, ...] = (log_prior, slopes, precisions)
        for _ in range(6 if is_joint else 1):
            covariance = np.linalg.inv(information + prior[2][..., None] * unit)
            prior = self._prior(mode + away, np.einsum("jkk->jk", covariance))
            pull = prior[1] - slopes - np.einsum("jkl,jl->jk", information, away)
            covariance = np.linalg.inv(information + prior[2][..., None] * unit)
            away = away + np.einsum("jkl,jl->jk", covariance, pull)
        fall = ((slopes + np.einsum("jkl,jl->jk", information, away) / 2) * away).sum(axis=1)
        height += self._prior(mode + away, np.einsum("jkk->jk", covariance))[0] - log_prior - fall
        # A coefficient that the data leave to its prior has that prior's tails, along its own axis.
        own = np.diag(30.0 * (np.diag(covariance[np.fmax(height, -np.inf).argmax()]) > 0.3))
        predictors = np.vstack([np.insert(self.model.design.matrix[1:, :-1], 0, 1.0, axis=1), own])
        return Normals(
            height + np.linalg.slogdet(covariance)[1] / 2, mode + away, covariance, predictors
        )
