"""Importance sampling, the engine for many parameters.

Where the hints give a nested Laplace approximation, a standard normal is carried onto it. Otherwise
a mixture of Student t densities starts at the modes. Either is fitted again to a weighted sample
whose weights vary much, by EM (Cappe, Douc, Guillin, Marin and Robert 2008). The points are
scrambled Sobol points, whose replicates give the error. All is seeded, so every run is the same.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from scipy.special import softmax

from jbb.inference.accuracy import LARGEST_ERROR, Evidence, with_rounding
from jbb.inference.draws import Draws, Replicates
from jbb.inference.ladder import Ladder
from jbb.inference.modes import climb, starts
from jbb.inference.points import Blocks, Engine, Points
from jbb.inference.problem import Problem
from jbb.inference.proposals import Calibration, StudentMixture, Warp, sobol_points
from jbb.inference.transport import Transport
from jbb.models.normal import NormalModel
from jbb.numerics import special
from jbb.numerics.arrays import Array
from jbb.numerics.convolution import ROUGH
from jbb.numerics.rule import FLOOR, Window
from jbb.runtime.threads import map_threads

_SIZES = 2 ** np.array([12, 12, 13, 14, 14, 15, 17, 18, 19])  # of the samples, in turn
_CALIBRATED_SIZES = (2**10, 2**11, 2**12, 2**13)
_LEAST_SIZES = {False: 2**15, True: 2**17}  # from the modes: for an integral, and for quantiles
_AIM = 0.8 * LARGEST_ERROR
# A quantile's error is the weights' sd over the root of their number, once the proposal's own
# quantiles are known from so many further points; these keep it within 0.02 sd.
_POINTS_A_VARIANCE, _CONTROLS = 30_000, 2**14
_DEFENSIVE = 0.05  # the weight of a component as wide as the priors
_VALUES_A_PASS = 2**16  # points times groups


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


def _first_mixture(
    problem: Problem, generator: np.random.Generator
) -> tuple[StudentMixture, float]:
    """With the share of the posterior that may lie in modes which were not found."""
    windows = Window(*np.transpose([p.window() for p in problem.model.free_scalars.values()]))
    widths, size = (windows.stop - windows.start) / 5, problem.dimension
    for count in np.clip(400 // size, 4, 64) * np.array([1, 4]):
        shares, points, covariances, unseen = _distinct_modes(problem, count, widths.max() ** -2)
        if unseen < _AIM / 6:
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
    return StudentMixture(
        weights, centres, np.vstack([np.diag(widths**2)[None], 1.2 * scales])
    ), unseen


def _tempered(log_weights: np.ndarray) -> np.ndarray:
    """Weights that are flattened until enough points count for a fit."""
    for power in 0.7 ** np.arange(20):
        weights = softmax(power * log_weights)
        if 1 / (weights @ weights) > min(len(weights) / 10, 1000):
            break
    return weights


@lru_cache(16)
def _standard_points(dimension: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The start of one sequence, with their log density."""
    mixture = StudentMixture.standard(dimension)
    return (u := mixture.at(sobol_points(dimension + 2, size, 0, 1))), mixture.log_density(u)


@lru_cache(16)
def _calibration(dimension: int, size: int) -> Calibration:
    return Calibration.of(*_standard_points(dimension, size))


