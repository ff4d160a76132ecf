"""A group's rate given the parameters and its own counts: a Beta, or any other distribution."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, xp
from jbb.numerics.roots import normal_score
from jbb.numerics.splines import LogSpline
from jbb.priors.families import reach
from jbb.priors.supports import UNIT, Support, Value

# From coordinates to the continuous part's densities and their slopes.
Density = Callable[[Array], tuple[Array, Array]]
# Below this sd in its coordinate a distribution is as good as normal, and its formula would round.
NARROW = 1e-4


class Rates(NamedTuple):
    """Beta distributions, with atoms at 0 and 1. The fields broadcast."""

    mean: Array
    complement: Array  # 1 - mean
    dispersion: Array = 0.0  # 1 / (alpha + beta); at 0 the Beta is a point
    at_zero: Array = 0.0
    at_one: Array = 0.0

    @property
    def support(self) -> Support:
        return UNIT

    @property
    def variance(self) -> Array:
        return self.mean * self.complement * self.dispersion / (1 + self.dispersion)

    @property
    def location(self) -> Array:
        """The coordinate of the mean."""
        return xp.log((self.mean + 1e-300) / (self.complement + 1e-300))

    def shapes(self) -> tuple[Array, Array]:
        total = 1 / xp.clip(self.dispersion, 1e-280, 1e30)
        return total * self.mean + 1e-300, total * self.complement + 1e-300

    def coordinate_moments(self) -> tuple[Array, Array]:
        """The mean and the sd of the log odds: digamma and trigamma, expanded about shape + 1/2."""

        def parts(share: Array) -> tuple[Array, Array]:
            inverse = np.minimum(self.dispersion / (share + 1e-300), 1e100)
            v = inverse / (1 + inverse / 2)
            return np.log1p(inverse / 2) - inverse + v * v / 24, inverse**2 + v - v * v * v / 12

        (up, one), (down, other) = parts(self.mean), parts(self.complement)
        return self.location + up - down, np.sqrt(one + other)

    def reach(self, depth: Array, sd: Array) -> tuple[Array, Array]:
        """How far below and above its mean the log odds' density has fallen by e^depth."""
        normal = np.sqrt(2 * depth) * np.minimum(sd, 1.5)
        below, above = (np.maximum(reach(s + 1e-100, depth), normal) for s in self.shapes())
        skew = np.where(self.mean < 0.5, 1, -1) * (sd > 1.5) * sd
        return below + 0.3 * normal - skew.clip(max=0), above + 0.3 * normal + skew.clip(min=0)

    def density(self) -> Density:
        a, b = self.shapes()
        log_norm = special.log_beta(a, b)

        def at(x: Array) -> tuple[Array, Array]:
            rate = Value.of_log_odds(x)
            height = special.exp(a * rate.log + b * rate.log_complement - log_norm)
            return height, height * (a * rate.complement - b * rate.value)

        return at

    def mixed(self, weights: Array, x: Array) -> Array:
        """The same for a mixture in each row, at its own row of x. The log density is linear in the
        shapes, so the sums are matrix products."""
        a, b, weights = xp.broadcast_arrays(*self.shapes(), weights)
        rate = Value.of_log_odds(x)
        logs = xp.stack([rate.log, rate.log_complement, 0 * x - 1], axis=-1)
        shapes = xp.stack([a, b, special.log_beta(a, b)], axis=1)
        factors = xp.stack([weights, weights * a, weights * b], axis=-1)

        def row(own: tuple[Array, ...]) -> Array:
            return xp.exp((own[0] @ own[1]).clip(-700, 700)) @ own[2]

        rows = (logs, shapes, factors)
        sums = (
            jax.lax.map(row, rows) if in_jax(x) else np.array([*map(row, zip(*rows, strict=True))])
        )
        return xp.stack([sums[..., 0], sums[..., 1] * rate.complement - sums[..., 2] * rate.value])

    def draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        if not np.any(self.dispersion):
            return np.broadcast_to(self.mean, shape)
        return generator.beta(*self._replace(dispersion=self.dispersion + 1e-30).shapes(), shape)


