"""Each group's posterior rate: a mixture, over the nodes, of its rate given the parameters."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np

from jbb.data.tables import Groups
from jbb.distributions.scalar import Distribution, Point, Tabulated
from jbb.inference.quadrature.grid import Grid
from jbb.models.base import Model, Rates
from jbb.numerics import special
from jbb.numerics.arrays import Array, materialised, pad, xp
from jbb.numerics.splines import LogSpline
from jbb.priors.families import reach
from jbb.priors.supports import UNIT, Value
from jbb.runtime.kernels import Kernel, map_threads

_GROUPS_A_CALL = 256
_KNOTS = (56, 256)  # tried in turn, until the density integrates to 1
_FARTHEST = 1e5  # in log odds from a Beta's centre; floats end at 745


def _gaps(rates: Rates) -> tuple[Array, Array]:
    """The distances from each node's mean to the next and the last along the first axis."""
    low = rates.mean[1:] < 0.5
    gaps = xp.abs(xp.where(low, xp.diff(rates.mean, axis=0), xp.diff(rates.complement, axis=0)))
    gaps = materialised(gaps + 1e-150)
    return xp.concatenate([gaps, gaps[-1:]]), xp.concatenate([gaps[:1], gaps])


def _missing_variance(rates: Rates) -> Array:
    """What each node's Beta lacks to reach its neighbours."""
    if np.ndim(rates.mean) == 0:
        return 0.0
    ahead, behind = _gaps(rates)
    variance = rates.mean * rates.complement * rates.dispersion / (1 + rates.dispersion)
    wanted = xp.minimum(0.8 * ahead * behind, 0.3 * (rates.mean * rates.complement) ** 2)
    return xp.maximum(wanted - variance, 0)


def _overlapping(rates: Rates, weights: Array) -> tuple[Array, Array, Array]:
    """The Betas' two parameters and their weights, with no gaps between neighbours.

    As the spread goes to 0 each Beta shrinks to a spike, and their sum to a comb. So they are
    widened, and the added variance is taken back out of the weights by a second difference.
    """
    added = materialised(_missing_variance(rates))
    share = rates.dispersion / (1 + rates.dispersion) + added / (
        rates.mean * rates.complement + 1e-300
    )
    total = materialised(jnp.clip(1 / (share + 1e-300) - 1, 1e-9, 1e280))
    if np.ndim(rates.mean):
        ahead, behind = _gaps(rates)
        moved = weights * added / (ahead + behind)
        up, down = moved / ahead, moved / behind
        none = jnp.zeros_like(up[:1])
        weights += up + down - jnp.concatenate([none, up[:-1]]) - jnp.concatenate([down[1:], none])
    return total * rates.mean + 1e-300, total * rates.complement + 1e-300, weights