@dataclass(frozen=True)
class _Proposal:
    """A mixture's points, warped, and then carried to the problem's coordinates.

    Attributes:
        mixture: None for the standard one, whose points are those of one sequence.
        effort: With which the likelihood is computed.
    """

    problem: Problem
    mixture: StudentMixture | None
    transport: Transport | None = None
    warp: Warp | None = None
    effort: float = 1.0

    def points(self, size: int, seed: int = 0, first: int = 0) -> tuple[np.ndarray, ...]:
        """From the `first` on: before they are carried (N, d), after (d, N), and log densities."""
        if self.mixture:
            z = self.mixture.at(sobol_points(self.problem.dimension + 2, size, seed))
            logs = self.mixture.log_density(z)
        else:
            z, logs = (own[first:] for own in _standard_points(self.problem.dimension, size))
        z, warping = self.warp.apply(z) if self.warp else (z, 0.0)
        x, carrying = self.transport.apply(z.T) if self.transport else (z.T, 0.0)
        return z, x, logs - warping - carrying

    def weighted(self, size: int, seed: int = 0, first: int = 0) -> tuple[np.ndarray, ...]:
        """The same, with the log weights."""
        z, x, logs = self.points(size, seed, first)
        groups = np.count_nonzero(self.problem.table.weight) if self.transport else 0
        step = 2 ** int(np.log2(max(_VALUES_A_PASS // groups, 64))) if groups else 4096
        parts = np.array_split(x[..., None], max(len(logs) // step, 1), axis=1)
        densities = map_threads(partial(self.problem.evaluate, effort=self.effort), parts)
        return z, x, np.fmax(np.concatenate(densities)[:, 0] - logs, FLOOR)

    def with_least_effort(self) -> tuple[_Proposal, float]:
        """Where the likelihood takes integrals; with the error that they then add."""
        if not isinstance(getattr(self.problem.model, "inner", None), NormalModel):
            return self, 0.0
        x = self.points(_CALIBRATED_SIZES[0])[1][:, :8, None]
        rough, exact = (self.problem.log_likelihood(x, effort) for effort in (ROUGH, 1.0))
        error = 2 * np.abs(rough - exact).mean()
        return (replace(self, effort=ROUGH), error) if error < _AIM / 8 else (self, 0.0)

    def refitted(self, z: np.ndarray, logs: np.ndarray, error: float) -> _Proposal:
        weights, size = _tempered(logs), self.problem.dimension
        mixture, warp = self.mixture or StudentMixture.standard(size), self.warp
        if self.transport:
            z = (warp := Warp.fitted(z, weights)).inverse(z)
        is_poor = error > 4 * _AIM
        if self.transport and (is_poor := _variance(logs) > 0.4 + size / 40):
            mixture, is_poor = mixture.with_heavy_tails(), mixture.freedom == 7
        if is_poor and len(mixture.weights) * size**2 < min(
            len(z) / (8 if self.transport else 16), 2000
        ):
            mixture = mixture.split()
        # Each fitted number adds its own noise to the weights.
        if not self.transport or size**2 * (weights @ weights) < 2 * _variance(logs):
            for _ in range(3 if len(z) < 2**17 else 1):
                mixture = mixture.refitted(z, weights)
        return replace(self, mixture=mixture, warp=warp)


def _variance(logs: np.ndarray) -> float:
    """Of the weights, over their squared mean."""
    return len(logs) * (softmax(logs) ** 2).sum() - 1


@dataclass(frozen=True, eq=False)
class _Sample(Draws):
    """`shares` are the points' weights under the proposal itself."""

    proposal: _Proposal
    shares: np.ndarray

    @classmethod
    def at(
        cls,
        problem: Problem,
        x: np.ndarray,
        logs: np.ndarray,
        evidence: Evidence,
        proposal: _Proposal,
        shares: np.ndarray | None = None,
    ) -> _Sample:
        coordinates = dict(zip(problem.model.free_scalars, x[..., None], strict=True))
        logs, shares = (
            logs - special.log_sum_exp(logs),
            np.ones(len(logs)) if shares is None else shares,
        )
        weights, integral = np.exp(logs)[:, None], Replicates(logs[:, None])
        return cls(
            problem, coordinates, weights, evidence, integral, proposal, shares / shares.sum()
        )

    @cached_property
    def _controls(self) -> Points:
        x = self.proposal.points(_CONTROLS)[1]
        return self.at(self.problem, x, np.zeros(_CONTROLS), self.evidence, self.proposal)

    def quantiles(self, coordinate: Callable[[Points], Array], chances: np.ndarray) -> np.ndarray:
        """The weights say at what share of the proposal a quantile lies. More points of the
        proposal, which need no likelihood, say where that is."""
        if len(self.weights) >= _CONTROLS:
            return super().quantiles(coordinate, chances)
        order = np.argsort(coordinate(self)[:, 0])
        both = np.cumulative_sum(
            [self.weights[order, 0], self.shares[order]], axis=1, include_initial=True
        )
        places = np.interp(chances, *both) * _CONTROLS - 0.5
        return np.interp(places, np.arange(_CONTROLS), np.sort(coordinate(self._controls)[:, 0]))[
            :, None
        ]

    def _of_size(self, size: int) -> _Sample:
        if size not in self.memo:
            x, logs = self.proposal.weighted(size)[1:]
            if not self.proposal.mixture:
                logs = logs + np.log(_calibration(len(x), size).shares.clip(1e-3 / size))
            self.memo[size] = self.at(self.problem, x, logs, self.evidence, self.proposal)
        return self.memo[size]

    def for_mixtures(self, share: float) -> Points:
        noise = (len(self.weights) * (self.weights**2).sum() - 1) * bool(self.proposal.mixture)
        needed = max(
            2**9 if share < 0.3 else 2**11 if share < 0.7 else _CONTROLS, 10**5 * noise * share
        )
        size = min(2 ** int(np.ceil(np.log2(needed))), _CONTROLS)
        return self if size == len(self.weights) else self._of_size(size)

    def draw(self, count: int, generator: np.random.Generator) -> dict[str, np.ndarray]:
        """From a sample at least as large, so that few are repeats."""
        size = min(2 ** (count - 1).bit_length(), _CONTROLS)
        return Draws.draw(
            self if size <= len(self.weights) else self._of_size(size), count, generator
        )


def _calibrated(
    problem: Problem, proposal: _Proposal, fine: bool, added: float, aim: float
) -> tuple[Any, ...]:
    """A small sample, where the posterior is so close to its approximation that this serves, or
    else None; and the points that were tried, with their log weights."""
    z, x, logs = np.empty((0, problem.dimension)), np.empty((problem.dimension, 0)), np.empty(0)
    for size in _CALIBRATED_SIZES:
        more = proposal.weighted(size, first=len(logs))
        z, x, logs = np.vstack([z, more[0]]), np.hstack([x, more[1]]), np.append(logs, more[2])
        calibration = _calibration(problem.dimension, size)
        log_evidence, error = calibration.estimate(logs)
        if error + added < aim and size >= fine * _POINTS_A_VARIANCE * _variance(logs):
            evidence = with_rounding(problem, np.array([log_evidence]), error + added, sampled=True)
            shares = calibration.shares.clip(1e-3 / size)
            return (
                _Sample.at(problem, x, logs + np.log(shares), evidence, proposal, shares),
                z,
                logs,
            )
        if size > _CALIBRATED_SIZES[0] and error * (size / _CALIBRATED_SIZES[-1]) ** 0.5 > aim:
            break
    return None, z, logs


def _sample(problem: Problem, fine: bool, aim: float) -> Draws:
    compact = problem.compact()
    if ladder := Ladder.of(compact):
        proposal, unseen = _Proposal(
            compact, None, Transport.of(compact, ladder)
        ).with_least_effort()
        sample, z, logs = _calibrated(problem, proposal, fine, unseen, aim)
        if sample:
            return sample
        proposal = proposal.refitted(z, logs, 0.0)
    else:
        mixture, unseen = _first_mixture(compact, np.random.default_rng(0))
        proposal = _Proposal(compact, mixture)
    for seed, size in enumerate(_SIZES.tolist(), 1):
        z, x, logs = proposal.weighted(size, seed)
        log_evidence, error = Replicates(logs[:, None] - np.log(size)).reweighted(0.0)
        needed = min(fine * _POINTS_A_VARIANCE * _variance(logs), _LEAST_SIZES[True])
        is_enough = size >= (needed if ladder else _LEAST_SIZES[fine])
        if size == _SIZES[-1] or (is_enough and error[0] + unseen < aim):
            break
        proposal = proposal.refitted(z, logs, error[0])
    log_evidence = np.where(log_evidence > FLOOR / 2, log_evidence, -np.inf)
    evidence = with_rounding(problem, log_evidence, error + unseen, sampled=True)
    return _Sample.at(problem, x, logs, evidence, proposal)


@dataclass(frozen=True)
class ImportanceSampling(Engine):
    aim: float = _AIM  # for the error of the log evidence

    def points(self, problem: Problem, *, fine: bool) -> list[Blocks]:
        each = np.arange(problem.size)[:, None]
        # One job, since each sample takes all the cores.
        return [((one, _sample(problem.take(one), fine, self.aim)) for one in each)]
