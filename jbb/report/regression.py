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
from jbb.distributions.scalar import tail_of
from jbb.inference.posterior import Solution
from jbb.models.regression import shown_name
from jbb.priors.supports import POSITIVE, REAL, Support
from jbb.report.canvas import BLUE, COLOURS, GREY, ORANGE, Panel, legend, line_style, say, short
from jbb.report.forest import SPAN, Estimates, forest
from jbb.report.scales import padded, scale_for_rates, set_scale
from jbb.text.regression import usual_values

_DRAWS, _ALONG = 1000, 30
_MOST_PANELS, _MOST_CURVES, _MOST_BUBBLES = 6, 4, 5000


def _is_factor(solution: Solution, name: str) -> bool:
    codings = solution.model.design.codings.values()
    return (
        any(
            own.levels
            and own.factor.columns == [name]
            and own.factor.function in (None, "C", "factor")
            for own in codings
        )
        and len(usual_values(solution.model.design)[name]) > 0
    )


def _draw(
    ax: Axes, solution: Solution, name: str, raw: np.ndarray, sizes: np.ndarray, level: float
) -> None:
    """`raw` holds each group's own estimate, and `sizes` what it is worth."""
    design, usual = solution.model.design, usual_values(solution.model.design)
    is_rate, values = (
        solution.model.group_quantity == "rate",
        solution.draw(_DRAWS, np.random.default_rng(0)),
    )
    shown = np.flatnonzero((design.covariates.weights > 0) & np.isfinite(raw))
    shown = shown[:: len(shown) // _MOST_BUBBLES + 1]
    cells, is_factor = design.covariates[name], _is_factor(solution, name)
    # One factor of a few levels beside it gets a curve for each.
    others = [
        n for n in usual if n != name and _is_factor(solution, n) and len(usual[n]) <= _MOST_CURVES
    ]
    splits = [{others[0]: own} for own in usual[others[0]]] if others else [{}]
    across: Support = REAL
    if is_factor:
        along, x = usual[name], np.array([usual[name].index(c) for c in cells[shown]], float)
        places = np.arange(len(along), dtype=float)
        ax.set_xticks(
            places, [short(as_level(own), 14) for own in along], rotation=60 * (len(along) > 5)
        )
        ax.set(xlabel=short(name), xlim=(-0.6, len(along) - 0.4))
    else:
        x, (low, *_, high) = cells[shown], usual[name]
        is_logged = any(
            (c.factor.function or "").startswith("log") and name in c.factor.columns
            for c in design.codings.values()
        )
        across = POSITIVE if is_logged and 0 < 20 * low < high else REAL
        along = places = (np.geomspace if across is POSITIVE else np.linspace)(
            low, high, _ALONG
        ).clip(low, high)
        set_scale(ax, "x", short(name), across)
        ax.set_xlim(padded(across, along))
    entries: dict[str, Any] = {}
    bands, tail, jitter = [], tail_of(level), np.random.default_rng(0).uniform(-0.1, 0.1, len(x))
    for place, split in enumerate(splits):
        drawn = [rate_at(solution, (), split | {name: own}).value(values).value for own in along]
        band = np.quantile(np.reshape(drawn, (len(along), -1)), [0.5, tail, 1 - tail], axis=1)
        bands.append(band := band if is_rate else np.exp(band))
        colour, offset = COLOURS[place], is_factor * 0.7 * ((place + 0.5) / len(splits) - 0.5)
        if is_factor:
            ax.vlines(places + offset, *band[1:], color=colour, lw=2, zorder=3)
            (mark,) = ax.plot(places + offset, band[0], "osD^"[place], color=colour, zorder=4)
        else:
            ax.fill_between(places, *band[1:], color=colour, alpha=0.17, lw=0)
            (mark,) = ax.plot(places, band[0], lw=1.8, zorder=4, **line_style(place))
        entries[short(as_level(*split.values()), 16) if split else "posterior median"] = mark
        own = np.all(
            [design.covariates[n][shown] == v for n, v in split.items()] or [shown >= 0], 0
        )
        area = 4 + 130 / max(len(x) / 30, 1) ** 0.5 * sizes[shown] / sizes[shown].max(
            initial=1e-300
        )
        ax.scatter(
            (x + offset + is_factor * jitter)[own],
            raw[shown][own],
            area[own],
            facecolors="none",
            edgecolors=colour if split else ORANGE,
            lw=0.8,
            alpha=min(0.9, (60 / len(x)) ** 0.4),
            rasterized=len(x) > 500,
        )
    every = np.hstack(bands)
    scale = scale_for_rates(*every) if is_rate else POSITIVE
    set_scale(ax, "y", "rate" if is_rate else "odds ratio", scale)
    seen = np.quantile(raw[shown], [0.005, 0.995]) if len(shown) > 500 else raw[shown]
    ax.set_ylim(padded(scale, every, seen, [] if is_rate else [1], share=0.08))
    if not is_rate:
        ax.axhline(1, color=GREY, lw=0.9)
    colour = GREY if others else BLUE
    interval = (
        Line2D([], [], color=colour, lw=2) if is_factor else Patch(color=colour, alpha=0.17, lw=0)
    )
    group = Line2D([], [], marker="o", ls="", mfc="none", mec=GREY if others else ORANGE)
    legend(ax, entries | {f"{100 * level:g}% interval": interval, "a group": group})


def _panels(solution: Solution, raw: np.ndarray, sizes: np.ndarray, level: float) -> list[Panel]:
    what = "rate" if solution.model.group_quantity == "rate" else "odds ratio"
    draw = partial(_draw, solution=solution, raw=raw, sizes=sizes, level=level)
    names = [*usual_values(solution.model.design)][:_MOST_PANELS]
    panels = [
        Panel(f"The {what} by {short(name, 22)}", partial(draw, name=name), 4.8, 3.5)
        for name in names
    ]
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
