"""What importance sampling draws from: a mixture of Student t densities, and warps of its axes."""

import math
from functools import lru_cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import gammaincinv, gammaln, ndtr, ndtri, softmax
lazy from scipy.stats import qmc

from jbb.inference.draws import REPLICATES
from jbb.numerics import special
from jbb.numerics.rule import FLOOR

_BITS, _MOST_CONTROLS = 30, 128
_SCORES, _KNOTS = np.linspace(-3, 3, 13), np.linspace(-10, 10, 101)


@lru_cache(8)
def sobol_points(dimension: int, size: int, seed: int, replicates: int = REPLICATES) -> np.ndarray:
    """In the unit cube, a replicate at a time. Each is one scrambled net under a random digital
    shift of its own, so that their means are independent and unbiased."""
    generator = np.random.default_rng(seed)
    net = qmc.Sobol(dimension, bits=_BITS, rng=generator).random(size // replicates) * 2**_BITS
    shifted = net.astype(int) ^ generator.integers(2**_BITS, size=(replicates, 1, dimension))
    return (shifted.reshape(size, dimension) + 0.5) / 2**_BITS


@lru_cache(8)
def _log_chi_squares(freedom: float) -> tuple[np.ndarray, np.ndarray]:
    """By their normal scores. Straight lines between these change no mean by more than 1e-6."""
    scores = np.linspace(-6.5, 6.5, 2001)
    return scores, np.log(2 * gammaincinv(freedom / 2, ndtr(scores)))


class StudentMixture(NamedTuple):
    """Multivariate t densities, along a first axis.

    The first is never fitted, and bounds the weights. Its axes are independent t variables with 2
    degrees of freedom, which cover a prior's tail along any one of them; a joint t would not.
    """

    weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray  # matrices
    freedom: float = 7

    @classmethod
    def standard(cls, size: int) -> StudentMixture:
        """For a posterior that is close to a standard normal."""
        scales = np.array([0.7, 1.0])[:, None, None] * np.eye(size)
        return cls(np.array([0.03, 0.97]), np.zeros((2, size)), scales, 16 + 4 * size)

    def with_heavy_tails(self) -> StudentMixture:
        """For one that has turned out not to be. The rest become a narrow, a middling and a wide
        one, for a term whose coefficients may all be small or all be large."""
        if self.freedom == 7:
            return self
        scales = np.vstack(
            [self.scales[:1], self.scales[1] * np.array([0.4, 1, 2.5])[:, None, None]]
        )
        return StudentMixture(
            np.array([0.15, 0.25, 0.35, 0.25]), self.centres[[0, 1, 1, 1]], scales
        )

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return special.log_sum_exp(self.components(x)[0], axis=0)

    def components(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At points (N, d): each component's log of weight times density, and squared distance."""
        roots, size = np.linalg.cholesky(self.scales), x.shape[1]
        each = zip(self.centres, np.linalg.inv(roots), strict=True)
        squares = np.array(
            [np.einsum("ni,ni->n", z := (x - c) @ inverse.T, z) for c, inverse in each]
        )
        log_norm = gammaln((self.freedom + size) / 2) - gammaln(self.freedom / 2)
        logs = log_norm - size / 2 * np.log(self.freedom * np.pi)
        logs = logs - (self.freedom + size) / 2 * np.log1p(squares / self.freedom)
        logs[0] = -1.5 * np.log(2 + (x - self.centres[0]) ** 2 / np.diag(self.scales[0])).sum(
            axis=1
        )
        log_norm = -np.log(np.einsum("kii->ki", roots)).sum(axis=1)
        return logs + (np.log(self.weights) + log_norm)[:, None], squares

    def at(self, uniform: np.ndarray) -> np.ndarray:
        """From points in a unit cube: a component, a chi-square, and then a normal vector."""
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], uniform[:, 0])
        square = np.exp(np.interp(ndtri(uniform[:, 1:2]), *_log_chi_squares(self.freedom)))
        x, first = ndtri(uniform[:, 2:]) * np.sqrt(self.freedom / square), uniform[chosen == 0, 2:]
        x[chosen == 0] = (2 * first - 1) / np.sqrt(2 * first * (1 - first))
        for k, root in enumerate(np.linalg.cholesky(self.scales)):
            x[chosen == k] = self.centres[k] + x[chosen == k] @ root.T
        return x

    def split(self) -> StudentMixture:
        """Each fitted component in two, along its longest axis, to follow a curved ridge."""
        variances, axes = np.linalg.eigh(self.scales[1:])
        shift = 0.6 * np.sqrt(variances[:, -1:]) * axes[..., -1]
        scales = self.scales[1:] - shift[:, None] * shift[..., None]
        return StudentMixture(
            np.concatenate([self.weights[:1], *[self.weights[1:] / 2] * 2]),
            np.vstack([self.centres[:1], self.centres[1:] - shift, self.centres[1:] + shift]),
            np.vstack([self.scales[:1], scales, scales]),
            self.freedom,
        )

    def refitted(self, x: np.ndarray, weights: np.ndarray) -> StudentMixture:
        """One step of EM. A component that few points inform keeps most of its old shape."""
        (logs, squares), size = self.components(x), x.shape[1]
        masses = softmax(logs, axis=0) * weights + 1e-300
        centres, scales = self.centres.copy(), self.scales.copy()
        for k in range(1, len(masses)):
            shares = masses[k] / masses[k].sum()
            robust = shares * (self.freedom + size) / (self.freedom + squares[k])
            trust = 1 / (1 + 3 * size * shares @ shares)
            away = x - (centre := robust @ x / robust.sum())
            centres[k] += trust * (centre - centres[k])
            scales[k] += trust * ((robust * away.T) @ away / robust.sum() - scales[k])
        fitted = masses[1:].sum(axis=1) + 0.01 / len(masses)
        weights = np.append(self.weights[0], (1 - self.weights[0]) * fitted / fitted.sum())
        return StudentMixture(weights, centres, scales, self.freedom)


