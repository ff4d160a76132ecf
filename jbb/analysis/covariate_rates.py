"""A regression's rate at chosen covariates, averaged over the groups' other ones."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit

from jbb.data.covariates import as_level, levels_of
from jbb.data.design import Design, distinct_rows
from jbb.distributions.scalar import Distribution
from jbb.errors import InputError
from jbb.inference.posterior import Solution
from jbb.models.base import Values
from jbb.models.logit_normal import LogitNormal, average_log_odds
from jbb.models.regression import COEFFICIENTS
from jbb.numerics.arrays import Array
from jbb.numerics.chebyshev import by_columns, interpolation
from jbb.priors.supports import REAL, UNIT, Value
from jbb.runtime.threads import map_threads
from jbb.text.wording import listed

_VALUES_A_PASS = 2**18
_MOST_ROWS = 32  # beyond these, a single column's rows are interpolated
_MOST_LEVELS = 1000


def design_of(solution: Solution, method: str) -> Design:
    if solution.model.design is None:
        raise InputError(f"{method} needs covariates, as in a fit of jbb.Regression('dose')")
    return solution.model.design


def rows_at(
    design: Design, given: Mapping[str, Any], weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of the groups with these covariates in place of their own, and the share
    of the `weights` that each has."""
    names, used = design.formula.columns, np.flatnonzero(weights * design.covariates.weights)
    if unknown := [name for name in given if name not in names]:
        raise InputError(f"the formula has no covariate {unknown[0]!r}; it has {listed(names)}")
    used = used[:1] if len(given) == len(names) else used
    columns = dict(design.covariates.take(used))
    for name, value in given.items():
        if np.ndim(value):
            raise InputError(f"give one value of {name!r}, not {value!r}")
        try:
            cell = as_level(value) if columns[name].dtype == object else float(value)
        except TypeError, ValueError:
            raise InputError(f"{name!r} is a number, not {value!r}") from None
        columns[name] = np.full(len(used), cell, columns[name].dtype)
    where = ", ".join(f"{name}={value}" for name, value in given.items())
    matrix, row = distinct_rows(design.rows_for(columns, lambda _: f"at {where}", len(used)))
    shares = np.bincount(row, weights[used]) / weights[used].sum()
    if len(matrix) > _MOST_ROWS and len(varies := np.flatnonzero(np.ptp(matrix, axis=0))) == 1:
        nodes, to_rows = interpolation(matrix[:, varies[0]], _MOST_ROWS)
        matrix, shares = (
            np.where(np.ptp(matrix, axis=0), nodes[:, None], matrix[0]),
            shares @ to_rows,
        )
    return matrix, shares


