"""Among independent rates: each one's probability of being the highest, and its shortfall."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from jbb.distributions.contrasts import Side
from jbb.distributions.scalar import Distribution, Point
from jbb.numerics.arrays import Array
from jbb.numerics.cumulative import RunningRule, mass_above, mass_below, total

# A shortfall is an integral over the rate itself, also across the space between two arms.
LOGISTIC = np.concatenate([np.arange(-42.0, -6, 3), np.arange(-6.0, 6, 2), np.arange(6.0, 43, 3)])
_VALUES_A_PASS = 2**16
_MANY_ARMS = 16


def snapped(knots: np.ndarray) -> np.ndarray:
    """Each moved to a multiple of a power of two near its own spacing, which similar arms share.
    So few distinct knots resolve many arms."""
    spacing = np.maximum(np.gradient(knots, axis=-1), 1e-15 * (1 + np.abs(knots)))
    step = 2.0 ** np.floor(np.log2(spacing / 2))
    return np.round(knots / step) * step


def contest(
    masses: np.ndarray, below: np.ndarray, above: np.ndarray, rate_steps: np.ndarray, copies: Array
) -> np.ndarray:
    """Two rows: each arm's P(it is the highest) = int f_i prod_j F_j, and its expected shortfall
    from the highest = int F_i (1 - prod_j F_j) d rate, where j runs over the other arms.

    The arrays are on the nodes of a `RunningRule`, with the arms along their second axis.

    Args:
        below, above: F and 1 - F, each without a subtraction.
        copies: How many arms each one stands for.
    """
    logs = np.where(below < 0.5, np.log(below.clip(1e-300, None)), np.log1p(-above.clip(0.0, 0.5)))
    others = (copies * logs).sum(axis=1, keepdims=True) - logs
    shortfall = rate_steps[:, None] * below * -np.expm1(others)
    return np.array([total(masses * np.exp(others)), total(shortfall)]).clip(0, 1)


def rank_probabilities(masses: np.ndarray, above: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """As for `contest`: each arm's P(rank = 1), P(rank = 2), ... along a first axis.

    The number of other arms above x has the generating function prod_j (F_j + z (1 - F_j)), whose
    coefficients follow from its values at the roots of unity. With an odd number of roots none is
    -1, so no factor vanishes and an arm's own can be divided out.
    """
    count = int(copies.sum())
    roots = np.exp(-2j * np.pi * np.arange(1, count // 2 + 1) / (count | 1)).astype(np.complex64)
    masses, above, values = masses.astype(np.float32), above.astype(np.float32), [total(masses)]
    for root in roots:
        factors = above * (root - 1) + 1
        every = np.repeat(factors, copies.ravel(), axis=1).prod(axis=1, keepdims=True)
        values.append(total(masses * every / factors))
    return np.fft.irfft(values, count | 1, axis=0)[:count]


def _one_pass(sides: list[Side], members: np.ndarray, sign: int, copies: np.ndarray) -> np.ndarray:
    each = [side.rows(side.knots, members) for side in sides]
    if len(sides) > _MANY_ARMS and len(members) == 1:
        # With their midpoints, since merging may widen a piece.
        halved = (np.sort(np.append(k, k[:, 1:] - np.diff(k) / 2)) for k in each)
        merged = [snapped(k) if len(k) > 1 else k for k in halved]
        each = [np.unique(np.concatenate(merged))[None]]
    knots = np.concatenate(each, axis=1)
    between = LOGISTIC.clip(knots.min(axis=1, keepdims=True), knots.max(axis=1, keepdims=True))
    rule = RunningRule(np.sort(sign * np.concatenate([knots, between], axis=1)))
    x, present = sign * rule.nodes, copies > 0
    masses = np.stack([side.density(members)(x) * rule.weights for side in sides], axis=1)
    below, above = mass_below(masses), mass_above(masses)
    places = np.full(copies.shape, -np.inf)
    for arm, side in enumerate(sides):
        if isinstance(side.rate, Point):
            place = sign * side.fixed_at(members)
            places[arm], below[:, arm] = (
                np.where(present[arm], place, -np.inf),
                rule.nodes > place[:, None],
            )
            above[:, arm] = 1 - below[:, arm]
    chance_and_loss = contest(
        masses, below, above, expit(x) * expit(-x) * rule.weights, copies[..., None]
    )
    # Fixed rates have no density. The highest of them share what the others leave.
    leaders = (places == places.max(axis=0)) & np.isfinite(places)
    chance_and_loss = np.where(present, chance_and_loss, np.array([0, np.nan])[:, None, None])
    rest = (1 - (copies * chance_and_loss[0]).sum(axis=0)) / np.maximum(
        (copies * leaders).sum(axis=0), 1
    )
    chance_and_loss[0] = np.where(leaders, rest.clip(0, 1), chance_and_loss[0])
    return chance_and_loss


def best(rates: Sequence[Distribution], lowest: bool = False, copies: Array = 1) -> np.ndarray:
    """Two rows, by arm and then by batch: P(it is the highest), and E[the highest - it].

    With `lowest`, P(it is the lowest) and E[it - the lowest]. `copies` says how many arms each
    one stands for, by arm and batch; one that stands for none gets 0 and NaN.
    """
    shape = np.broadcast_shapes(*(np.shape(rate.mean) for rate in rates))
    sides = [Side(rate, shape) for rate in rates]
    members = np.arange(np.prod(shape, dtype=int))
    copies = np.broadcast_to(copies, (len(sides), *shape)).reshape(len(sides), -1)
    step = max(_VALUES_A_PASS // (150 * len(sides) ** 2), 1)
    chance_and_loss = np.empty((2, len(sides), len(members)))
    for start in range(0, len(members), step):
        part = members[start : start + step]
        with np.errstate(over="ignore", invalid="ignore"):  # in the rows of absent arms
            chance_and_loss[..., part] = _one_pass(
                sides, part, -1 if lowest else 1, copies[:, part]
            )
    return chance_and_loss.reshape(2, len(sides), *shape)
