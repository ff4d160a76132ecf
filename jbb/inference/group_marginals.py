"""Each group's posterior: a mixture, over the points, of its rate given the parameters."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from jbb.data.tables import Groups, Table, select
from jbb.distributions.group_rates import NARROW, Rates
from jbb.distributions.mixture import Kernels, mixture_spline
from jbb.distributions.scalar import Distribution, Point, Tabulated, concatenated
from jbb.distributions.shared_mixture import single_precision
from jbb.inference.few_nodes import FewPoints
from jbb.inference.new_group import NewGroup
from jbb.inference.points import Points
from jbb.models.base import Model
from jbb.models.hints.base import hints_for
from jbb.models.normal import OwnLogOdds
from jbb.numerics.arrays import Array, equal_blocks, rounded_up
from jbb.numerics.splines import LogSpline
from jbb.priors.supports import UNIT
from jbb.runtime.threads import map_threads

_VALUES_A_BLOCK, _VALUES_TOGETHER = 2**15, 2**20  # groups times points
_MOST_KINDS, _ALIKE = 16, 0.45  # rows of a design that stand for the others, and how closely
# Where the parameters move a group's density by so little of its width, this degree serves.
_SLIGHT, _DEGREE = 0.2, 10
_FEWEST_TOGETHER, _MASS_ERROR_TOGETHER = 48, 1e-5


class _Subset(NamedTuple):
    """Some of the points, along a last axis. Inner axes along which only the atoms vary come
    before it, as one."""

    is_narrow: bool
    places: np.ndarray  # among all the points, laid flat
    factor: np.ndarray  # on their weights
    coordinates: dict[str, np.ndarray]
    gaps: np.ndarray

    def weights(self, points: Points) -> np.ndarray:
        """(inner, data sets, points)"""
        weights = points.weights.reshape(-1, points.problem.size)[self.places]
        return np.ascontiguousarray((weights * self.factor[..., None]).swapaxes(1, 2))


def _new_in(points: Points, row: int) -> list[np.ndarray]:
    """The centre and the sd of a new group in this row of any design."""
    model, nothing = points.problem.model, points.problem.table.map(lambda _: np.zeros(1))
    if model.design:
        nothing = nothing._replace(columns=(*nothing.columns[:-1], np.full(1, row)))
    return [*np.broadcast_arrays(*model.new_group(points.values, nothing), np.zeros(1))][:2]


def _subsets(points: Points, row: int) -> list[_Subset]:
    """Those at which such a group's rate is too narrow to reach its neighbours, and the rest."""
    model, (x, sd) = points.problem.model, _new_in(points, row)
    factor, gaps = points.thinned(x.clip(-700, 700) if model.group_quantity == "rate" else x, sd)
    whole = (*points.weights.shape[:-1], 1)
    factor = np.broadcast_to(factor, whole).reshape(-1, sd.size)
    inner, is_narrow = np.flatnonzero(factor.any(axis=1)), (sd < np.maximum(gaps, NARROW)).ravel()
    needed = factor.any(axis=0) & (points.weights_for(sd).max(axis=-1) > 1e-10).ravel()
    subsets = []
    for narrow in (True, False):
        if len(own := np.flatnonzero(needed & (is_narrow == narrow))):
            # Padding repeats a point, with no weight, up to one of a few sizes.
            counts = np.arange(rounded_up(len(own))) < len(own)
            own = np.resize(own, len(counts))
            places, coordinates = inner[:, None] * sd.size + own, {}
            for name, x in points.coordinates.items():
                varies = places[:, None] if x.ndim > sd.ndim else own[None]
                coordinates[name] = np.broadcast_to(x, whole[-max(x.ndim, sd.ndim) :]).take(varies)
            subsets.append(
                _Subset(narrow, places, factor.take(places) * counts, coordinates, gaps.take(own))
            )
    return subsets


def _continuous(subset: _Subset, rates: Any, shape: tuple[int, ...]) -> Any:
    """As the components of a mixture."""
    if subset.is_narrow:
        centre, sd = rates.coordinate_moments()
        return Kernels.of(centre, sd, np.broadcast_to(subset.gaps, shape))
    return rates._replace(at_zero=0.0, at_one=0.0) if isinstance(rates, Rates) else rates


