"""Where a problem's density peaks, by Newton's method from several starts."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jbb.inference.ladder import Ladder
from jbb.inference.problem import Problem
from jbb.models.hints.base import hints_for
from jbb.numerics import rule, special
from jbb.numerics.arrays import Array, equal_blocks, xp
from jbb.numerics.newton import by_differences, maximise
from jbb.numerics.rule import DEPTH, FLOOR, Window
from jbb.runtime.kernels import Kernel
from jbb.runtime.threads import map_threads

_RUNGS = 24  # starts along the outermost parameter, where the hints place the others
_SCATTERED, _SCATTERED_CLIMBS = 64, 4  # otherwise: starts within the priors, and those pursued
_MOST_DIFFERENCED = 12  # dimensions; differences take the square of that many points
_KEPT = 400  # the largest groups, which may make a mode by themselves
_LARGEST_NOISE = 1e-7  # beyond it, differences would blur a Hessian's third digit


class Modes(NamedTuple):
    """Local maxima, along a first axis."""

    point: np.ndarray
    height: np.ndarray
    hessian: np.ndarray

    def normal(self, least_curvature: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """Laplace's log integral and covariance; NaN for a mode that is too flat to have them."""
        curvature, axes = np.linalg.eigh(-np.nan_to_num(self.hessian))
        curvature = np.maximum(curvature, least_curvature)
        curvature = np.where(curvature > 0, curvature, np.nan)
        volume = (special.LOG_SQRT_TWO_PI - 0.5 * np.log(curvature)).sum(axis=1)
        return self.height + volume, np.einsum("bik,bk,bjk->bij", axes, 1 / curvature, axes)


def guessed_window(problem: Problem, outer: Mapping[str, Array]) -> Window:
    """For the first parameter of the hints' nesting that `outer` has no coordinates for."""
    hints = hints_for(problem.model)
    values, summary = problem.model.values_at(outer), hints.summarise(problem.table)
    window = hints.guess(hints.nesting[len(outer)], values, summary, (problem.rows,))
    return window.shifted(0 * summary.groups)


@Kernel
def _starts(problem: Problem, *, scattered: int) -> dict[str, Array]:
    nesting = hints_for(problem.model).nesting
    coordinates: dict[str, Array] = {}
    generator = np.random.default_rng(scattered)
    for name in nesting:  # each coordinate is (tries, starts, data sets)
        window = guessed_window(problem, coordinates)
        if scattered:
            fraction = generator.normal(0.5, 0.2, (1, scattered, 1))
            coordinates[name] = window.start + fraction * (window.stop - window.start)
        elif not coordinates:
            coordinates[name] = rule.place(window, _RUNGS)[0][None]
        else:
            steps = np.array([0, -0.15, 0.15, -0.5, 0.5])[:, None, None]
            reach = xp.where(steps < 0, window.centre - window.lower, window.upper - window.centre)
            coordinates[name] = window.centre + steps * reach
    point = xp.stack(xp.broadcast_arrays(*(coordinates[s] for s in problem.model.free_scalars)))
    height = xp.fmax(problem.log_density(point), FLOOR)
    best = xp.take_along_axis(point, height.argmax(axis=0)[None, None], axis=1)[:, 0]
    return {"point": best, "height": height.max(axis=0)}


