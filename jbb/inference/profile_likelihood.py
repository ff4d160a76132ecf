"""Maximum likelihood and profile-likelihood intervals, on NumPy: there is nothing to compile."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from jbb.data.tables import Groups, Table
from jbb.distributions.binomial import binomial
from jbb.distributions.scalar import tail_of
from jbb.errors import IMPOSSIBLE, InputError
from jbb.inference.marginals import quantities
from jbb.inference.quadrature.grid import Grid
from jbb.models.base import Model
from jbb.numerics import special
from jbb.numerics.arrays import EPSILON, Array
from jbb.numerics.newton import maximise
from jbb.priors.families import Beta, HalfNormal, Normal
from jbb.priors.supports import Value

# A coordinate of this size stands for the end of its range.
EDGE = 60.0
_PLAIN = {"unit": Beta(0.5, 0.5), "positive": HalfNormal(1), "real": Normal(0, 1)}


class Maximum(NamedTuple):
    point: np.ndarray  # coordinates, in the order of the model's free parameters
    log_likelihood: float


class Surface:
    """A model's log likelihood on one data set, over the whole range of its parameters."""

    def __init__(self, model: Model, table: Table) -> None:
        # A prior's own support must not limit the search.
        narrow = [n for n in model.free if model.priors[n].support.kind != model.supports[n].kind]
        self.model = model.with_priors(**{n: _PLAIN[model.supports[n].kind] for n in narrow})
        self.table = table = table.distinct()[0]
        self._groups = Groups.of(table.successes, table.failures)
        self.noise = EPSILON * (10 * table.total(table.trials)[0] + 1000)

    def at(self, points: np.ndarray) -> np.ndarray:
        coordinates = dict(zip(self.model.free, points.T[..., None], strict=True))
        with np.errstate(all="ignore"):
            each = self.model.likelihood(self.model.values_at(coordinates))(self._groups)
            return np.maximum(special.times(self.table.weight, each).sum(axis=-1), -1e100)

    def climb(self, start: np.ndarray, held: Array = False) -> Maximum:
        """The maximum near `start`, over the coordinates that are neither held nor on an edge."""
        moving = np.flatnonzero(~(held | (np.abs(start) >= EDGE)))
        size = len(moving)
        offsets = np.array(list(product((-1, 0, 1), repeat=size)))
        step = np.full(size, 1e-3)

        def derivatives(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            points = np.tile(start, (len(offsets), 1))
            points[:, moving] = point + offsets * step
            cube: Array = self.at(points).reshape((3,) * size)
            middle = (1,) * size
            slopes: Array = np.reshape(np.gradient(cube, *step), (size, *cube.shape))
            bends: Array = np.reshape(
                [np.gradient(s, *step) for s in slopes], (size, *slopes.shape)
            )
            hessian = bends[:, :, *middle]
            for axis in range(size):
                line = cube[middle[:axis] + (slice(None),) + middle[axis + 1 :]]
                hessian[axis, axis] = np.diff(line, 2)[0] / step[axis] ** 2
            # A small share of a standard error: above the noise, and below the third derivative.
            share = max(1e-3, 30 * self.noise**0.5)
            step[:] = np.minimum(share / np.sqrt(np.abs(np.diag(hessian)) + 1e-12), 0.01)
            return cube[middle][None], slopes[:, *middle][None], hessian[None]

        point = start.copy()
        if size:
            point[moving] = maximise(derivatives, start[None, moving], self.noise)[0][0]
        point = point.clip(-EDGE, EDGE)
        return Maximum(point, float(self.at(point[None])[0]))

    def maximum(self) -> Maximum:
        """The highest point, moved onto any boundary that is as high."""
        if not self.model.free:
            return self.climb(np.zeros(0))
        grid = Grid(self.model, self.table, eager=True)
        nodes = dict(zip(self.model.nesting, grid.integral.nodes, strict=True))
        best = grid.weights.reshape(-1, len(grid.integral.nodes[0])).argmax(axis=0)
        full = np.stack(
            [np.broadcast_to(nodes[n], grid.weights.shape) for n in self.model.free], -1
        )
        ridge = full.reshape(-1, len(best), len(nodes))[best, np.arange(len(best))]
        starts = [ridge[self.at(ridge).argmax()], Grid.peak(self.model, grid.integral)[:, 0]]
        top = max(
            (self.climb(start.clip(-30, 30)) for start in starts), key=lambda m: m.log_likelihood
        )
        for name in self.model.nesting:
            axis = self.model.free.index(name)
            for edge in (-EDGE, EDGE):
                found = self.profile(top.point, axis, edge)
                if found.log_likelihood >= top.log_likelihood - 1e-9 - self.noise:
                    top = found
                    break
        return top

    def profile(self, near: np.ndarray, axis: int, value: float) -> Maximum:
        """The maximum with one coordinate held at `value`."""
        held = np.arange(len(near)) == axis
        start = np.where(held, value, near)
        found = self.climb(start, held)
        if np.any(~held & (np.abs(near) > 12)):
            # A coordinate at or near an edge feels no slope, but may now be better off inside.
            inside = self.climb(np.where(held | (np.abs(near) <= 12), start, np.sign(near)), held)
            if inside.log_likelihood > found.log_likelihood + 1e-9 + self.noise:
                return inside
        return found

    def interval(self, top: Maximum, axis: int, level: float) -> list[float]:
        """The coordinates at which the profile has dropped by half the chi-square quantile."""
        from scipy.optimize import brentq

        floor = top.log_likelihood - ndtri(tail_of(level)) ** 2 / 2
        near = top.point

        def excess(value: float) -> float:
            nonlocal near
            found = self.profile(near, axis, value)
            if found.log_likelihood > floor - 5:
                near = found.point
            return found.log_likelihood - floor

        ends = []
        for direction in (-1, 1):
            near, inner, stride = top.point, top.point[axis], 0.25
            while excess(outer := float(np.clip(inner + direction * stride, -EDGE, EDGE))) > 0:
                if outer * direction >= EDGE:
                    break
                inner, stride = outer, min(2 * stride, 4)
            else:
                outer = brentq(
                    lambda x, a=inner: 1 if x == a else excess(x), inner, outer, xtol=1e-9
                )
            ends.append(outer)
        return ends


def on_natural_scale(model: Model, name: str, x: Array) -> Array:
    support = model.supports[name]
    return np.where(
        x <= -EDGE, support.lower, np.where(x >= EDGE, support.upper, support.value(x).value)
    )[()]


def estimates(
    model: Model, table: Table, level: float
) -> tuple[dict[str, tuple[float, ...]], float]:
    """Each parameter's estimate and interval, in all of the model's forms; and the maximum."""
    surfaces = [Surface(form, table) for form in model.reparametrisations()]
    top, first = surfaces[0].maximum(), surfaces[0].model
    if top.log_likelihood < -1e99:
        raise InputError(IMPOSSIBLE)
    values = quantities(first, first.values_at(dict(zip(first.free, top.point, strict=True))))
    found = {}
    for surface in surfaces:
        form = surface.model
        unit = [form.supports[name].kind == "unit" for name in form.free]
        logs = [
            values[n].log - (values[n].log_complement if u else 0)
            for n, u in zip(form.free, unit, strict=True)
        ]
        point = top.point if form is first else np.array(logs)
        # Scaled back onto the edge together, so that ratios such as alpha / beta are kept.
        beyond = ~np.array(unit, bool) & (np.abs(point) > EDGE / 2) & (form is not first)
        start = top._replace(
            point=np.where(
                beyond, point - np.sign(point) * (np.abs(point[beyond]).max(initial=0) - 40), point
            )
        )
        for axis, name in enumerate(form.free):
            if name not in found:
                x = np.sign(point[axis]) * EDGE if beyond[axis] else point[axis]
                ends = np.sort([*surface.interval(start, axis, level), x])
                found[name] = tuple(on_natural_scale(form, name, np.array([x, ends[0], ends[2]])))
    return found, top.log_likelihood


def binomial_estimates(table: Table, level: float) -> tuple[np.ndarray, float]:
    """Each group's own rate with its interval, and the log likelihood."""

    groups = Groups.of(table.successes[0], table.failures[0])
    with np.errstate(all="ignore"):
        centre = np.log(groups.successes / groups.failures).clip(-EDGE, EDGE)
        rate = groups.successes / table.trials[0]
    height = binomial(Value.of(np.nan_to_num(rate)))(groups)
    inner, outer = np.nan_to_num(centre), np.array([[-EDGE], [EDGE]])
    for _ in range(55):
        middle = (inner + outer) / 2
        inside = (
            binomial(Value.of_log_odds(middle))(groups) > height - ndtri(tail_of(level)) ** 2 / 2
        )
        inner, outer = np.where(inside, middle, inner), np.where(inside, outer, middle)
    ends = np.where(np.abs(outer) >= EDGE, outer > 0, Value.of_log_odds(outer).value)
    return np.array([rate, *ends]), float(table.total(height)[0])