@np.errstate(all="ignore")
def _mixtures(
    model: Model, subsets: list[tuple[_Subset, Array]], groups: Any, tolerance: Array, calls: int
) -> Distribution:
    """For groups along a first axis, from the subsets with each group's weights."""
    parts, means, variances, atoms = [], [], [], np.zeros((2, len(tolerance)))
    for subset, weights in subsets:
        rates = model.group_rates(model.values_at(subset.coordinates), groups)
        shape = (len(tolerance), weights.shape[-1])
        atoms += [
            np.broadcast_to((weights * atom).sum(axis=0), shape).sum(axis=1)
            for atom in (rates.at_zero, rates.at_one)
        ]
        # With all but no continuous part left, its shape no longer matters; this keeps it defined.
        masses = (weights * (1 - rates.at_zero - rates.at_one + 1e-15)).sum(axis=0)
        # Where each component's own moments take an integral, those of the spline are quicker.
        by_spline = isinstance(rates, OwnLogOdds) and rates.support is UNIT and not subset.is_narrow
        means.append(np.broadcast_to(np.nan if by_spline else rates.mean, shape))
        variances.append(np.broadcast_to(np.nan if by_spline else rates.variance, shape))
        parts.append((np.broadcast_to(masses, shape), _continuous(subset, rates, shape)))
    masses, centres, within = map(np.hstack, ([own for own, _ in parts], means, variances))
    between = masses.sum(axis=1, keepdims=True)
    at_zero, at_one = atoms / (whole := between[:, 0] + atoms.sum(axis=0))
    if not np.ptp(centres, axis=1).any() and not within.any():
        return Point(centres[:, 0], rates.support, at_zero, at_one)
    spline = LogSpline(*mixture_spline([(own / between, c) for own, c in parts], tolerance, calls))
    mean = (masses * centres).sum(axis=1) / between[:, 0]
    variance = (masses * (within + (centres - mean[:, None]) ** 2)).sum(axis=1) / between[:, 0]
    if np.isnan(mean).any():
        mean, sd = spline.mean_and_sd(expit)
        variance = sd**2
    share, own, mean = between[:, 0] / whole, mean, between[:, 0] / whole * mean + at_one
    variance = share * (variance + (own - mean) ** 2) + at_zero * mean**2 + at_one * (1 - mean) ** 2
    return Tabulated(spline, rates.support, mean, np.sqrt(variance), at_zero, at_one)


def _new_group(model: Model, subsets: list[_Subset]) -> NewGroup | None:
    """Where the model may allow it."""
    if not (model.free and hints_for(model).separable):
        return None
    components = []
    for subset in subsets:
        rates = model.group_rates(model.values_at(subset.coordinates), Groups(0.0, 0.0, 0.0))
        if not isinstance(rates, Rates):
            return None
        flat = Rates(*(np.resize(field, subset.gaps.shape) for field in rates))
        components.append(_continuous(subset, flat, subset.gaps.shape))
    coordinates = {n: np.hstack([s.coordinates[n] for s in subsets]).T for n in model.free_scalars}
    return NewGroup(model, model.values_at(coordinates), components)


