"""A regression over its data: a curve along each number, and an interval for each level."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jbb.analysis.covariate_rates import rate_at
from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior
from jbb.data.covariates import as_level
from jbb.data.design import Design
from jbb.distributions.scalar import tail_of
from jbb.inference.posterior import Solution
from jbb.models.regression import shown_name
from jbb.priors.supports import POSITIVE, REAL
from jbb.report.canvas import BLUE, COLOURS, GREY, ORANGE, Panel, legend, line_style, say, short
from jbb.report.forest import SPAN, Estimates, forest
from jbb.report.scales import padded, scale_for_rates, set_scale
from jbb.text.regression import usual_values

_DRAWS, _ALONG = 2048, 30
_MOST_PANELS, _MOST_CURVES, _MOST_BUBBLES = 6, 4, 5000


def _levels(design: Design, name: str) -> list[Any]:
    """None for a number."""
    factors = [own.factor for own in design.codings.values() if own.levels]
    is_factor = any(f.columns == [name] and f.function in (None, "C", "factor") for f in factors)
    return list(usual_values(design)[name]) if is_factor else []


def _across(ax: Axes, design: Design, name: str) -> tuple[Any, np.ndarray, np.ndarray]:
    """Sets the axis up, and gives the values at which to draw, their places, and the groups'."""
    if levels := _levels(design, name):
        places = np.arange(len(levels), dtype=float)
        labels = [short(as_level(own), 14) for own in levels]
        ax.set_xticks(places, labels, rotation=60 * (len(levels) > 5))
        ax.set(xlabel=short(name), xlim=(-0.6, len(levels) - 0.4))
        known = dict(zip(levels, places, strict=True))
        x = np.array([known.get(cell, np.nan) for cell in design.covariates[name]])
        return levels, places, x + np.random.default_rng(0).uniform(-0.08, 0.08, len(x))
    low, *_, high = usual_values(design)[name]
    functions = [factor.function or "" for factor in design.codings if name in factor.columns]
    is_logged = any(own.startswith("log") for own in functions) and 0 < 20 * low < high
    spaced: Any = np.geomspace if is_logged else np.linspace
    along = spaced(low, high, _ALONG).clip(low, high)
    scale = POSITIVE if is_logged else REAL
    set_scale(ax, "x", short(name), scale)
    ax.set_xlim(padded(scale, along))
    return along, along, design.covariates[name]


def _splits(design: Design, name: str) -> list[dict[str, Any]]:
    """One factor of a few levels beside this covariate gets a curve for each."""
    for other in usual_values(design):
        if other != name and 0 < len(levels := _levels(design, other)) <= _MOST_CURVES:
            return [{other: own} for own in levels]
    return [{}]


