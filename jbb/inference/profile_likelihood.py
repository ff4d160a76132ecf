"""Maximum likelihood and profile-likelihood intervals."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri
lazy from scipy.optimize import brentq
lazy from scipy.optimize.elementwise import find_root

from jbb.data.tables import Groups, Table
from jbb.distributions.binomial import binomial
from jbb.distributions.scalar import tail_of
from jbb.inference.modes import climb, highest_modes, starts
from jbb.inference.problem import Problem
from jbb.models.base import parameter_of
from jbb.models.hints.base import hints_for
from jbb.numerics.arrays import Array
from jbb.priors.families import Beta, HalfNormal, Normal
from jbb.priors.supports import REAL, UNIT, Support, Value

# A coordinate of this size stands for the end of its range.
EDGE = 60.0
_PLAIN = {"unit": Beta(0.5, 0.5), "positive": HalfNormal(1), "real": Normal(0, 1)}


class Maximum(NamedTuple):
    point: np.ndarray  # coordinates, in the order of the model's `free_scalars`
    log_likelihood: float


class Surface:
    """One data set's log likelihood, over the whole range of the parameters."""

    def __init__(self, problem: Problem) -> None:
        # A prior's own support must not limit the search.
        model = problem.model
        narrow = [n for n in model.free if model.priors[n].support.kind != model.supports[n].kind]
        self.model = model.with_priors(
            **{n: _PLAIN[model.supports[n].kind] for n in narrow}
        ).pinned()
        self.problem = problem.with_model(self.model).compact()
        self.noise, self.highest = problem.noise[0], -np.inf
        self.supports = {s: model.supports[parameter_of(s)] for s in model.free_scalars}

    def at(self, point: np.ndarray) -> Maximum:
        with np.errstate(all="ignore"):
            return Maximum(point, float(self.problem.log_likelihood(point[:, None])[0]))

    def climb(self, start: np.ndarray, held: Array = False) -> Maximum:
        """The maximum near `start`, over the coordinates that are neither held nor on an edge."""
        if (moving := ~(held | (np.abs(start) >= EDGE))).any():
            start = climb(self.problem, start[None], moving, with_priors=False).point[0]
        top = self.at(start.clip(-EDGE, EDGE))
        self.highest = max(self.highest, top.log_likelihood)
        return top

    def maximum(self) -> Maximum:
        """The highest point, moved onto any boundary that is as high."""
        hints = hints_for(self.model)
        points = starts(self.problem, 0 if hints.guesses else 64)[0]
        likeliest = points[:, self.problem.evaluate(points, with_priors=False).argmax(), 0]
        both = (likeliest, highest_modes(self.problem).point[0])
        top = max((self.climb(x.clip(-30, 30)) for x in both), key=lambda m: m.log_likelihood)
        for axis in map(list(self.supports).index, hints.nesting):
            for edge in (-EDGE, EDGE):
                best = self.profile(top.point, axis, edge)
                if best.log_likelihood >= top.log_likelihood - 1e-9 - self.noise:
                    top = best
                    break
        return top

    def profile(self, near: np.ndarray, axis: int, value: float) -> Maximum:
        """The maximum with one coordinate held at `value`."""
        held = np.arange(len(near)) == axis
        start = np.where(held, value, near)
        best = self.climb(start, held)
        if np.any(~held & (np.abs(near) > 12)):
            # A coordinate at or near an edge feels no slope, but may now be better off inside.
            inside = self.climb(np.where(held | (np.abs(near) <= 12), start, np.sign(near)), held)
            if inside.log_likelihood > best.log_likelihood + 1e-9 + self.noise:
                return inside
        return best

    def interval(self, top: Maximum, axis: int, level: float) -> list[float]:
        """The coordinates at which the profile has dropped by half the chi-square quantile."""
        floor = top.log_likelihood - ndtri(tail_of(level)) ** 2 / 2
        near = top.point

        def excess(value: float) -> float:
            nonlocal near
            best = self.profile(near, axis, value)
            if best.log_likelihood > floor - 5:
                near = best.point
            return best.log_likelihood - floor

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


def _natural(support: Support, x: np.ndarray) -> np.ndarray:
    inside = support.value(x).value
    return np.where(x <= -EDGE, support.lower, np.where(x >= EDGE, support.upper, inside))


def estimates(problem: Problem, level: float) -> tuple[dict[str, np.ndarray], float, bool]:
    """Each parameter's estimate and interval, in all of the model's forms; the maximum; and
    whether it held, in that no profile rose above it."""
    first, *others = (Surface(problem.with_model(m)) for m in problem.model.reparametrisations())
    top = first.maximum()
    rows: dict[str, np.ndarray] = {}
    if not top.log_likelihood > -1e99:
        return rows, top.log_likelihood, False
    values = first.model.quantities(first.problem.values(top.point))
    for surface in (first, *others):
        estimate = start = top.point
        if surface is not first:
            unit = np.array([support == UNIT for support in surface.supports.values()])
            each = surface.supports.items()
            estimate = np.array([own.coordinate_of(values[name]) for name, own in each], float)
            unit |= [support == REAL for support in surface.supports.values()]
            # Scaled back onto the edge together, so that ratios such as alpha / beta are kept.
            beyond = np.sign(estimate) * (~unit & (np.abs(estimate) > EDGE / 2))
            start = estimate - beyond * (np.abs(estimate * beyond).max() - 40)
            estimate = np.where(beyond, beyond * EDGE, estimate)
        for axis, (name, support) in enumerate(surface.supports.items()):
            if name not in rows:
                ends = [*surface.interval(top._replace(point=start), axis, level), estimate[axis]]
                rows[name] = _natural(support, np.array([estimate[axis], min(ends), max(ends)]))
    if first.model.design:
        own: Any = first.model.core
        rows = own.in_own_units(rows, values)
    return (
        rows,
        top.log_likelihood,
        all(s.highest < top.log_likelihood + 1e-3 + s.noise for s in (first, *others)),
    )


@np.errstate(all="ignore")
def binomial_estimates(table: Table, level: float) -> tuple[np.ndarray, float]:
    """Each group's own rate with its interval, and the log likelihood."""
    groups = Groups.of(table.successes[0], table.failures[0])
    rate = groups.successes / table.trials[0]
    height = binomial(Value.of(np.nan_to_num(rate)))(groups)

    def excess(x: Array, floor: Array, *own: Array) -> Array:
        return binomial(Value.of_log_odds(x))(Groups(*own)) - floor

    centre = np.nan_to_num(UNIT.coordinate(rate)).clip(1 - EDGE, EDGE - 1)
    edges, floor = np.array([[-EDGE], [EDGE]]), height - ndtri(tail_of(level)) ** 2 / 2
    roots = find_root(
        excess, (np.fmin(centre, edges), np.fmax(centre, edges)), args=(floor, *groups)
    )
    ends = _natural(UNIT, np.where(roots.success, roots.x, edges))
    return np.array([rate, *ends]), float(table.total(height)[0])
