"""Among independent rates: each one's probability of being the highest, and its shortfall."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from jbb.inference.distributions import Distribution, Point
from jbb.inference.gaps import Side, flattened
from jbb.numerics.running import RunningRule, mass_above, mass_below, total

# A shortfall is an integral over the rate itself, also across the space between two arms.
_LOGISTIC = np.concatenate([np.arange(-42.0, -6, 3), np.arange(-6.0, 6, 2), np.arange(6.0, 43, 3)])
_VALUES_A_PASS = 2**16
_MANY_ARMS = 16


def _thinned(each: list[np.ndarray]) -> np.ndarray:
    """Few knots, among which no piece is wider than half of any arm's own piece there."""
    starts = np.concatenate([knots[:-1] for knots in each])
    order = np.argsort(starts)
    starts, widths = starts[order], np.concatenate([np.diff(knots) for knots in each])[order]
    kept = [starts[0]]
    for start, width in zip(starts, widths, strict=True):
        if start + width - kept[-1] > 1.25 * width:
            kept.append(start)
    return np.concatenate([kept, [k[0] for k in each if len(k) == 1], [max(k[-1] for k in each)]])


def _one_pass(sides: list[Side], members: np.ndarray, sign: int) -> np.ndarray:
    each = [side.rows(side.knots, members) for side in sides]
    if len(sides) > _MANY_ARMS and len(members) == 1:
        each = [_thinned([knots[0] for knots in each])[None]]
    knots = np.concatenate(each, axis=1)
    between = _LOGISTIC.clip(knots.min(axis=1, keepdims=True), knots.max(axis=1, keepdims=True))
    rule = RunningRule(np.sort(sign * np.concatenate([knots, between], axis=1)))
    x = sign * rule.nodes

    def masses_and_cdf(side: Side) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        masses = side.density(members)(x) * rule.weights
        if isinstance(side.rate, Point):
            below = 1.0 * (rule.nodes > sign * side.knots[0, 0])
            return masses, below, 1 - below
        return masses, mass_below(masses), mass_above(masses)

    arms = [masses_and_cdf(side) for side in sides]
    # P(all of some arms are below) and its complement, each without a subtraction.
    later = [(1.0, 0.0)]
    for _, below, above in arms[:0:-1]:
        later.append((later[-1][0] * below, later[-1][1] + later[-1][0] * above))
    rate_steps = expit(x) * expit(-x) * rule.weights
    found, earlier = np.empty((2, len(arms), len(members))), (1.0, 0.0)
    for arm, ((masses, below, above), rest) in enumerate(zip(arms, later[::-1], strict=True)):
        found[0, arm] = total(masses * earlier[0] * rest[0])
        found[1, arm] = total(rate_steps * below * (earlier[1] + earlier[0] * rest[1]))
        earlier = (earlier[0] * below, earlier[1] + earlier[0] * above)
    points = {arm: sign * s.knots[0, 0] for arm, s in enumerate(sides) if isinstance(s.rate, Point)}
    if leaders := [arm for arm, place in points.items() if place == max(points.values())]:
        found[0, leaders] = (1 - found[0].sum(axis=0)) / len(leaders)
    return found.clip(0, 1)


def best(rates: Sequence[Distribution], lowest: bool = False) -> np.ndarray:
    """Two rows, by arm and then by batch: P(it is the highest), and E[the highest - it].

    With `lowest`, P(it is the lowest) and E[it - the lowest].
    """
    shape = np.broadcast_shapes(*(np.shape(rate.mean) for rate in rates))
    sides = [Side(flattened(rate, shape)) for rate in rates]
    members = np.arange(np.prod(shape, dtype=int))
    step = max(_VALUES_A_PASS // (150 * len(sides) ** 2), 1)
    found = np.empty((2, len(sides), len(members)))
    for start in range(0, len(members), step):
        part = members[start : start + step]
        found[..., part] = _one_pass(sides, part, -1 if lowest else 1)
    return found.reshape(2, len(sides), *shape)