class _Groups:
    """The distinct groups of a table, a row each, with their data sets' weights."""

    def __init__(self, points: Points, model: Model, table: Table, row: int) -> None:
        self.points, self.model, self._key = points, model, (_subsets, row)
        if not self._weigh():
            points.memo.pop(NewGroup, None)
            points.memo[self._key] = _subsets(points, row)
            self._weigh()
        data_sets = np.repeat(np.arange(len(table.weight)), table.width)
        flat = table.map(lambda column: column.reshape(1, -1))
        distinct, self.place = flat._replace(columns=(*flat.columns, data_sets[None])).distinct()
        *columns, (self.data_sets,) = distinct.columns
        self.table = distinct._replace(columns=tuple(columns)).map(np.transpose)

    def _weigh(self) -> bool:
        """Whether the subsets that other data sets have chosen hold all of these ones' weight."""
        self.subsets = self.points.memo.get(self._key, [])
        self.weights = [subset.weights(self.points) for subset in self.subsets]
        held = sum(own.sum(axis=(0, 2)) for own in self.weights)
        return bool(
            self.subsets and (self.points.problem.size == 1 or np.all(abs(held - 1) < 1e-5))
        )

    def _blocks(self, rows: np.ndarray, values: int) -> np.ndarray:
        width = sum(subset.gaps.size for subset in self.subsets)
        count = -(-len(rows) // max(values // width, 4))
        return rows[equal_blocks(len(rows), -(-len(rows) // count))]

    def directly(self, rows: np.ndarray) -> list[Distribution]:
        groups, blocks = self.model.prepare_groups(self.table), self._blocks(rows, _VALUES_A_BLOCK)
        tolerance = (1e-4 if self.points.is_sampled else 4e-6) + 1e-15 * self.table.trials[:, 0]

        def block(rows: np.ndarray) -> Distribution:
            data_sets = self.data_sets[rows] if self.points.problem.size > 1 else [0]
            own = [(s, w[:, data_sets]) for s, w in zip(self.subsets, self.weights, strict=True)]
            return _mixtures(self.model, own, select(groups, rows), tolerance[rows], len(blocks))

        return map_threads(block, blocks)

    def together(self, rows: np.ndarray) -> list[Tabulated]:
        """For groups with no atom; none if the model does not allow it."""
        weights, memo = np.hstack([own.sum(axis=0) for own in self.weights]), self.points.memo
        weights = np.ascontiguousarray(single_precision(weights.T / weights.sum(axis=1)))

        def given(rows: np.ndarray) -> tuple[Table, np.ndarray]:
            return self.table.take(rows), weights.take(self.data_sets[rows], axis=1)

        if NewGroup not in memo:
            memo[NewGroup] = _new_group(self.model.core, self.subsets)
            if memo[NewGroup]:
                memo[NewGroup].place_knots(
                    *given(rows[np.linspace(0, len(rows) - 1, 16, dtype=int)])
                )
        blocks: Any = self._blocks(rows, _VALUES_TOGETHER) if memo[NewGroup] else []
        return map_threads(lambda rows: memo[NewGroup].rates(*given(rows)), blocks)


def _as_many_as_needed(points: Points, row: int) -> Points:
    """Of a regression's points, for the mixtures of groups like those in this row."""
    x, sd = _new_in(points, row)
    between, within = points.mean((x - points.mean(x)) ** 2)[0], points.mean(sd)[0]
    if points.is_sampled:
        return points.for_mixtures(float(between / (between + within**2)))
    moves = between + 2 * points.mean((sd - within) ** 2)[0]
    if not (points.problem.size == 1 and moves < (_SLIGHT * within) ** 2):
        return points
    if FewPoints not in points.memo:
        points.memo[FewPoints] = FewPoints.of(points, _DEGREE)
    return points.memo[FewPoints]


@np.errstate(all="ignore")
def _of_one_kind(points: Points, model: Model, table: Table, row: int = 0) -> Distribution:
    points = _as_many_as_needed(points, row) if model.design else points
    groups = _Groups(points, model, table, row)
    positions = np.full(len(groups.data_sets), -1)
    found: list[Any] = []
    rows = np.flatnonzero((groups.table.successes > 0) | (not groups.model.structural_zeros))
    if len(rows) >= _FEWEST_TOGETHER and not points.is_sampled and (found := groups.together(rows)):
        missed = np.abs(np.concatenate([own.spline.mass for own in found])[: len(rows)] - 1)
        positions[rows] = np.where(missed < _MASS_ERROR_TOGETHER, np.arange(len(rows)), -1)
    if len(left := np.flatnonzero(positions < 0)):
        positions[left] = sum(len(own.mean) for own in found) + np.arange(len(left))
        found = [*found, *groups.directly(left)]
    return concatenated(found).take(positions[groups.place].reshape(table.weight.shape))


def _representatives(points: Points, rows: np.ndarray) -> np.ndarray:
    """For each of these rows of a design, one of a few whose log odds move with the parameters much
    as its own do. Draws have no axes, so there only the size of that movement matters."""
    model: Any = points.problem.model.core
    distinct, place = np.unique(rows, return_inverse=True)
    values = model.values_at(Points.draw(points, 64, np.random.default_rng(0)))
    moves = (model.inner.log_odds(values) + model.shift(values, distinct[:, None, None]))[..., 0]
    moves = moves - moves.mean(axis=1, keepdims=True)
    sizes = np.linalg.norm(moves, axis=1) + 1e-100
    moves = sizes[:, None] if points.is_sampled else moves
    chosen, away = np.zeros(len(distinct), int), np.full(len(distinct), np.inf)
    for _ in range(_MOST_KINDS):
        farthest = np.where(away > _ALIKE, sizes, 0).argmax()
        own = np.linalg.norm(moves - moves[farthest], axis=1) / sizes
        chosen, away = np.where(own < away, distinct[farthest], chosen), np.minimum(own, away)
        if away.max() <= _ALIKE:
            break
    return chosen[place]


def group_marginals(points: Points, model: Model, table: Table) -> Distribution:
    """For a table of groups with a row for each data set. One with no trials is a new group."""
    if not (model.design and points.problem.dimension):
        return _of_one_kind(points, model, table)
    rows = _representatives(points, table.columns[-1][0].astype(int))
    kinds = [(np.flatnonzero(rows == row), row) for row in np.unique(rows)]
    each = [_of_one_kind(points, model, table.take((slice(1), own)), row) for own, row in kinds]
    flat = [own.take(np.arange(own.mean.size)) for own in each]
    return concatenated(flat).take(np.argsort(np.concatenate([own for own, _ in kinds]))[None])