class Calibration(NamedTuple):
    """Control variates (Owen and Zhou 2000). The normal density over the proposal's has a mean of
    1, and its products with Hermite polynomials have a mean of 0. The weights are regressed on
    those, and only the residuals are left to chance.

    Attributes:
        shares: Of the points, in place of 1 / N.
    """

    shares: np.ndarray
    basis: np.ndarray  # orthonormal columns, which span the constant and the control variates

    @classmethod
    def of(cls, u: np.ndarray, log_density: np.ndarray) -> Calibration:
        count, size = u.shape
        ratio = np.exp(-(u * u).sum(axis=1) / 2 - size * special.LOG_SQRT_TWO_PI - log_density)
        hermite, columns = hermevander(u, 3), [np.ones(count), ratio - 1]
        for degree in (1, 2, 3):
            every = [*combinations_with_replacement(range(size), degree)]
            if len(columns) + len(every) > min(count // 16, _MOST_CONTROLS):
                every = [(axis,) * degree for axis in range(size)] * (
                    len(columns) + size < count // 16
                )
            for axes in every:
                columns.append(
                    math.prod((hermite[:, k, axes.count(k)] for k in {*axes}), start=ratio)
                )
        basis, root = np.linalg.qr(np.transpose(columns))
        return cls(basis @ np.linalg.inv(root)[0], basis)

    def estimate(self, logs: np.ndarray) -> tuple[float, float]:
        """The weights' log mean, and its error: four standard errors, as if the points were
        independent, and twice the largest residual's share, for a tail of which little was seen."""
        weights = np.exp(logs - logs.max())
        mean, leverages = self.shares @ weights, (self.basis**2).sum(axis=1)
        residuals = self.shares * (weights - self.basis @ (weights @ self.basis)) / (1 - leverages)
        error = 4 * np.sqrt(residuals @ residuals) + 2 * np.abs(residuals).max()
        return (logs.max() + np.log(mean), error / mean) if mean > 0 else (FLOOR, np.inf)


class Warp(NamedTuple):
    """A rising map for each axis, straight between its values at `_KNOTS`, under which a normal
    variable gets a skewness and tails of its own."""

    values: np.ndarray

    @classmethod
    def fitted(cls, z: np.ndarray, weights: np.ndarray) -> Warp:
        """To weighted points. The log of the slope is a cubic through their quantiles, and beyond
        those it goes on rising if it does there, which makes a tail that falls as a power."""
        quantiles = np.quantile(z, ndtr(_SCORES), axis=0, weights=weights, method="inverted_cdf")
        middles = _SCORES[1:] - np.diff(_SCORES) / 2
        slopes = np.log(np.diff(quantiles, axis=0).clip(1e-3) / np.diff(_SCORES)[:, None])
        series = np.polynomial.polynomial.polyfit(middles, slopes, 3, w=np.exp(-(middles**2) / 6))
        between = _KNOTS[1:] - np.diff(_KNOTS) / 2
        held = between.clip(-2.5, 2.5)
        logs, inside = (np.polynomial.polynomial.polyval(x, series) for x in (held, 0.8 * held))
        logs += ((logs - inside) / 0.5).clip(0, 1.5) * np.abs(between - held)
        values = np.cumulative_sum(np.exp(logs) * np.diff(_KNOTS), axis=1, include_initial=True)
        return cls(values + (quantiles[len(_SCORES) // 2] - values[:, len(_KNOTS) // 2])[:, None])

    def apply(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The warped points (N, d), and their log Jacobians."""
        step = _KNOTS[1] - _KNOTS[0]
        piece = ((u - _KNOTS[0]) / step).clip(0, len(_KNOTS) - 2).astype(np.intp)
        flat = piece + len(_KNOTS) * np.arange(u.shape[1])
        slopes = (self.values.take(flat + 1) - (left := self.values.take(flat))) / step
        return left + slopes * (u - _KNOTS[piece]), np.log(slopes).sum(axis=1)

    def inverse(self, z: np.ndarray) -> np.ndarray:
        return np.column_stack(
            [np.interp(*own, _KNOTS) for own in zip(z.T, self.values, strict=True)]
        )
