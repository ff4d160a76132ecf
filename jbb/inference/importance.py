"""Importance sampling from a mixture of Student t densities, the engine for many parameters.

The mixture starts at the modes, and is fitted again to each weighted sample by EM (Cappe, Douc,
Guillin, Marin and Robert 2008). The points are scrambled Sobol points, and independent scramblings
give the error. All is seeded, so every run gives the same result.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincinv, gammaln, ndtri, softmax

from jbb.inference.accuracy import LARGEST_ERROR, with_rounding
from jbb.inference.draws import REPLICATES, Draws, Replicates
from jbb.inference.modes import climb, starts
from jbb.inference.points import Blocks, Engine
from jbb.inference.problem import Problem
from jbb.numerics import special
from jbb.numerics.rule import FLOOR, Window
from jbb.runtime.threads import map_threads

_FREEDOM = 7
_SIZES = 2 ** np.array([12, 12, 13, 13, 14, 15, 17, 18, 19])  # of the samples, in turn
_LEAST_SIZES = {False: 2**15, True: 2**17}  # for an integral, and for quantiles to 0.02 sd
_AIM = LARGEST_ERROR / 2
_DEFENSIVE = 0.05  # the weight of a component as wide as the priors, which bounds the weights


class _Mixture(NamedTuple):
    """Multivariate t densities, along a first axis. The first is the defensive one."""

    weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray  # matrices

    def components(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At points (N, d): each component's log of weight times density, and squared distance."""
        roots, size = np.linalg.cholesky(self.scales), x.shape[1]
        each = zip(self.centres, np.linalg.inv(roots), strict=True)
        squares = np.array(
            [np.einsum("ni,ni->n", z := (x - c) @ inverse.T, z) for c, inverse in each]
        )
        log_norm = gammaln((_FREEDOM + size) / 2) - gammaln(_FREEDOM / 2)
        log_norm -= size / 2 * np.log(_FREEDOM * np.pi) + np.log(np.einsum("kii->ki", roots)).sum(1)
        logs = -(_FREEDOM + size) / 2 * np.log1p(squares / _FREEDOM)
        return logs + (np.log(self.weights) + log_norm)[:, None], squares

    def at(self, uniform: np.ndarray) -> np.ndarray:
        """From points in a unit cube: a component, a chi-square, and then a normal vector."""
        chosen = np.searchsorted(np.cumsum(self.weights)[:-1], uniform[:, 0])
        square = 2 * gammaincinv(_FREEDOM / 2, uniform[:, 1:2])
        x = ndtri(uniform[:, 2:]) * np.sqrt(_FREEDOM / square)
        for k, root in enumerate(np.linalg.cholesky(self.scales)):
            x[chosen == k] = self.centres[k] + x[chosen == k] @ root.T
        return x

    def split(self) -> "_Mixture":
        """Each fitted component in two, along its longest axis, to follow a curved ridge."""
        variances, axes = np.linalg.eigh(self.scales[1:])
        shift = 0.6 * np.sqrt(variances[:, -1:]) * axes[..., -1]
        scales = self.scales[1:] - shift[:, None] * shift[..., None]
        return _Mixture(
            np.concatenate([self.weights[:1], *[self.weights[1:] / 2] * 2]),
            np.vstack([self.centres[:1], self.centres[1:] - shift, self.centres[1:] + shift]),
            np.vstack([self.scales[:1], scales, scales]),
        )

    def refitted(self, x: np.ndarray, weights: np.ndarray) -> "_Mixture":
        """One step of EM. A component that few points inform keeps most of its old shape."""
        (logs, squares), size = self.components(x), x.shape[1]
        masses = softmax(logs, axis=0) * weights + 1e-300
        centres, scales = self.centres.copy(), self.scales.copy()
        for k in range(1, len(masses)):
            shares = masses[k] / masses[k].sum()
            robust = shares * (_FREEDOM + size) / (_FREEDOM + squares[k])
            trust = 1 / (1 + 3 * size * shares @ shares)
            away = x - (centre := robust @ x / robust.sum())
            centres[k] += trust * (centre - centres[k])
            scales[k] += trust * ((robust * away.T) @ away / robust.sum() - scales[k])
        fitted = masses[1:].sum(axis=1) + 0.01 / len(masses)
        return _Mixture(
            np.append(_DEFENSIVE, (1 - _DEFENSIVE) * fitted / fitted.sum()), centres, scales
        )