def starts(problem: Problem, scattered: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Points (dimension, K, B) that span the modes, and their log densities."""
    cost = problem.cost(problem.size * (scattered or 5 * _RUNGS))
    outputs = _starts(problem, cost=cost, scattered=scattered)
    return outputs["point"], outputs["height"]


@Kernel
def _autodiff(problem: Problem, point: Array) -> dict[str, Array]:
    def gradient(shift: Array) -> tuple[Array, tuple[Array, Array]]:
        both = jax.jacfwd(lambda s: (problem.log_density((point + s).T),) * 2, has_aux=True)
        slope, height = both(shift)
        return slope, (height, slope)

    problem.rows  # noqa: B018  (prepared once, outside the derivatives)
    hessian, (height, slope) = jax.jacfwd(gradient, has_aux=True)(jnp.zeros(point.shape[1]))
    return {"height": height, "slope": slope, "hessian": hessian}


def climb(
    problem: Problem,
    start: np.ndarray,
    moving: Array = slice(None),
    *,
    with_priors: bool = True,
    autodiff: bool = False,
) -> Modes:
    """From each row of `start`, over the coordinates that are `moving`; the others are held.

    There is a row for each data set, or any number for a single one. Unless `autodiff` is asked
    for, derivatives are differences wherever those do as well, since they need no compiling.
    """
    moving, noise = np.arange(start.shape[1])[moving], problem.noise

    def whole(part: np.ndarray) -> np.ndarray:
        point = np.broadcast_to(start, (*part.shape[:-1], start.shape[1])).copy()
        point[..., moving] = part
        return point

    def heights(part: np.ndarray) -> np.ndarray:
        return problem.evaluate(np.moveaxis(whole(part), -1, 0), with_priors=with_priors)

    def exactly(part: np.ndarray) -> tuple[np.ndarray, ...]:
        both = _autodiff(problem, whole(part))
        return both["height"], both["slope"][:, moving], both["hessian"][:, moving][..., moving]

    # More groups make a posterior more nearly normal, so that longer steps do no harm.
    is_noisy = (noise > _LARGEST_NOISE * np.maximum(problem.table.total() / 50, 1)).any()
    autodiff |= len(moving) > _MOST_DIFFERENCED or (
        is_noisy and not hints_for(problem.model).costly
    )
    exact = autodiff and with_priors
    part, *rest = maximise(
        exactly if exact else by_differences(heights, noise), start[:, moving], noise
    )
    return Modes(whole(part), *rest)


def _all_modes(problem: Problem, autodiff: bool = False) -> tuple[Modes, np.ndarray]:
    """Those that the climbs reach, and the data set that each belongs to."""
    problem, hints = problem.compact(), hints_for(problem.model)
    lanes = 1 if problem.size < 16 or hints.costly else max(2**12 // problem.table.width, 1)

    def in_blocks(function: Callable[[np.ndarray], tuple], count: int) -> list[np.ndarray]:
        pieces = map_threads(function, equal_blocks(count, lanes))
        return [np.concatenate(piece)[:count] for piece in zip(*pieces, strict=True)]

    def own_starts(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if hints.scales is not None and (ladder := Ladder.of(problem.take(members))):
            order = [hints.nesting.index(name) for name in problem.model.free_scalars]
            return ladder.mode[None, None, order], np.zeros((1, 1))
        point, height = starts(problem.take(members), 0 if hints.guesses else _SCATTERED)
        return point.T, height.T

    points, heights = in_blocks(own_starts, problem.size)
    if hints.guesses:  # each peak along the rungs
        around = np.pad(heights, ((0, 0), (1, 1)), constant_values=-np.inf)
        chosen = (heights > around[:, :-2]) & (heights >= around[:, 2:])
    else:
        chosen = np.argsort(np.argsort(-heights)) < _SCATTERED_CLIMBS
    members, first = np.nonzero(chosen)[0], points[chosen]

    def own_climb(rows: np.ndarray) -> Modes:
        return climb(problem.take(members[rows]), first[rows], autodiff=autodiff)

    return Modes(*in_blocks(own_climb, len(members))), members


def _stand_in(problem: Problem) -> Problem:
    """For one data set whose groups are too many to explore: its largest, and some of the rest."""
    table = problem.table
    if problem.parts or problem.size > 1 or (count := np.count_nonzero(table.weight)) <= 4 * _KEPT:
        return problem
    order = np.argsort(-table.trials[0] * (table.weight[0] > 0), kind="stable")[:count]
    ends = np.linspace(_KEPT, count, 2 * _KEPT, dtype=int, endpoint=False)
    firsts = np.append(np.arange(_KEPT), ends)
    weight = np.add.reduceat(table.weight[0, order], firsts)[None]
    return Problem(problem.model, table.take((slice(1), order[firsts]))._replace(weight=weight))


def sole_mode(problem: Problem) -> tuple[np.ndarray, np.ndarray] | None:
    """One data set's mode and Laplace's covariance, unless a second mode may hold any mass."""
    few = _stand_in(problem)
    modes = _all_modes(few)[0]
    if few is not problem:
        distinct = np.unique(modes.point.round(2), axis=0, return_index=True)[1]
        modes = climb(problem, modes.point[distinct])
    top = np.fmax(modes.height, FLOOR).argmax()
    point, covariance = modes.point[top], modes.normal()[1][top]
    is_near = (np.abs(modes.point - point) < np.sqrt(np.diag(covariance))).all(axis=1)
    is_sole = (is_near | (modes.height < modes.height[top] - 2 * DEPTH)).all()
    return (point, covariance) if is_sole and is_near[top] else None


def highest_modes(problem: Problem, *, autodiff: bool = False) -> Modes:
    """One for each data set."""
    modes, members = _all_modes(problem, autodiff)
    order = np.lexsort([-np.fmax(modes.height, FLOOR), members])
    return Modes(*(x[order[np.searchsorted(members, np.arange(problem.size))]] for x in modes))
