"""Two parameters' joint posterior as contours, with Laplace's ellipse."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from jbb.analysis.fit import Posterior
from jbb.errors import InputError
from jbb.inference.laplace import laplace_of
from jbb.inference.quadrature.grid import Grid
from jbb.report.canvas import INK, ORANGE, Panel, legend
from jbb.report.scales import natural, padded, set_scale, usual
from jbb.text.wording import spoken

_SHADES = {0.95: "#D3E6F2", 0.8: "#94C3DF", 0.5: "#3F95C5"}


def _surface(grid: Grid) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A mesh of the two outermost coordinates, its log density, and that of each shade's edge."""
    outer, inner = (nodes[..., 0] for nodes in grid.integral.nodes[:2])
    mass = grid.weights_for(grid.integral.nodes[1])[..., 0] + 1e-300
    height = np.log(mass / (grid.integral.steps[0] * grid.integral.steps[1])[..., 0])
    order = np.argsort(-height, axis=None)
    levels = np.interp(list(_SHADES), np.cumsum(mass.flat[order]), height.flat[order])
    # The inner nodes jump from one outer node to the next, which would tear the contours.
    centre = np.average(inner, axis=0, weights=mass)
    width = np.sqrt(np.average((inner - centre) ** 2, axis=0, weights=mass))
    even = centre + width * np.sinh(np.linspace(-2.9, 2.9, 141))[:, None]
    lines = zip(even.T, inner.T, height.T, strict=True)
    height = np.array([np.interp(*line, left=-700, right=-700) for line in lines]).T
    return np.broadcast_to(outer, even.shape), even, height, levels


def joint(posterior: Posterior) -> Panel:
    """Any third parameter is integrated out."""
    model = posterior.model
    if not 2 <= len(priors := model.free_scalars) <= 3:
        raise InputError(f"a joint plot needs two free parameters or three, not {len(priors)}")
    grid = posterior.solution.points
    outermost = list(grid.coordinates)[:2]
    names = [name for name in priors if name in outermost]
    *mesh, height, levels = _surface(grid)
    x, y = (mesh[outermost.index(name)] for name in names)

    laplace, pair = laplace_of(grid.problem), [list(priors).index(name) for name in names]
    mode, covariance = laplace.mode[0, pair], laplace.covariance[0][np.ix_(pair, pair)]
    ellipse = np.empty((2, 0))
    if np.isfinite(covariance).all() and np.linalg.det(covariance) > 0:
        angle = np.linspace(0, 2 * np.pi, 120)
        circle = np.sqrt(-2 * np.log(0.05)) * np.array([np.cos(angle), np.sin(angle)])
        ellipse = mode[:, None] + np.linalg.cholesky(covariance) @ circle
    supports = [priors[name].support for name in names]

    def values(*coordinates: Any) -> list[Any]:
        return [natural(*both) for both in zip(supports, coordinates, strict=True)]

    def draw(ax: Axes) -> None:
        inside = height >= levels[0] - 0.5
        seen = values(*np.hstack([[x[inside], y[inside]], ellipse]))
        for which, name, support, shown in zip("xy", names, supports, seen, strict=True):
            set_scale(ax, which, spoken(name), usual(support))
            ax.set(**{f"{which}lim": padded(usual(support), shown)})
        bounds = np.append(levels, height.max() + 1) + 1e-9 * np.arange(4)
        ax.contourf(*values(x, y), height, bounds, colors=[*_SHADES.values()])
        entries: dict[str, Any] = {f"{p:.0%}": Patch(color=_SHADES[p]) for p in sorted(_SHADES)}
        if ellipse.size:
            (entries["Laplace 95%"],) = ax.plot(*values(*ellipse), color=ORANGE, ls="--", lw=1.4)
            ax.plot(*values(*mode), "+", color=INK)
        legend(ax, entries)

    return Panel(f"Joint posterior of {' and '.join(map(spoken, names))}", draw)