def _knots(a: Array, b: Array, weights: Array, size: int) -> Array:
    """Log odds that cover the whole mixture, and more at its narrowest part, which is a spike."""
    centre, variance = materialised(special.log(a) - special.log(b)), materialised(1 / a + 1 / b)
    depth = materialised(jnp.maximum(19 + special.log(weights + 1e-300), 0))
    normal = jnp.sqrt(2 * depth * jnp.minimum(variance, 2))
    left, right = (
        jnp.minimum(jnp.maximum(reach(p, depth), normal), _FARTHEST) + 0.3 * normal for p in (a, b)
    )
    lower = jnp.min(materialised(jnp.where(depth > 0, centre - left, np.inf)))
    upper = jnp.max(materialised(jnp.where(depth > 0, centre + right, -np.inf)))

    mass = weights.sum(axis=0) + 1e-300
    middles = (weights * centre).sum(axis=0) / mass
    widths = jnp.sqrt(
        (weights * (jnp.minimum(variance, 1) + (centre - middles) ** 2)).sum(0) / mass
    )
    middle, scale = (mass * middles).sum(), 2.5 / (mass / (widths + 1e-100)).sum()
    first, last = jnp.arcsinh((lower - middle) / scale), jnp.arcsinh((upper - middle) / scale)
    narrowest = jnp.argmin(jnp.where(mass > 1e-6, widths, np.inf))
    around = np.sinh(np.linspace(-2.7, 2.7, size // 2)) * jnp.ravel(widths)[narrowest]
    spike = jnp.clip(jnp.ravel(middles)[narrowest] + around, lower, upper)
    return jnp.sort(
        jnp.concatenate([middle + scale * jnp.sinh(jnp.linspace(first, last, size)), spike])
    )


def _with_tails(spline: Array, below: Array, above: Array) -> Array:
    """Knots, density and slope, with a flat piece at each end that holds the mass beyond it.

    A Beta with a parameter near 0 has mass past any knots. Those rates are all 0 or 1 as floats, so
    only the amount matters. Where the knots were not cut short, the piece has no width.
    """

    def piece(end: Array, mass: Array, multiples: tuple[int, int]) -> Array:
        flat = jnp.array([[m * end[0] for m in multiples], [mass / abs(end[0])] * 2, [0.0, 0.0]])
        return jnp.where(abs(end[0]) > 0.9 * _FARTHEST, flat, end[:, None])

    first, last = piece(spline[:, 0], below, (2, 1)), piece(spline[:, -1], above, (1, 2))
    return jnp.concatenate([first, spline, last], axis=1)


def _mixture(
    model: Model, values: dict[str, Value], weights: Array, group: Groups, size: int
) -> dict:
    rates = model.group_rates(values, group)
    at_zero, at_one = (jnp.sum(weights * atom) for atom in (rates.at_zero, rates.at_one))
    # With all but no continuous part left, its shape no longer matters; this keeps it defined.
    weights = weights * (1 - rates.at_zero - rates.at_one + 1e-15)
    shape = np.broadcast_shapes(*map(np.shape, rates[:3]))
    weights = weights.sum(axis=tuple(range(weights.ndim - len(shape))))
    rates = Rates(*(materialised(jnp.broadcast_to(x, shape)) for x in rates[:3]))
    mean = jnp.sum(weights * rates.mean) + at_one
    within = rates.mean * rates.complement * rates.dispersion / (1 + rates.dispersion)
    variance = jnp.sum(weights * (within + (rates.mean - mean) ** 2))
    variance += at_zero * mean**2 + at_one * (1 - mean) ** 2

    weights = materialised(weights / weights.sum())
    a, b, sharpened = map(jnp.atleast_1d, _overlapping(rates, weights))
    knots = _knots(a, b, jnp.atleast_1d(weights), size)
    rate = jax.tree.map(materialised, Value.of_log_odds(knots))
    a, b, sharpened = (materialised(x).ravel() for x in (a, b, sharpened))
    logs = (
        rate.log[:, None] * a
        + rate.log_complement[:, None] * b
        - materialised(special.log_beta(a, b))
    )
    density, with_a, with_b = (special.exp(logs) @ (sharpened * jnp.stack([1 + 0 * a, a, b])).T).T
    slope = with_a * rate.complement - with_b * rate.value
    moments = jnp.stack([mean, jnp.sqrt(variance), at_zero, at_one])
    # Far out, a Beta's log odds has a density proportional to exp(a x) or exp(-b x).
    below, above = special.exp(logs[0]) / a @ sharpened, special.exp(logs[-1]) / b @ sharpened
    spline = _with_tails(jnp.stack([knots, density, slope]), below, above)
    return {"spline": spline, "moments": moments}


@Kernel
def _mixtures(
    model: Model, values: dict, weights: Array, counts: Array, used: Array, *, size: int
) -> dict:
    groups = Groups.of(*counts)

    def fill(index: Array, found: dict) -> dict:
        one = _mixture(model, values, weights, Groups(*(column[index] for column in groups)), size)
        return jax.tree.map(lambda every, own: every.at[index].set(own), found, one)

    length, knots = counts.shape[1], size + size // 2 + 4
    blank = {"spline": jnp.zeros((length, 3, knots)), "moments": jnp.zeros((length, 4))}
    return jax.lax.fori_loop(0, used, fill, blank)


def is_comb(grid: Grid) -> bool:
    """Whether enough of the posterior is spikes for coarse nodes to blur the groups' rates."""
    rates = grid.model.group_rates(grid.values, Groups(0.0, 0.0, 0.0))
    return grid.mean(_missing_variance(Rates(*np.broadcast_arrays(*rates[:3]))) > 0) > 1e-4


def group_rates(grid: Grid, successes: Array, failures: Array) -> Distribution:
    """The posterior rates of groups with these counts, in their shape. (0, 0) is a new group."""
    counts = np.array([successes, failures], float)
    shape = counts.shape[1:]
    model = grid.model.pinned()
    rates = model.group_rates(grid.values, Groups(0.0, 0.0, 0.0))
    if np.size(rates.mean) == 1 and not np.any(rates.dispersion):
        return _fixed_rate(grid, Groups.of(*counts))
    pairs, place = np.unique(counts[0].ravel() + 1j * counts[1].ravel(), return_inverse=True)
    counts = np.array([pairs.real, pairs.imag])
    # The kernel's arrays have no axis for data sets.
    values, weights = jax.tree.map(
        lambda x: np.asarray(x)[..., 0] if np.ndim(x) else x, (grid.values, grid.weights)
    )

    def run(members: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        def call(part: np.ndarray) -> list[np.ndarray]:
            padded = pad(counts[:, part], _GROUPS_A_CALL, axis=1)
            found = _mixtures(model, values, weights, padded, len(part), size=size)
            return [np.asarray(found[name])[: len(part)] for name in ("spline", "moments")]

        parts = np.array_split(members, len(members) // _GROUPS_A_CALL + 1 + (len(members) > 8))
        spline, moments = map(np.concatenate, zip(*map_threads(call, parts), strict=True))
        return spline.swapaxes(0, 1), moments.T

    arrays, moments = run(np.arange(len(pairs)), _KNOTS[0])
    spline = LogSpline(*arrays)
    if len(short := np.flatnonzero(~(np.abs(spline.mass - 1) < 4e-6 + 1e-15 * counts.sum()))):
        finer = run(short, _KNOTS[1])[0]
        arrays = np.pad(arrays, ((0, 0), (0, 0), (0, finer.shape[2] - arrays.shape[2])), "edge")
        arrays[:, short] = finer
    place = place.reshape(shape)
    return Tabulated(LogSpline(*arrays[:, place]), UNIT, *moments[:, place])


def _fixed_rate(grid: Grid, groups: Groups) -> Distribution:
    """Where the rate is fixed, and only the chance of its atoms is learnt."""
    each = [
        grid.model.group_rates(grid.values, Groups(*g))
        for g in zip(*map(np.ravel, groups), strict=True)
    ]
    atoms = np.array([[grid.mean(r.at_zero), grid.mean(r.at_one)] for r in each])
    shape = np.shape(groups.successes)
    return Point(np.full(shape, each[0].mean), UNIT, *atoms.T.reshape(2, *shape))


def draw_rates(rates: Rates, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A draw from each conditional distribution, and whether it is a structural zero."""
    shape = reduce(np.broadcast_shapes, map(np.shape, rates))
    drawn = np.broadcast_to(rates.mean, shape)
    if np.any(rates.dispersion):
        total = 1 / np.clip(rates.dispersion, 1e-30, 1e30)
        a, b = (np.maximum(total * share, 1e-300) for share in (rates.mean, rates.complement))
        drawn = generator.beta(a, b, shape)
    chance = generator.random(shape) if np.any(rates.at_zero + rates.at_one) else np.ones(shape) / 2
    structural = chance < rates.at_zero
    return np.where(structural, 0.0, np.where(1 - chance < rates.at_one, 1.0, drawn)), structural