@dataclass(frozen=True)
class RateDensity:
    """Any distributions of a rate, by the log density of its log odds; with atoms at 0 and 1.

    Args:
        log_density: Of log odds that broadcast against `centre` and may have further first axes.
            It need not be normalised, and should have one peak.
        centre, scale: Roughly the mean and the sd of the log odds, in the distributions' shape.

    Attributes:
        log_mass: The log of the integral of exp(log_density).
    """

    log_density: Callable[[Array], Array]
    centre: Array
    scale: Array
    at_zero: Array = 0.0
    at_one: Array = 0.0
    support: Support = UNIT

    def _replace(self, **changes: Any) -> Self:
        return replace(self, **changes)

    @cached_property
    def _moments(self) -> tuple[Array, ...]:
        """The log mass, the coordinate's mean and sd, and the rate's mean, complement and variance,
        by a trapezoid rule that moves until it is centred and scaled on its own result."""
        centre, sd = self.centre + 0 * self.log_density(self.centre), np.maximum(self.scale, 1e-9)
        u = np.linspace(-3.3, 3.3, 48).reshape(-1, *[1] * np.ndim(centre + sd))
        for _ in range(20):
            x, steps = centre + 2 * sd * np.sinh(u), 2 * sd * np.cosh(u) * (u[1] - u[0])
            logs = self.log_density(x) + np.log(steps)
            shares = np.exp(logs - (log_mass := special.log_sum_exp(logs, axis=0)))
            before, (centre, sd) = sd, _mean_and_sd(shares, x)
            moved = np.abs(centre - (x[0] + x[-1]) / 2) / before + np.abs(sd / before - 1)
            if not (moved > 0.5).any():
                break
            sd = np.maximum(sd, (shares * steps).sum(axis=0) / 3)
        rate = self.support.value(x)
        mean, spread = _mean_and_sd(shares, rate.value)
        return log_mass, centre, sd, mean, (shares * rate.complement).sum(axis=0), spread**2

    @property
    def _natural(self) -> tuple[Array, ...]:
        return self._moments[3:]

    log_mass = property(lambda self: self._moments[0])
    mean = property(lambda self: self._natural[0])
    complement = property(lambda self: self._natural[1])
    variance = property(lambda self: self._natural[2])
    location = property(lambda self: self._moments[1])

    def coordinate_moments(self) -> tuple[Array, Array]:
        return self._moments[1], self._moments[2]

    def reach(self, depth: Array, sd: Array) -> tuple[Array, Array]:
        """Wide distributions may have exponential tails."""
        return (sd * (np.sqrt(2 * depth) + 0.7 * depth * np.minimum(sd, 1)),) * 2

    def with_slope(self, x: Array) -> tuple[Array, Array]:
        step = 1e-4 * self.coordinate_moments()[1]
        below, above = self.log_density(x - step), self.log_density(x + step)
        return (below + above) / 2, (above - below) / (2 * step)

    def density(self) -> Density:
        def at(x: Array) -> tuple[Array, Array]:
            log, slope = self.with_slope(x)
            return (height := special.exp(log - self.log_mass)), height * slope

        return at

    @np.errstate(all="ignore")
    def draw(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        centre, sd = (np.broadcast_to(x, shape) for x in self.coordinate_moments())
        end = np.arcsinh(np.nan_to_num(self.reach(14.0, sd)[0] / sd) / 2)
        x = centre + 2 * sd * np.sinh(np.linspace(-end, end, 24))
        spline = LogSpline(*np.moveaxis(np.array([x, *self.density()(x)]), 1, -1))
        chance = generator.random(shape)
        x = np.where(sd < NARROW, centre + sd * normal_score(chance), spline.quantile(chance))
        return self.support.value(x).value


GroupRates = Rates | RateDensity


def _mean_and_sd(shares: Array, x: Array) -> tuple[Array, Array]:
    mean = (shares * x).sum(axis=0)
    return mean, np.sqrt((shares * (x - mean) ** 2).sum(axis=0))


def draw_rates(
    rates: GroupRates, generator: np.random.Generator, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A draw from each distribution, and whether it is a structural zero."""
    drawn = rates.draw(generator, shape)
    chance = (
        generator.random(shape) if np.any(rates.at_zero + rates.at_one) else np.full(shape, 0.5)
    )
    structural = chance < rates.at_zero
    return np.where(structural, 0.0, np.where(1 - chance < rates.at_one, 1.0, drawn)), structural
