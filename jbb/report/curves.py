"""A Bayes factor along its prior's scale, the steps of tuning, and the overview of a screen."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from jbb.analysis.sensitivity import Sensitivity
from jbb.analysis.tune import Tuning
from jbb.errors import InputError
from jbb.priors.supports import POSITIVE, REAL
from jbb.report.canvas import (
    BLUE,
    FAINT,
    GREY,
    ORANGE,
    Panel,
    legend,
    line_style,
    say,
    short,
    spoken,
)
from jbb.report.scales import padded, scale_for_rates, set_scale
from jbb.text.questions import DECISIVE
from jbb.text.wording import plural

_MOST_POINTS = 50_000
_FDR = 0.05


def _factor_ticks(ax: Axes, low: float, high: float) -> None:
    """On an axis of log Bayes factors, whose factors may be beyond any float."""
    tens = np.array([low, high]) / np.log(10)
    powers = MaxNLocator(5, integer=True).tick_values(*tens)
    ticks = {p: f"1e{p:.0f}".replace("-", "−") if abs(p) > 3 else f"{10**p:,g}" for p in powers}
    if np.abs(tens).max() < 3 and np.ptp(tens) < 3.5:
        factors = (3, 10, 30, 100, 300, 1000)
        ticks = {0: "1"} | {np.log10(f): f"{f}" for f in factors}
        ticks |= {-np.log10(f): f"1/{f}" for f in factors}
    ax.set_yticks(np.log(10) * np.array(list(ticks)), list(ticks.values()))
    ax.set_ylim(low, high)


def bayes_factor(result: Sensitivity) -> Panel:
    def draw(ax: Axes) -> None:
        curve, (first, second) = result.table["log_bayes_factor"], map(spoken, result.models)
        if not np.isfinite(curve).any():
            return say(ax, "The counts are impossible under one of the models.")
        set_scale(ax, "x", "factor on the spread's prior", POSITIVE)
        ax.set(xlim=padded(POSITIVE, curve.index), ylabel=f"Bayes factor for {short(second, 16)}")
        entries: dict[str, Any] = {}
        (entries[f"against {short(first, 16)}"],) = ax.plot(curve, ".-", color=BLUE, lw=1.5, ms=4)
        if 1 in curve.index:
            (entries["as given"],) = ax.plot(1, curve[1], "D", color=ORANGE, ms=6)
        entries["inconclusive"] = ax.axhspan(-DECISIVE, DECISIVE, color=FAINT, lw=0, zorder=0)
        ax.axhline(0, color=GREY, lw=0.8)
        _factor_ticks(ax, *padded(REAL, curve, [-1.2 * DECISIVE, 1.2 * DECISIVE], share=0.07))
        return legend(ax, entries)

    return Panel("Does the prior on the spread matter?", draw)


def _steps(ax: Axes, trace: pd.DataFrame, label: str) -> None:
    marker = "." if len(trace) < 40 else None
    entries = {
        short(spoken(name), 26): ax.plot(trace[name], marker=marker, lw=1.5, **line_style(place))[0]
        for place, name in enumerate(trace)
    }
    values = trace.to_numpy()
    scale = POSITIVE if 0 < 30 * values.min() < values.max() and label == "value" else REAL
    set_scale(ax, "y", label, scale)
    set_scale(ax, "x", "step", whole=True)
    ax.set_ylim(padded(scale, values))
    if label != "summed log evidence":
        legend(ax, entries)


def tuning(result: Tuning) -> list[Panel]:
    trace = result.trace
    shares = trace.filter(regex="^share_")
    parts = {
        ("The climb", "summed log evidence"): trace[["log_evidence"]],
        ("The priors' numbers", "value"): trace.drop(columns=["log_evidence", *shares]),
        ("The models' shares", "share"): shares.rename(columns=lambda name: name[len("share_") :]),
    }
    return [
        Panel(title, partial(_steps, trace=columns, label=label))
        for (title, label), columns in parts.items()
        if not columns.empty
    ]


def screen(frame: pd.DataFrame) -> list[Panel]:
    """Where the discoveries lie among all data sets, and how many each error rate admits."""
    if lacking := [name for name in ("mean", "spread", "q_value") if name not in frame]:
        raise InputError(
            f"only screen's table can be plotted, and this has no column {lacking[0]!r}"
        )
    mean, spread, q = (frame[n].to_numpy(float) for n in ("mean", "spread", "q_value"))
    discovered = q <= _FDR

    def scatter(ax: Axes) -> None:
        shown = np.flatnonzero(np.isfinite(mean))
        if not len(shown):
            return say(ax, "No data set has an estimate.")
        if len(shown) > _MOST_POINTS:  # a sample of the rest, but rare discoveries all stay
            sample = np.random.default_rng(0).choice(shown, _MOST_POINTS, replace=False)
            shown = (
                sample if discovered.sum() > 2000 else np.union1d(sample, shown[discovered[shown]])
            )
        # Where no model has a spread, the q-value takes its place.
        has_spread = bool((spread[shown] > 0).any())
        y, scale = (spread, POSITIVE) if has_spread else (q, REAL)
        across = scale_for_rates(*[mean[shown]] * 3)
        set_scale(ax, "x", "mean rate", across)
        set_scale(ax, "y", "spread" if has_spread else "q-value", scale)
        ax.set(xlim=padded(across, mean[shown]), ylim=padded(scale, y[shown]))
        entries = {}
        for members, name, colour, marker in (
            (~discovered, plural((~discovered).sum(), "other"), "#8A949E", "o"),
            (discovered, plural(discovered.sum(), "discovery", "discoveries"), ORANGE, "^"),
        ):
            at = shown[members[shown]]
            style: dict[str, Any] = {"color": colour, "marker": marker, "ls": "", "mew": 0}
            entries[name] = Line2D([], [], ms=6, **style)
            size = np.clip(60 / len(shown) ** 0.35, 2, 6)
            alpha = min(1, 500 / max(len(at), 1)) ** 0.4
            ax.plot(mean[at], y[at], ms=size, alpha=alpha, rasterized=len(at) > 500, **style)
        return legend(ax, dict(reversed(entries.items())))

    def discoveries(ax: Axes) -> None:
        rates = np.linspace(0, 5 * _FDR, 401)
        counts = np.searchsorted(np.sort(q), rates, side="right")
        ax.plot(rates, counts, color=BLUE, lw=1.7, drawstyle="steps-post", clip_on=False)
        (mark,) = ax.plot(_FDR, discovered.sum(), "^", color=ORANGE, ms=7, clip_on=False)
        set_scale(ax, "x", "false discovery rate")
        set_scale(ax, "y", "discoveries", whole=True)
        ax.set(xlim=rates[[0, -1]], ylim=(0, 1.05 * max(int(counts[-1]), 1)))
        legend(ax, {f"{discovered.sum():,} at {_FDR:.0%}": mark})

    return [
        Panel(f"Screen of {plural(len(frame), 'data set')}", scatter),
        Panel("Discoveries by error rate", discoveries),
    ]
