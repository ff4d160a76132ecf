"""A Bayes factor along its prior's scale, and the steps of tuning."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jbb.analysis.sensitivity import Sensitivity
from jbb.analysis.tune import Tuning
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
)
from jbb.report.scales import padded, set_scale
from jbb.text.questions import DECISIVE
from jbb.text.wording import spoken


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
