"""Distributions of one quantity, as posteriors and predictions return them.

Each is defined on its support's coordinate (the logit or the log), where tails stay precise.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special as scipy_special

from jbb.errors import InputError
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.roots import invert_cdf
from jbb.numerics.splines import LogSpline, gauss_points, side_by_side
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta, beta_moments, reach
from jbb.priors.supports import UNIT, Support


def tail_of(level: float) -> float:
    """The probability outside each end of an equal-tailed interval."""
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, as in 0.95, not {level}")
    return (1 - level) / 2


class Distribution:
    """A distribution, or an array of them; arguments broadcast against its shape.

    Attributes:
        mean, sd: `inf` where the moment is infinite, and NaN where that is unknown.
        at_zero, at_one: For a rate, the probability of being exactly 0 or 1.
    """

    support: Support = UNIT
    mean: Array
    sd: Array
    at_zero: Array = 0.0
    at_one: Array = 0.0
    # Coordinates that cut the continuous part into smooth pieces, along a last axis.
    knots: np.ndarray

    def coordinate_cdf(self, x: Array) -> Array:
        """The three `coordinate_` methods describe the continuous part, scaled to a mass of 1."""
        raise NotImplementedError

    def coordinate_density(self, x: Array) -> Array:
        raise NotImplementedError

    def coordinate_quantile(self, probability: Array) -> Array:
        raise NotImplementedError

    def take(self, index: Array) -> Distribution:
        """Those at these flat positions, in the shape of the index."""
        raise NotImplementedError

    def _at(self, index: Array, *arrays: Array) -> list[Array]:
        shape = np.shape(self.mean)
        return [np.broadcast_to(array, shape).ravel()[index] for array in arrays]

    def in_log_odds(self) -> Distribution:
        """A rate in its usual coordinate, which a prior on a narrower interval does not give it."""
        return _InLogOdds(self) if self.support.kind == "interval" else self

    def _coordinate(self, value: Array) -> Array:
        with np.errstate(divide="ignore"):
            return self.support.coordinate(np.clip(value, self.support.lower, self.support.upper))

    def _value_at(self, x: Array) -> Array:
        return self.support.value(x).value

    @property
    def _between(self) -> Array:
        return 1 - self.at_zero - self.at_one

    def cdf(self, value: Array) -> Array:
        """P(quantity <= value)."""
        value = np.asarray(value, float)
        atoms = self.at_zero * (value >= 0) + self.at_one * (value >= 1)
        return (atoms + self._between * self.coordinate_cdf(self._coordinate(value)))[()]

    def probability_above(self, value: Array) -> Array:
        """P(quantity > value)."""
        return 1 - self.cdf(value)

    def density(self, value: Array) -> Array:
        """The density on the natural scale, atoms apart."""
        x = self._coordinate(np.asarray(value, float))
        inside = np.isfinite(x)
        x = np.where(inside, x, 0.0)
        stretch = np.exp(-self.support.log_jacobian(x))
        return (inside * self._between * self.coordinate_density(x) * stretch)[()]

    def quantile(self, probability: Array) -> Array:
        probability = np.asarray(probability, float)
        if not ((probability >= 0) & (probability <= 1)).all():
            raise InputError(f"a probability is between 0 and 1, not {probability}")
        rest = (probability - self.at_zero) / np.maximum(self._between, 1e-300)
        value = self._value_at(self.coordinate_quantile(rest.clip(1e-300, 1 - 1e-16)))
        return np.where(
            rest <= 0, self.support.lower, np.where(rest >= 1, self.support.upper, value)
        )[()]

    @property
    def median(self) -> Array:
        return self.quantile(0.5)

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The equal-tailed interval."""
        return self.quantile(tail_of(level)), self.quantile(1 - tail_of(level))

    def describe(self, level: float = 0.95) -> dict[str, Array]:
        tail = tail_of(level)
        wanted = np.reshape([0.5, tail, 1 - tail], (3, *[1] * np.ndim(self.mean)))
        quantiles = zip(("median", "lower", "upper"), self.quantile(wanted), strict=True)
        return {"mean": self.mean, "sd": self.sd} | dict(quantiles)

    def rule(self, further_knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coordinates and weights that integrate over the continuous part any function that is
        smooth between `further_knots`. A rule for each row of them, of one distribution or of a
        column of as many."""
        own = self.knots[..., 0, :] if self.knots.ndim > 1 else self.knots
        own = np.broadcast_to(own, (*further_knots.shape[:-1], own.shape[-1]))
        inside = further_knots.clip(own[..., :1], own[..., -1:])
        x, weights = gauss_points(np.sort(np.concatenate([own, inside], axis=-1)))
        return x, weights * self.coordinate_density(x)

    def __repr__(self) -> str:
        if np.ndim(self.mean):
            return f"{np.size(self.mean):,} distributions with medians {self.median.round(4)}"
        lower, upper = self.interval()
        return f"median {self.median:.4g}, 95% interval {lower:.4g} to {upper:.4g}"


class BetaDistribution(Distribution):
    """Beta(alpha, beta), exactly."""

    def __init__(self, alpha: Array, beta: Array) -> None:
        self.alpha, self.beta = (x[()] for x in np.broadcast_arrays(alpha, beta))
        self.mean, self.sd = beta_moments(self.alpha, self.beta)

    def take(self, index: Array) -> Distribution:
        return BetaDistribution(*self._at(index, self.alpha, self.beta))

    @property
    def prior(self) -> Beta:
        """The same as a prior; a model looks for this."""
        return Beta(self.alpha, self.beta)

    @cached_property
    def knots(self) -> np.ndarray:  # type: ignore[override]
        a, b = np.expand_dims(self.alpha, -1), np.expand_dims(self.beta, -1)
        scale = 2 * np.sqrt((1 / a + 1 / b) / (1 + 1 / a + 1 / b))
        left, right = (np.hypot(reach(p, 36), np.sqrt(72 / (q + 0.5))) for p, q in ((a, b), (b, a)))
        first, last = -np.arcsinh(left / scale), np.arcsinh(right / scale)
        return np.log(a / b) + scale * np.sinh(first + (last - first) * np.linspace(0, 1, 48))

    def coordinate_cdf(self, x: Array) -> Array:
        below = scipy_special.betainc(self.alpha, self.beta, scipy_special.expit(x))
        if np.all(x < 10):
            return below
        return np.where(
            x < 10, below, 1 - scipy_special.betainc(self.beta, self.alpha, scipy_special.expit(-x))
        )

    @cached_property
    def _log_peak(self) -> Array:
        shapes = np.array([self.alpha, self.beta, self.alpha + self.beta], float)
        shift = (shapes + 0.5) * np.log1p(1 / shapes) - 1
        a, b, both = 0.5 * np.log(shapes) - special.stirling_remainder(1 / (shapes + 1)) - shift
        return a + b - both - special.LOG_SQRT_TWO_PI

    def coordinate_density(self, x: Array) -> Array:
        # Measured from the mode, on the rarer outcome's side, so that no large terms cancel.
        rarer, total = np.minimum(self.alpha, self.beta), self.alpha + self.beta
        away = (x - np.log(self.alpha / self.beta)) * np.where(self.alpha <= self.beta, 1.0, -1.0)
        held = np.clip(away, -700.0, 700.0)
        rise = np.log1p(rarer / total * np.expm1(held)) + np.maximum(away - held, 0.0)
        return np.exp(np.maximum(self._log_peak + rarer * away - total * rise, -700.0))

    def coordinate_quantile(self, probability: Array) -> Array:
        rate = scipy_special.betaincinv(self.alpha, self.beta, probability)
        rest = 1 - rate
        if np.any(rest < 1e-4):
            rest = np.where(
                rest < 1e-4, scipy_special.betainccinv(self.beta, self.alpha, probability), rest
            )
        return special.log(rate + 1e-320) - special.log(rest + 1e-320)

    def __repr__(self) -> str:
        named = "" if np.ndim(self.mean) else f"Beta({self.alpha:.6g}, {self.beta:.6g}): "
        return named + super().__repr__()


class Point(Distribution):
    """A quantity that is fixed, but for any atoms."""

    def __init__(
        self, value: Array, support: Support = UNIT, at_zero: Array = 0.0, at_one: Array = 0.0
    ) -> None:
        self.support, self.at_zero, self.at_one = support, at_zero, at_one
        self._value = np.asarray(value, float)[()]
        self.mean = self._between * self._value + at_one
        self.sd = np.zeros(np.shape(value))[()]
        if np.any(at_zero + at_one):
            self.sd = np.sqrt(self._between * self._value**2 + at_one - self.mean**2)
        self.knots = np.expand_dims(self._coordinate(self._value), -1)

    def take(self, index: Array) -> Distribution:
        value, *atoms = self._at(index, self._value, self.at_zero, self.at_one)
        return Point(value, self.support, *atoms)

    def in_log_odds(self) -> Distribution:
        return self

    def coordinate_cdf(self, x: Array) -> Array:
        return 1.0 * (x >= self.knots[..., 0])

    def coordinate_density(self, x: Array) -> Array:
        return np.zeros(np.broadcast_shapes(np.shape(x), np.shape(self.mean)))

    def coordinate_quantile(self, probability: Array) -> Array:
        return self.knots[..., 0] + 0 * probability

    def quantile(self, probability: Array) -> Array:
        return np.where(
            probability < self.at_zero, 0, np.where(probability > 1 - self.at_one, 1, self._value)
        )[()]

    def rule(self, further_knots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones((*further_knots.shape[:-1], 1))
        return self.knots[..., 0].clip(-700, 700) * weights, weights


class Tabulated(Distribution):
    """A distribution whose continuous part is a spline of its log density."""

    def __init__(
        self,
        spline: LogSpline,
        support: Support,
        mean: Array,
        sd: Array,
        at_zero: Array = 0.0,
        at_one: Array = 0.0,
    ) -> None:
        self.spline, self.knots, self.support = spline, spline.knots, support
        self.mean, self.sd, self.at_zero, self.at_one = mean, sd, at_zero, at_one

    def take(self, index: Array) -> Distribution:
        moments = self._at(index, self.mean, self.sd, self.at_zero, self.at_one)
        return Tabulated(self.spline.take(index), self.support, *moments)

    def coordinate_cdf(self, x: Array) -> Array:
        return self.spline.cdf(x)

    def coordinate_density(self, x: Array) -> Array:
        return self.spline.density(x)

    def coordinate_quantile(self, probability: Array) -> Array:
        return self.spline.quantile(probability)


def concatenated(parts: Sequence[Any]) -> Distribution:
    """Flat arrays of distributions end to end; all are points, or all are tabulated."""

    def joined(*names: str) -> list[np.ndarray]:
        return [np.hstack([getattr(p, n) + np.zeros(len(p.mean)) for p in parts]) for n in names]

    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Point):
        value, at_zero, at_one = joined("_value", "at_zero", "at_one")
        return Point(value, parts[0].support, at_zero, at_one)
    spline = side_by_side([part.spline for part in parts])
    return Tabulated(spline, parts[0].support, *joined("mean", "sd", "at_zero", "at_one"))


class _InLogOdds(Distribution):
    def __init__(self, rate: Distribution) -> None:
        self._rate, self.mean, self.sd = rate, rate.mean, rate.sd
        self.knots = UNIT.coordinate(rate.support.value(rate.knots).value.clip(1e-300, 1 - 1e-16))

    def take(self, index: Array) -> Distribution:
        return _InLogOdds(self._rate.take(index))

    def coordinate_cdf(self, x: Array) -> Array:
        return self._rate.cdf(UNIT.value(x).value)

    def coordinate_density(self, x: Array) -> Array:
        return self._rate.density(UNIT.value(x).value) * np.exp(UNIT.log_jacobian(x))


class Mixture(Distribution):
    """Distributions on one support and of one shape, averaged with weights that sum to 1."""

    def __init__(self, parts: Sequence[Distribution], weights: Sequence[Array]) -> None:
        self._parts = [(p, w) for p, w in zip(parts, weights, strict=True) if np.any(w > 0)]
        self.support = parts[0].support
        self.knots = np.sort(np.concatenate([part.knots for part, _ in self._parts], axis=-1))
        self.mean = sum(weight * part.mean for part, weight in self._parts)
        # Unlike a sum of squares, hypot keeps an infinite sd beside a mean that does not exist.
        terms = [np.sqrt(w) * np.hypot(p.sd, p.mean - self.mean) for p, w in self._parts]
        self.sd = np.hypot.reduce(terms)

    def coordinate_cdf(self, x: Array) -> Array:
        return sum(weight * part.coordinate_cdf(x) for part, weight in self._parts)

    def coordinate_density(self, x: Array) -> Array:
        return sum(weight * part.coordinate_density(x) for part, weight in self._parts)

    def coordinate_quantile(self, probability: Array) -> Array:
        each = np.array([part.coordinate_quantile(probability) for part, _ in self._parts])
        points = np.array(sum(w * own for (_, w), own in zip(self._parts, each, strict=True)))

        def cdf(x: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            points.flat[places] = x
            both = self.coordinate_cdf(points), self.coordinate_density(points)
            return np.ravel(both[0])[places], np.ravel(both[1])[places]

        wanted = np.broadcast_to(probability, points.shape)
        columns = (wanted, points, each.min(axis=0), each.max(axis=0))
        return invert_cdf(cdf, *map(np.ravel, columns)).reshape(points.shape)


class BetaMixtureDistribution(Mixture):
    """A mixture of Betas, exactly; the components run along the first axis of the arguments."""

    def __init__(self, weights: np.ndarray, alpha: np.ndarray, beta: np.ndarray) -> None:
        super().__init__(list(map(BetaDistribution, alpha, beta, strict=True)), list(weights))
        self.weights, self.alpha, self.beta = weights, alpha, beta

    def take(self, index: Array) -> Distribution:
        own = (self.weights, self.alpha, self.beta)
        return BetaMixtureDistribution(*(x.reshape(len(x), -1)[:, index] for x in own))

    @property
    def prior(self) -> BetaMixture:
        """The same as a prior; a model looks for this."""
        return BetaMixture(np.maximum(self.weights, 1e-300), self.alpha, self.beta)
