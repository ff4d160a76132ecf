"""Each group's posterior: a mixture, over the points, of its rate given the parameters."""

from typing import Any, NamedTuple

import numpy as np

from jbb.data.tables import Table, select
from jbb.distributions.group_rates import NARROW, Rates
from jbb.distributions.mixture import Kernels, mixture_spline
from jbb.distributions.scalar import Distribution, Point, Tabulated, concatenated
from jbb.inference.points import Points
from jbb.models.base import Model
from jbb.numerics.arrays import Array, equal_blocks, rounded_up
from jbb.numerics.splines import LogSpline
from jbb.priors.supports import UNIT
from jbb.runtime.kernels import map_threads

_VALUES_A_BLOCK = 2**15  # groups times points


class _Subset(NamedTuple):
    """Some of the points, with a row for each data set. Inner axes along which only the atoms
    vary come before the rows."""

    is_narrow: bool
    coordinates: dict[str, np.ndarray]
    weights: np.ndarray
    gaps: np.ndarray


def _heaviest(weights: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """From (points, data sets) to a row for each data set: the positions of the points that weigh
    more than `least`, and their weights. Rows are padded to one of a few sizes."""
    count = rounded_up(int((weights > least).sum(axis=0).max()))
    order = np.argsort(weights <= least, axis=0, kind="stable").take(range(count), 0, mode="clip")
    kept = np.take_along_axis(weights, order, axis=0) * (np.arange(count) < len(weights))[:, None]
    # Padding repeats a point that counts, since the others may be extreme.
    return np.where(kept > least, order, weights.argmax(axis=0)).T, np.where(
        kept > least, kept, 0
    ).T


def _subsets(points: Points) -> list[_Subset]:
    """Those at which a new group's rate is too narrow to reach its neighbours, and the rest."""
    model, size = points.problem.model, points.problem.size
    nothing = model.prepare_groups(points.problem.table.map(lambda _: np.zeros(1)))
    new = model.group_rates(points.values, nothing)
    x, sd, _ = np.broadcast_arrays(new.location, new.coordinate_moments()[1], np.zeros(size))
    points, gaps, sd = points.thinned(x.clip(-700, 700) if new.support is UNIT else x, sd)
    weights, is_narrow = points.weights_for(sd), sd < np.maximum(gaps, NARROW)

    def gathered(array: np.ndarray, index: np.ndarray) -> np.ndarray:
        inner = array.shape[: -sd.ndim]
        flat = np.broadcast_to(array, inner + sd.shape).reshape(*inner, -1, size)
        return flat[..., index, np.arange(size)[:, None]]

    subsets = []
    for narrow in (True, False):
        index, kept = _heaviest((weights * (is_narrow == narrow)).reshape(-1, size), 1e-10)
        if kept.any():
            coordinates = {name: gathered(own, index) for name, own in points.coordinates.items()}
            own = gathered(points.weights, index) * (kept > 0)
            subsets.append(_Subset(narrow, coordinates, own, gathered(gaps, index)))
    return subsets


def _mixtures(
    model: Model,
    subsets: list[_Subset],
    groups: Any,
    data_sets: Array,
    tolerance: Array,
    calls: int,
) -> Distribution:
    """For groups along a first axis, each in the data set at that position."""
    parts, means, variances, atoms = [], [], [], np.zeros((2, len(tolerance)))
    for is_narrow, coordinates, weights, gaps in subsets:
        values = model.values_at({name: x[..., data_sets, :] for name, x in coordinates.items()})
        rates, weights = model.group_rates(values, groups), weights[..., data_sets, :]
        shape = (len(tolerance), weights.shape[-1])

        def total(share: Array, weights: Array = weights, shape: tuple = shape) -> Array:
            masses = weights * share
            return np.broadcast_to(masses.reshape(-1, *masses.shape[-2:]).sum(axis=0), shape)

        atoms += [total(atom).sum(axis=1) for atom in (rates.at_zero, rates.at_one)]
        # With all but no continuous part left, its shape no longer matters; this keeps it defined.
        masses = total(1 - rates.at_zero - rates.at_one + 1e-15)
        means.append(rates.mean + 0 * masses)
        variances.append(rates.variance + 0 * masses)
        continuous: Any = rates
        if is_narrow:
            continuous = Kernels.of(*rates.coordinate_moments(), gaps[data_sets] + 0 * masses)
        elif isinstance(rates, Rates):
            continuous = rates._replace(at_zero=0.0, at_one=0.0)
        parts.append((masses, continuous))
    masses, centres, within = map(np.hstack, ([own for own, _ in parts], means, variances))
    between = masses.sum(axis=1, keepdims=True)
    at_zero, at_one = atoms / (whole := between[:, 0] + atoms.sum(axis=0))
    if masses.shape[1] == 1 and not within.any():
        return Point(centres[:, 0], rates.support, at_zero, at_one)
    mean = (masses * centres).sum(axis=1) / whole + at_one
    variance = (masses * (within + (centres - mean[:, None]) ** 2)).sum(axis=1) / whole
    variance += at_zero * mean**2 + at_one * (1 - mean) ** 2
    spline = mixture_spline([(own / between, c) for own, c in parts], tolerance, calls=calls)
    return Tabulated(LogSpline(*spline), rates.support, mean, np.sqrt(variance), at_zero, at_one)


class GroupMarginals:
    def __init__(self, points: Points) -> None:
        self._model, self._is_sampled = points.problem.model, points.is_sampled
        with np.errstate(all="ignore"):
            self._subsets = _subsets(points)

    def __call__(self, table: Table, calls: int = 1) -> Distribution:
        """For a table of groups with a row for each data set, laid flat. One with no trials is a
        new group. `calls` is the number of such blocks of points."""
        model, size = self._model.pinned(), len(table.weight)
        data_sets = np.repeat(np.arange(size), table.width)
        flat = table.map(lambda column: column.reshape(1, -1))
        distinct, place = flat._replace(columns=(*flat.columns, data_sets[None])).distinct()
        *columns, data_sets = distinct.columns
        groups = model.prepare_groups(distinct._replace(columns=tuple(columns)).map(np.transpose))
        tolerance = (1e-4 if self._is_sampled else 4e-6) + 1e-15 * distinct.trials[0]
        width = sum(subset.gaps.shape[1] for subset in self._subsets)
        blocks = equal_blocks(distinct.width, min(max(_VALUES_A_BLOCK // width, 4), distinct.width))

        @np.errstate(all="ignore")
        def block(rows: np.ndarray) -> Distribution:
            own = (select(groups, rows), data_sets[0, rows] if size > 1 else [0], tolerance[rows])
            return _mixtures(model, self._subsets, *own, calls * len(blocks))

        return concatenated(map_threads(block, blocks)).take(place)