@dataclass(frozen=True, eq=False, repr=False)
class RateAt(Distribution):
    """The distribution of such a rate, or for paired counts of a log odds ratio. Those of one fit
    depend on each other, which `contrast` and `rank` allow for.

    Attributes:
        label: The covariates' values, in words.
        typical: Whether it is the model's `location`, and not the average of groups around that.
    """

    solution: Solution
    shape: tuple[int, ...]
    label: str
    matrix: np.ndarray
    shares: np.ndarray
    typical: bool = False

    def _sums(self, values: Values, points: tuple[int, ...]) -> np.ndarray:
        """Over the rows: of the quantity, and of its complement."""
        model: Any = self.solution.model.core
        inner = model.inner
        step, sums = max(_VALUES_A_PASS // math.prod(points), 1), np.zeros((2, *points))
        for rows in np.split(np.arange(len(self.shares)), range(step, len(self.shares), step)):
            shift = model.shift(values, rows.reshape(-1, *[1] * len(points)), self.matrix)
            if self.support is REAL:
                own = Value.of(inner.log_odds(values) + shift)
            elif self.typical:
                own = Value.of_log_odds(inner.log_odds(values) + shift)
            else:
                own = inner.average_rate(inner.shifted(values, shift))
            for total, each in zip(sums, own[::2], strict=True):
                total += np.tensordot(self.shares[rows], each, 1)
        return sums

    def _interpolated_sums(self, values: Values, points: tuple[int, ...]) -> np.ndarray:
        """The same for many rows, where each one's average would take an integral."""
        model: Any = self.solution.model.core
        numbers = (*model.inner.normal(values), *values[COEFFICIENTS].value)
        flat = np.array([np.broadcast_to(x, points).ravel() for x in numbers])

        def part(own: np.ndarray) -> np.ndarray:
            means = own[0] + self.matrix[:, :-1] @ own[2:] + self.matrix[:, -1:]
            allowed = np.full(own.shape[1], 1e-6)
            odds = by_columns(lambda x, i: average_log_odds(x, own[1, i]), means, allowed)
            return self.shares @ expit([odds, -odds])

        parts = np.array_split(flat, flat.shape[1] * len(self.shares) // _VALUES_A_PASS + 1, 1)
        return np.hstack(map_threads(part, parts)).reshape(2, *points)

    def value(self, values: Values) -> Value:
        """At the parameters' values."""
        model: Any = self.solution.model.core
        shapes = model.parameter_shapes
        sizes = [np.shape(v.value)[len(shapes.get(name, ())) :] for name, v in values.items()]
        is_costly = isinstance(model.inner, LogitNormal) and not self.typical
        summed = (
            self._interpolated_sums if is_costly and len(self.shares) > _MOST_ROWS else self._sums
        )
        sums = summed(values, np.broadcast_shapes((1,), *sizes))
        if self.support is REAL:
            return Value.real(sums[0])
        share = values["zero_share"].value if "zero_share" in values else 0.0
        rate, rest = np.maximum([(1 - share) * sums[0], share + (1 - share) * sums[1]], 1e-300)
        return Value(rate, np.log(rate), rest, np.log(rest))

    @property
    def support(self) -> Any:  # type: ignore[override]
        return UNIT if self.solution.model.group_quantity == "rate" else REAL

    def of(self, function: Any, support: Any) -> Distribution:
        """That of any function of the same fit's parameters."""
        flat = self.solution.distributions(lambda block: block.marginal_of(function, support))
        return flat.take(np.arange(flat.mean.size).reshape(self.shape))

    def mean_of(self, function: Callable[[Values], Array]) -> Array:
        each = self.solution.by_blocks(lambda own: own.points.mean(function(own.points.values)))
        return each.reshape(self.shape)[()]

    @cached_property
    def marginal(self) -> Distribution:
        return self.of(self.value, self.support)

    mean = property(lambda self: self.marginal.mean)
    sd = property(lambda self: self.marginal.sd)
    knots = property(lambda self: self.marginal.knots)  # type: ignore[assignment]
    take = property(lambda self: self.marginal.take)  # type: ignore[assignment]
    quantile = property(lambda self: self.marginal.quantile)  # type: ignore[assignment]
    coordinate_cdf = property(lambda self: self.marginal.coordinate_cdf)  # type: ignore[assignment]
    coordinate_density = property(lambda self: self.marginal.coordinate_density)  # type: ignore[assignment]
    coordinate_quantile = property(lambda self: self.marginal.coordinate_quantile)  # type: ignore[assignment]


def rate_at(
    solution: Solution,
    shape: tuple[int, ...],
    given: Mapping[str, Any],
    *,
    typical: bool = False,
    weights: np.ndarray | None = None,
) -> RateAt:
    design = design_of(solution, "at")
    rows = rows_at(design, given, design.covariates.weights if weights is None else weights)
    label = ", ".join(f"{name} {as_level(value)}" for name, value in given.items())
    return RateAt(solution, shape, label, *rows, typical)


def rates_by(solution: Solution, shape: tuple[int, ...], name: str) -> dict[str, RateAt]:
    design = design_of(solution, "rates_by")
    if name not in (names := design.formula.columns):
        raise InputError(f"the formula has no covariate {name!r}; it has {listed(names)}")
    cells = {as_level(x): x for x in design.covariates[name][design.covariates.weights > 0]}
    if len(cells) > _MOST_LEVELS:
        raise InputError(f"{name!r} has {len(cells):,} values; at() gives the rate at any of them")
    known = [own.levels for own in design.codings.values() if own.factor.columns == [name]]
    levels = next((own for own in known if own and {*own} == {*cells}), None)
    levels = levels or levels_of(np.array([*cells], object), None)
    return {level: rate_at(solution, shape, {name: cells[level]}) for level in levels}
