"""A prior on coefficients, as a joint one for those of each term.

Student's t becomes a multivariate t, whose density depends on their length alone, as a normal
prior's does already. So it is the same however a factor's levels are ordered.
"""

import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import Array, is_traced, xp
from jbb.priors.base import Fixed, Prior
from jbb.priors.families import Normal, StudentT


def can_be_spherical(prior: Prior) -> bool:
    is_central = isinstance(prior, StudentT | Normal) and (is_traced(prior) or not prior.loc)
    return is_central or isinstance(prior, Fixed)


def log_prob(prior: Prior, terms: np.ndarray, b: Array) -> Array:
    """`terms` has a row of 0 and 1 for each term, and `b` the coefficients along a first axis."""
    if not isinstance(prior, StudentT):
        return prior.log_prob(b).sum(axis=0)
    sizes, squares = terms.sum(axis=1), xp.tensordot(terms, (b - prior.loc) ** 2, 1)
    log_norm = special.log_gamma(prior.df / 2) - special.log_gamma((prior.df + sizes) / 2)
    log_norm += sizes / 2 * xp.log(np.pi * prior.df * prior.scale**2)
    logs = xp.log1p(squares / (prior.df * prior.scale**2))
    return -xp.tensordot((prior.df + sizes) / 2, logs, 1) - log_norm.sum()


def sample(
    prior: Prior, terms: np.ndarray, generator: np.random.Generator, shape: tuple[int, ...]
) -> np.ndarray:
    if not isinstance(prior, StudentT):
        return prior.sample(generator, (terms.shape[1], *shape))
    sizes = np.sqrt(generator.chisquare(prior.df, (len(terms), *shape)) / prior.df)
    normal = generator.normal(0, prior.scale, (terms.shape[1], *shape))
    return prior.loc + normal / np.tensordot(terms.T, sizes, 1)
