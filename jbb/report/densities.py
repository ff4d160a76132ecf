"""Priors and posteriors as curves."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jbb.analysis.choice import Choice
from jbb.analysis.contrast import Contrast
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior
from jbb.distributions.scalar import Distribution, Point
from jbb.models.effects import MEAN
from jbb.priors.base import Prior
from jbb.priors.supports import REAL, UNIT, Support
from jbb.report.canvas import BLUE, GREY, INK, Panel, legend, line_style, say, short
from jbb.report.scales import coordinate, natural, padded, set_scale, usual
from jbb.text.wording import spoken

_POINTS = 160
_MOST_NAMED, _MOST_CURVES = 6, 60


def _bulk(distribution: Distribution, tail: float = 0.001) -> np.ndarray:
    """The ends and the middle of the continuous part."""
    x = [distribution.coordinate_quantile(np.array(p)) for p in (tail, 0.5, 1 - tail)]
    return natural(distribution.support, x)


def _view(
    distributions: list[Distribution], logarithmic: bool, reference: float | None
) -> tuple[Support, np.ndarray]:
    """A scale that shows all these distributions, and points along it that resolve each."""
    support = distributions[0].support
    ends = np.array([_bulk(each) for each in distributions])
    low, middle, high = ends[:, 0].min(), np.median(ends[:, 1]), ends[:, 2].max()
    pressed = min(middle - support.lower, support.upper - middle) < 0.02 * (high - low)
    scale = usual(support) if logarithmic or pressed else REAL
    if scale is not REAL:
        ends = np.array([_bulk(each, 0.005) for each in distributions])
    limits = np.clip(padded(scale, ends, share=0.12), support.lower, support.upper)
    if scale is REAL and support is UNIT and high - low > 0.45:
        limits = np.array([0.0, 1.0])
    if reference is not None and not limits[0] < reference < limits[1]:
        with_it = np.array(padded(scale, limits, reference, share=0.03))
        # Far from the reference, the curve would shrink to a spike.
        if np.ptp(coordinate(scale, with_it)) < 6 * np.ptp(coordinate(scale, limits)):
            limits = with_it
    first, last = coordinate(scale, np.array([limits, *ends[:, ::2]])).T
    x = np.linspace(first, last, _POINTS)
    return scale, natural(scale, np.unique(x))


def _stretch(scale: Support, values: np.ndarray) -> np.ndarray:
    """Turns a density into one whose areas on this scale are probabilities."""
    return np.exp(scale.log_jacobian(coordinate(scale, values)))


def _prior_density(prior: Prior, values: np.ndarray) -> np.ndarray:
    support = prior.support
    inside = (values > support.lower) & (values < support.upper)
    with jax.enable_x64(), np.errstate(all="ignore"):
        x = coordinate(support, values)
        return np.where(inside, np.exp(prior.log_density(x) - support.log_jacobian(x)), np.nan)


def curves(
    ax: Axes,
    distributions: Mapping[Any, Distribution],
    quantity: str,
    level: float,
    *,
    prior: Prior | None = None,
    logarithmic: bool = False,
    reference: float | None = None,
) -> None:
    """Densities by name, with their intervals shaded, and the prior behind them."""
    fixed = {name: d for name, d in distributions.items() if isinstance(d, Point)}
    free = {name: d for name, d in distributions.items() if name not in fixed}
    if not free:
        listed = " and ".join(dict.fromkeys(f"{float(d.mean):.6g}" for d in fixed.values()))
        say(ax, f"The {quantity} is fixed at {listed}.")
        return
    scale, values = _view(list(free.values()), logarithmic, reference)
    values = values[np.isfinite(values)]
    stretch, named = _stretch(scale, values), len(distributions) <= _MOST_NAMED
    set_scale(ax, "x", quantity, scale)
    entries: dict[str, Any] = {}
    peaks = []
    for place, (name, each) in enumerate(free.items()):
        inside = (values > each.support.lower) & (values < each.support.upper)
        height = np.where(inside, each.density(values) * stretch, np.nan)
        style = line_style(place) | {"lw": 1.7} if named else {"color": BLUE, "lw": 0.7}
        (entries[short(name, 22)],) = ax.plot(values, height, **style)
        if named:
            lower, upper = each.interval(level)
            within = (values >= lower) & (values <= upper)
            ax.fill_between(values, height, where=within, color=style["color"], alpha=0.17, lw=0)
        # A density that is infinite at an end would flatten all the rest.
        low, _, high = _bulk(each, 0.1)
        core = np.nanmax(height[(values >= low) & (values <= high)], initial=0)
        peaks.append(min(np.nanmax(height, initial=0), 1.6 * core))
    top = min(max(peaks), 5 * float(np.quantile(peaks, 0.5, method="higher")))
    for place, (name, each) in enumerate(fixed.items(), len(free)):
        entries[short(name, 22)] = ax.axvline(float(each.mean), **line_style(place))
    if not named:
        entries = {f"{len(distributions)} posteriors": Line2D([], [], color=BLUE, lw=0.7)}
    if prior is not None:
        height = _prior_density(prior, values) * stretch
        (entries["prior"],) = ax.plot(values, height, color=GREY, lw=1.4, ls=(0, (1, 1.2)))
        top = max(top, min(np.nanquantile(height, 0.9), 3 * top))
    if len(distributions) == 1:
        entries[f"{100 * level:g}% interval"] = Patch(color=BLUE, alpha=0.17, lw=0)
    if reference is not None:
        ax.axvline(reference, color=INK, lw=0.9)
    ax.set(xlim=values[[0, -1]], ylim=(0, 1.06 * top or 1), yticks=[], ylabel="density")
    ax.spines["left"].set_visible(False)
    legend(ax, entries)


def density(posterior: Posterior, name: str) -> Panel:
    """One parameter's prior and posterior; for separate rates, those of the groups."""
    model, data = posterior.model, posterior.data
    prior = model.free_scalars.get(name)
    if prior is not None and any(np.ndim(leaf) for leaf in jax.tree.leaves(prior)):
        prior = None  # each group has its own
    subject = name if name in ("alpha", "beta") else f"the {spoken(name)}"
    title = f"{'Prior and posterior' if prior else 'Posterior'} of {subject}"
    if model.rates_per_group:
        places = np.flatnonzero(data.frequency > 0)
        if len(places) > _MOST_CURVES:
            title = f"The rates of {_MOST_CURVES} of {len(places):,} groups"
            places = places[np.linspace(0, len(places) - 1, _MOST_CURVES).astype(int)]
        labels = [str(label) for label in data.labels[places]]
        if data.groups is None or len({short(label, 22) for label in labels}) < len(labels):
            labels = [f"group {place + 1}" for place in places]
        shown = {
            k: posterior.rate(position=int(place)) for k, place in zip(labels, places, strict=True)
        }
    else:
        shown = {"posterior": posterior[name]}
    logarithmic = name in ("concentration", "alpha", "beta")
    settings: dict[str, Any] = {
        "level": posterior.level,
        "prior": prior,
        "logarithmic": logarithmic,
    }
    return Panel(title, partial(curves, distributions=shown, quantity=spoken(name), **settings))