def _distinct_modes(problem: Problem, count: int, least_curvature: float) -> tuple[Any, ...]:
    """Their shares, points and covariances; and the share of those that just one climb found, which
    is the Good-Turing estimate of what none did."""
    modes = climb(problem, starts(problem, count)[0][..., 0].T)
    log_masses, covariances = modes.normal(least_curvature)
    away = modes.point[:, None] - modes.point
    distances = np.einsum("kij,kij->ki", away @ np.linalg.inv(covariances), away)
    kept: list[int] = []
    for k in np.argsort(-modes.height):
        if (distances[kept, k] > 4).all():
            kept.append(k)
    shares = softmax(np.fmax(log_masses[kept], FLOOR))
    alone = (distances[kept] < 16).sum(axis=1) == 1
    matter = np.array(kept)[shares > 1e-6]
    return shares[shares > 1e-6], modes.point[matter], covariances[matter], shares @ alone


def _first_mixture(problem: Problem, generator: np.random.Generator) -> tuple[_Mixture, float]:
    """With the share of the posterior that may lie in modes which were not found."""
    windows = Window(*np.transpose([p.window() for p in problem.model.free_scalars.values()]))
    widths, size = (windows.stop - windows.start) / 5, problem.dimension
    for count in np.clip(400 // size, 4, 64) * np.array([1, 4]):
        shares, points, covariances, unseen = _distinct_modes(problem, count, widths.max() ** -2)
        if unseen < _AIM / 4:
            break
    # Several components for a mode can follow its skewness, or a funnel; each has d^2 numbers.
    copies = np.maximum(np.rint(np.clip(600 // size**2, 1, 10) * shares), 1).astype(int)
    shares, points, scales = (
        np.repeat(x, copies, axis=0) for x in (shares / copies, points, covariances)
    )
    jitter = np.linalg.cholesky(scales) @ generator.normal(size=(len(points), size, 1))
    points = points + 0.7 * jitter[..., 0] * np.repeat(copies > 1, copies)[:, None]
    weights = np.append(_DEFENSIVE, (1 - _DEFENSIVE) * (shares + 0.02) / (shares + 0.02).sum())
    centres = np.vstack([windows.centre, points])
    return _Mixture(weights, centres, np.vstack([np.diag(widths**2)[None], 1.2 * scales])), unseen


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Weights that are flattened until enough points count for a fit."""
    for power in 0.7 ** np.arange(20):
        weights = softmax(power * log_weights)
        if 1 / (weights @ weights) > min(len(weights) / 10, 1000):
            break
    return weights


def _sample(problem: Problem, least_size: int) -> Draws:
    from scipy.stats import qmc

    compact, generator = problem.compact(), np.random.default_rng(0)
    mixture, unseen = _first_mixture(compact, generator)
    for size in _SIZES:
        cubes = [qmc.Sobol(problem.dimension + 2, rng=generator) for _ in range(REPLICATES)]
        x = mixture.at(np.vstack([cube.random(size // REPLICATES) for cube in cubes]) + 2.0**-31)

        def log_weights(part: np.ndarray, mixture: _Mixture = mixture) -> np.ndarray:
            proposal = special.log_sum_exp(mixture.components(part)[0], axis=0)
            return compact.evaluate(part.T[..., None])[:, 0] - proposal

        logs = np.concatenate(map_threads(log_weights, np.split(x, size // _SIZES[0])))
        log_evidence, error = Replicates(logs[:, None] - np.log(size)).reweighted(0.0)
        if size == _SIZES[-1] or (size >= least_size and error[0] < _AIM):
            break
        weights = _tempered(logs)
        has_room = len(mixture.weights) * problem.dimension**2 < min(size / 16, 1500)
        if error[0] > 4 * _AIM and has_room:
            mixture = mixture.split()
        for _ in range(3):
            mixture = mixture.refitted(x, weights)
    log_evidence = np.where(log_evidence > FLOOR / 2, log_evidence, -np.inf)
    evidence = with_rounding(problem, log_evidence, error + unseen, sampled=True)
    coordinates = dict(zip(problem.model.free_scalars, x.T[..., None], strict=True))
    shares = (logs - special.log_sum_exp(logs))[:, None]
    return Draws(problem, coordinates, np.exp(shares), evidence, Replicates(shares))


class ImportanceSampling(Engine):
    def points(self, problem: Problem, *, fine: bool) -> list[Blocks]:
        each = np.arange(problem.size)[:, None]
        # One job, since each sample takes all the cores.
        return [((one, _sample(problem.take(one), _LEAST_SIZES[fine])) for one in each)]