def _draw(
    ax: Axes, solution: Solution, name: str, raw: np.ndarray, sizes: np.ndarray, level: float
) -> None:
    """`raw` holds each group's own estimate, and `sizes` what it is worth."""
    design, is_rate = solution.model.design, solution.model.group_quantity == "rate"
    values, tail = solution.draw(_DRAWS, np.random.default_rng(0)), tail_of(level)
    shown = np.flatnonzero((design.covariates.weights > 0) & np.isfinite(raw))
    shown = shown[:: len(shown) // _MOST_BUBBLES + 1]
    (along, places, x), splits = _across(ax, design, name), _splits(design, name)
    is_factor, count = bool(_levels(design, name)), max(len(shown), 1)
    areas = 4 + 130 / max(count / 30, 1) ** 0.5 * sizes / sizes[shown].max(initial=1e-300)
    style = {"lw": 0.8, "alpha": min(0.9, (60 / count) ** 0.4), "rasterized": count > 500}
    entries: dict[str, Any] = {}
    bands, whole = [], places
    for k, split in enumerate(splits):
        own = shown
        for other, value in split.items():
            own = shown[design.covariates[other][shown] == value]
        if split and not is_factor and len(own) and np.ptp(x[own]):  # no curve beyond its groups
            along = places = np.unique(whole.clip(x[own].min(), x[own].max()))
        elif not is_factor:
            along = places = whole
        drawn = [rate_at(solution, (), split | {name: at}).value(values).value for at in along]
        band = np.quantile(np.reshape(drawn, (len(along), -1)), [0.5, tail, 1 - tail], axis=1)
        bands.append(band := band if is_rate else np.exp(band))
        colour, offset = COLOURS[k], is_factor * 0.7 * ((k + 0.5) / len(splits) - 0.5)
        if is_factor:
            ax.vlines(places + offset, *band[1:], color=colour, lw=2, zorder=3)
            (mark,) = ax.plot(places + offset, band[0], "osD^"[k], color=colour, zorder=4)
        else:
            ax.fill_between(places, *band[1:], color=colour, alpha=0.17, lw=0)
            (mark,) = ax.plot(places, band[0], lw=1.8, zorder=4, **line_style(k))
        entries[short(as_level(*split.values()), 16) if split else "posterior median"] = mark
        edge = colour if split else ORANGE
        ax.scatter(x[own] + offset, raw[own], areas[own], "none", edgecolors=edge, **style)
    every = np.hstack(bands)
    scale = scale_for_rates(*every) if is_rate else POSITIVE
    set_scale(ax, "y", "rate" if is_rate else "odds ratio", scale)
    seen = np.quantile(raw[shown], [0.005, 0.995]) if count > 500 else raw[shown]
    ax.set_ylim(padded(scale, every, seen, [] if is_rate else [1], share=0.08))
    if not is_rate:
        ax.axhline(1, color=GREY, lw=0.9)
    colour, edge = (GREY, GREY) if splits[0] else (BLUE, ORANGE)
    span = Line2D([], [], color=colour, lw=2) if is_factor else Patch(color=colour, alpha=0.17)
    group = Line2D([], [], marker="o", ls="", mfc="none", mec=edge)
    legend(ax, entries | {f"{100 * level:g}% interval": span, "a group": group})


def _panels(solution: Solution, raw: np.ndarray, sizes: np.ndarray, level: float) -> list[Panel]:
    what = "rate" if solution.model.group_quantity == "rate" else "odds ratio"
    draw = partial(_draw, solution=solution, raw=raw, sizes=sizes, level=level)
    names = [*usual_values(solution.model.design)][:_MOST_PANELS]
    panels = []
    for name in names:
        is_adjusted = len(names) > 1 + len(_splits(solution.model.design, name)[0])
        title = f"The {what} by {short(name, 22)}{', adjusted' * is_adjusted}"
        panels.append(Panel(title, partial(draw, name=name), 4.8, 3.5))
    return panels or [Panel(f"The {what}", lambda ax: say(ax, "The formula has no term to draw."))]


def fitted(posterior: Posterior) -> list[Panel]:
    data = posterior.data
    return _panels(posterior.solution, data.by_group()["raw"], 1.0 * data.trials, posterior.level)


def bubbles(effect: Effect) -> list[Panel]:
    """Each group's odds ratio, with halves added to its cells, as large as its precision."""
    solution = effect.solution("varying")
    centres, precision, _ = solution.model.core.inner.raw_estimates(  # type: ignore[attr-defined]
        solution.table._replace(columns=solution.table.columns[:-1])
    )
    raw = np.where(effect.data.informative, np.exp(centres[0]), np.nan)
    return _panels(solution, raw, precision[0], effect.level)


def coefficients(posterior: Posterior) -> Panel:
    names = [*map(shown_name, posterior.model.design.reported)]
    rows = np.exp(
        pd.DataFrame([posterior[n].describe(posterior.level) for n in names], names, SPAN, float)
    )
    estimates = Estimates(
        rows, rows[:0], "odds ratio", posterior.level, POSITIVE, 1.0, unit="coefficient"
    )
    return forest("Odds ratios", estimates)