def gap(result: Contrast, name: str) -> Panel:
    """The difference, ratio or odds ratio of two arms' rates."""
    first, second = (short(arm, 16) for arm in result.names)
    ratio = name != "difference"

    def draw(ax: Axes) -> None:
        shown = {"posterior": result[name]}
        curves(ax, shown, spoken(name), result.level, logarithmic=ratio, reference=float(ratio))

    return Panel(f"{first} {'over' if ratio else 'minus'} {second}", draw)


def arm_rates(result: Choice) -> Panel:
    title = f"Each {result.unit}'s rate"
    places = np.sort(np.argsort(-result.table["probability_best"].to_numpy())[:_MOST_CURVES])
    if len(places) < len(result.names):
        title = f"The rates of the {_MOST_CURVES} leading {result.unit}s"
    shown = {result.names[place]: result.rate_of(int(place)) for place in places}
    return Panel(title, lambda ax: curves(ax, shown, "rate", result.level))


def log_odds_ratio(result: Effect) -> Panel:
    model = result.models["varying"]
    shown = {name: result[name] for name in ("common", "varying")}
    prior = model.priors[MEAN] if MEAN in model.free else None

    def draw(ax: Axes) -> None:
        curves(ax, shown, spoken(MEAN), result.level, prior=prior, reference=0.0)

    return Panel("Prior and posterior of the effect", draw)
