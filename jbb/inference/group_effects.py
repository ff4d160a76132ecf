"""Each group's own log odds ratio: a mixture, over the nodes, of its posterior given them."""

from typing import NamedTuple

import numpy as np

from jbb.distributions.scalar import Distribution, Point, Tabulated
from jbb.inference.paired import PairedGrid
from jbb.models.effects import SPREAD
from jbb.models.pairs import Pairs
from jbb.numerics.arrays import Array
from jbb.numerics.convolution import Blurred
from jbb.numerics.special import LOG_SQRT_TWO_PI
from jbb.numerics.splines import LogSpline, side_by_side
from jbb.priors.supports import REAL

_KNOTS = (40, 160, 640)  # tried in turn, until the density integrates to 1
_INTEGRALS_A_PASS = 2**13


class _Nodes(NamedTuple):
    mean: np.ndarray
    spread: np.ndarray
    weight: np.ndarray
    gap: np.ndarray  # between this mean and the next at the same spread


def _thinned(grid: PairedGrid) -> _Nodes:
    """As few of the grid's nodes as a mixture over them needs."""
    weights = grid.weights.reshape(-1, grid.weights.shape[-2] if SPREAD in grid.model.free else 1)
    mean, spread = (
        np.broadcast_to(x, grid.weights.shape).reshape(weights.shape)
        for x in grid.model.point(grid.values)
    )
    masses, kept = weights.sum(axis=0), []
    skip = next(
        k for k in (4, 3, 2, 1) if all(abs(k * masses[j::k].sum() - 1) < 3e-6 for j in range(k))
    )
    for column in np.flatnonzero(masses[::skip] > 1e-9) * skip:
        means, shares, stride = mean[:, column], weights[:, column] / masses[column], 1
        gaps = 0 * means
        if len(means) > 1:
            gaps = np.abs(np.gradient(means))
            sd = np.sqrt(shares @ (means - shares @ means) ** 2)
            # The means may lie further apart where the spread joins them up.
            widest = np.clip(0.7 * spread[0, column], 0.25 * sd, 0.6 * min(sd, sd**0.5))
            # In a long tail the gaps grow, and the widest that still has mass decides.
            stride = max(int(widest / gaps[shares > 1e-3 * shares.max()].max()), 1)
        nodes = [means, spread[:, column], stride * weights[:, column], stride * gaps]
        kept.append(np.array(nodes)[:, ::stride])
    every = np.hstack(kept)
    found = _Nodes(*every[:, every[2] > 1e-11])
    return found._replace(weight=found.weight / found.weight.sum())


def _knots(pairs: Pairs, members: np.ndarray, nodes: _Nodes, given: Blurred, size: int) -> Array:
    """For each group: knots that cover its mixture, and are closest where it is narrowest."""
    centres = nodes.mean + given.shift
    sds = np.sqrt(given.variance + np.maximum(nodes.gap**2 - nodes.spread**2, 0)) + 1e-13
    depth = np.maximum(19 + np.log(nodes.weight), 0)
    # The tails may be exponential, but are no longer than the normal's.
    normal = np.sqrt(2 * depth)
    reach = sds * (normal + 0.7 * depth * np.minimum(sds, 1))
    reach = np.minimum(reach, normal * (nodes.spread + sds))
    ends = np.array([(centres - reach).min(axis=1), (centres + reach).max(axis=1)])

    def focus(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights = weights / weights.sum(axis=1, keepdims=True)
        middle = (weights * centres).sum(axis=1)
        variance = (weights * (centres - middle[:, None]) ** 2).sum(axis=1)
        return middle, np.sqrt(variance + (weights / sds).sum(axis=1) ** -2)

    foci = [focus(nodes.weight / sds)]
    if size > _KNOTS[0]:
        # The bulk, a spike from the smallest spreads, and the likelihood's own peak or cliff.
        foci += [focus(nodes.weight + 0 * sds), focus(nodes.weight * (depth > 5) / sds**2)]
        foci += [(pairs.centres[members].clip(*ends), pairs.precisions[members] ** -0.5)]
    knots = []
    for middle, scale in foci:
        first, last = np.arcsinh((ends - middle) / scale)
        knots.append(middle + scale * np.sinh(np.linspace(first, last, size // len(foci))))
    return np.sort(np.concatenate(knots).T)


def _densities(
    pairs: Pairs, members: np.ndarray, nodes: _Nodes, given: Blurred, size: int
) -> np.ndarray:
    """The knots, densities and slopes of the groups' splines.

    As the spread goes to 0 each node's normal shrinks to a spike, and their sum to a comb. So they
    are widened to the gaps, and a Hermite polynomial takes the added variance back out.
    """
    knots = _knots(pairs, members, nodes, given, size)
    own, own_slope = pairs.log_likelihood(members[:, None], knots, 1)
    sd = np.maximum(nodes.spread, nodes.gap)
    added = 1 - (nodes.spread / sd) ** 2
    even = (1 + added / 2 + 3 * added**2 / 8, -added / 2 - 3 * added**2 / 4, added**2 / 8)
    # Widened about the group's own conditional mean, which its slope moves from the node's.
    tilt = given.slope * (added > 0)
    centre = nodes.mean + tilt * nodes.spread**2
    log_height = np.log(nodes.weight / sd) - LOG_SQRT_TWO_PI - given.log_mean
    log_height -= 0.5 * (tilt * nodes.spread) ** 2
    density, slope = np.empty((2, *knots.shape))
    for index in range(size):
        away = knots[:, index, None] - centre
        z = away / sd
        square = z * z
        logs = own[:, index, None] + log_height - tilt * away - 0.5 * square
        masses = np.exp(logs.clip(-200, 200))
        if added.any():
            rise = masses * z * (2 * even[1] + 4 * even[2] * square)
            masses *= even[0] + square * (even[1] + square * even[2])
            slope[:, index] = (rise - masses * z) @ (1 / sd) - (masses * tilt).sum(axis=1)
        else:
            slope[:, index] = -(masses * z) @ (1 / sd)
        density[:, index] = masses.sum(axis=1)
    return np.array([knots, density, slope + own_slope * density])


def group_effects(grid: PairedGrid, members: np.ndarray) -> Distribution:
    """The log odds ratios of the tables at these positions, in their shape; 0 is a new group."""
    pairs, nodes = grid.model.pairs, _thinned(grid)
    if not (nodes.spread + nodes.gap).any():
        return Point(np.full(np.shape(members), nodes.mean[0]), REAL)
    flat = np.ravel(members)
    splines, moments, step = [], [], max(_INTEGRALS_A_PASS // len(nodes.mean), 1)
    for start in range(0, len(flat), step):
        some = flat[start : start + step]
        given = pairs.each(some[:, None], nodes.mean, nodes.spread)
        centres = nodes.mean + given.shift
        mean = centres @ nodes.weight
        moments.append([mean, (given.variance + (centres - mean[:, None]) ** 2) @ nodes.weight])
        allowed = 1e-5 + 1e-15 * pairs.cells[:, some].sum(axis=0)
        for size in _KNOTS:
            arrays = _densities(pairs, some, nodes, given, size)
            if (np.abs(LogSpline(*arrays).mass - 1) < allowed).all():
                break
        splines.append(arrays)
    mean, variance = np.hstack(moments).reshape(2, *np.shape(members))
    spline = LogSpline(*side_by_side(splines).reshape(3, *np.shape(members), -1))
    return Tabulated(spline, REAL, mean, np.sqrt(variance))
