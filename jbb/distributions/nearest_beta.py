"""A rate's distribution as a conjugate prior: the nearest Beta, or mixture of Betas.

Nearest is in Kullback-Leibler divergence from the distribution, so the fit maximises the mean log
density of the prior, and no part of the distribution's tails is left uncovered.
"""

import numpy as np
from scipy.special import digamma, log_softmax, polygamma

from jbb.distributions.scalar import Distribution
from jbb.errors import InputError
from jbb.numerics import special
from jbb.numerics.newton import maximise
from jbb.priors.base import format_number
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import Beta
from jbb.priors.supports import Value

MOST_FITTED = 6
_CLOSE = 3e-5  # a divergence at which further components change no posterior noticeably
# The effective sample size needs all components but one to vanish at each end.
_LEAST_SHAPE = 2.0
_ATOM_SHAPE = 1e-4  # a Beta with this alpha has 99.8% of its mass below 1e-9, and stands for 0
_PINNED = 1e-6  # the sd of the log odds that stands for a fixed rate


def _fitted(rate: Value, masses: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, float]:
    """The best weights, alphas and betas (three rows) near `start`, and their mean log density.

    The unknowns are each component's log weight, the log odds of its mean in its own standard
    deviations, and the log of its size, in which the problem is well scaled for any shapes. The
    steps are Fisher's scoring: the scores' outer product stands in for the Hessian.
    """
    floors = np.full(start[1:].shape, _LEAST_SHAPE)
    floors[:, 0] = 0
    free = np.maximum(start[1:] - floors, 0.3 * start[1:])
    step = np.sqrt((1 / (1 + start[1:])).sum(axis=0)) * np.array([[0.5], [-0.5]])
    logs = np.array([rate.log, rate.log_complement])

    def unpacked(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        log_weights, shift, log_size = point.reshape(3, -1)
        return log_softmax(log_weights), free * np.exp(log_size + step * shift)

    def derivatives(point: np.ndarray) -> tuple[np.ndarray, ...]:
        log_weights, above = unpacked(point)
        shapes = floors + above
        each = (log_weights - special.log_beta(*shapes))[:, None] + shapes.T @ logs
        total = special.log_sum_exp(each, axis=0)
        shares, expected = np.exp(each - total), digamma(shapes) - digamma(shapes.sum(axis=0))
        slopes = above[..., None] * shares * (logs[:, None] - expected[..., None])
        by_shift = (step[..., None] * slopes).sum(axis=0)
        scores = np.vstack([shares - np.exp(log_weights)[:, None], by_shift, slopes.sum(axis=0)])
        return (total @ masses)[None], (scores @ masses)[None], -(scores * masses @ scores.T)[None]

    first = np.concatenate([np.log(start[0]), np.zeros(2 * start.shape[1])])
    point, height, _ = maximise(derivatives, first[None])
    log_weights, above = unpacked(point)
    return np.vstack([np.exp(log_weights), floors + above]), height[0]


def _by_moments(mean: float, variance: float) -> np.ndarray:
    return (mean * (1 - mean) / variance - 1) * np.array([mean, 1 - mean])


def _single(rate: Value, masses: np.ndarray) -> np.ndarray:
    """The nearest Beta's shapes, which match the means of log rate and log(1 - rate)."""
    mean = masses @ rate.value
    variance = masses @ (rate.value - mean) ** 2
    shapes = _by_moments(mean, max(variance, (_PINNED * mean * (1 - mean)) ** 2))
    if shapes.min() > 1e4:  # as good as normal, so that its moments say the same
        return shapes
    wanted = np.array([rate.log, rate.log_complement]) @ masses

    def derivatives(point: np.ndarray) -> tuple[np.ndarray, ...]:
        own = np.exp(point[0])
        score = own * (wanted - digamma(own) + digamma(own.sum()))
        information = np.outer(own, own) * (np.diag(polygamma(1, own)) - polygamma(1, own.sum()))
        return np.array([own @ wanted - special.log_beta(*own)]), score[None], -information[None]

    return np.exp(maximise(derivatives, np.log(shapes)[None], 1e-14 * shapes.min())[0][0])


def _continuous_part(rate: Distribution, most: int) -> np.ndarray:
    """Weights, alphas and betas: of the fewest components that are close, or of `most`."""
    x, masses = rate.rule(np.zeros(0))
    masses, value = masses / masses.sum(), rate.support.value(x)
    single = _single(value, masses)
    best = np.append(1.0, single)[:, None]
    if len(x) == 1 or single.min() > 1e9:  # rounding would swamp the divergence
        return best
    logs = np.array([value.log, value.log_complement])
    height = single @ logs @ masses - special.log_beta(*single)
    # The mean log density of the log odds under the distribution itself, which no fit exceeds.
    own = np.log(rate.coordinate_density(x) + 1e-300) - rate.support.log_jacobian(x)
    ceiling = masses @ (own + logs.sum(axis=0))
    for count in range(2, most + 1):
        if ceiling - height < _CLOSE:
            break
        # From wide to narrow, around the single Beta.
        start = np.vstack([np.ones(count) / count, np.outer(single, np.geomspace(0.3, 4, count))])
        mixture, reached = _fitted(value, masses, start)
        if reached > height:
            best, height = mixture, reached
    return best


def _check_varies(rate: Distribution) -> None:
    if rate.sd == 0:
        raise InputError("the rate is fixed, so no Beta stands for it")


def nearest_beta(rate: Distribution) -> Beta:
    """Where an atom makes the divergence infinite, it has the same mean and variance instead."""
    _check_varies(rate)
    if isinstance(exact := getattr(rate, "prior", None), Beta):
        return exact
    if rate.at_zero + rate.at_one > 0:
        return Beta(*_by_moments(rate.mean, rate.sd**2))
    return Beta(*_continuous_part(rate, 1)[1:, 0])


def nearest_mixture(rate: Distribution, most: int = MOST_FITTED) -> BetaMixture:
    """Of at most `most` components, and one more for each atom."""
    _check_varies(rate)
    if isinstance(exact := getattr(rate, "prior", None), Beta):
        return BetaMixture([1.0], [exact.alpha], [exact.beta])
    if exact is not None and len(exact.components) <= most:
        return exact
    components = _continuous_part(rate, most) * [[1 - rate.at_zero - rate.at_one], [1], [1]]
    # Away from its end, an atom's Beta falls as fast as the rest, which it then never outweighs.
    _, alpha, beta = components.min(axis=1)
    atoms = np.array([[rate.at_zero, _ATOM_SHAPE, beta], [rate.at_one, alpha, _ATOM_SHAPE]]).T
    components = np.hstack([components[:, np.argsort(-components[0])], atoms])
    components = components[:, components[0] > 1e-8]
    # Rounded far within each component's own width, so that the prior as printed is the prior.
    digits = 5 + int(np.log10(1 + components[1:].min(axis=0).max()) / 2)
    return BetaMixture(*([float(format_number(n, digits)) for n in row] for row in components))
