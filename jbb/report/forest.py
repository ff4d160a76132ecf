"""Estimates with their intervals: a row each for a few, and a ranked band for many."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jbb.priors.supports import POSITIVE, REAL, Support
from jbb.report.canvas import (
    BLUE,
    FAINT,
    GREY,
    INK,
    ORANGE,
    SKY,
    SMALL,
    Panel,
    legend,
    short,
)
from jbb.report.scales import coordinate, natural, padded, set_scale
from jbb.text.display import decimals, number
from jbb.text.wording import plural

MOST_LABELLED = 75
_MOST_INTERVALS = 3000  # several to each pixel
SPAN = ["median", "lower", "upper"]
_RAW: dict[str, Any] = {"marker": "o", "ms": 4.5, "mfc": "white", "mec": ORANGE, "ls": ""}


class Estimates(NamedTuple):
    """What a forest plot shows.

    Attributes:
        rows: By label: `median`, `lower`, `upper`, and perhaps `raw` and the `counts` as text.
        overall: The same for the summaries, which go below.
        reference: A value to mark with a line, such as a ratio of 1.
        of: The number of groups, where `rows` are only some of them.
        limits: Of the axis, where several plots share it.
        unit: What a row is.
    """

    rows: pd.DataFrame
    overall: pd.DataFrame
    quantity: str
    level: float
    scale: Support = REAL
    reference: float | None = None
    of: int | None = None
    limits: tuple[float, float] | None = None
    unit: str = "group"


def interval_cells(estimates: pd.DataFrame, scale: Support = REAL) -> list[list[str]]:
    """Alike in their digits, but for more where an interval's ends would look the same."""
    values = estimates[SPAN].to_numpy(float)
    widths = values[:, 2] - values[:, 1]
    widths = np.where((widths > 0) & (widths < np.inf), widths, 0.1)
    places = 1 - np.floor(np.log10(widths)).astype(int)
    usual = max(2, int(np.median(places)))
    texts = []
    for row, own, width in zip(values, places, widths, strict=True):
        show = decimals(own if own > usual + 1 or width < 4 * 10.0**-usual else usual)
        if scale is POSITIVE:
            show = partial(number, digits=int(np.clip(2 + np.log10(row[0] / width + 1), 3, 8)))
        elif scale is not REAL or (usual > 5 and row[2] < 0.001):
            digits = 2.5 + np.log10(max(min(row[0], 1 - row[0]) / width, 1))
            show = partial(_significant, digits=min(int(digits), 8))
        texts.append(list(map(show, row)))
    return texts


def _significant(rate: float, digits: int) -> str:
    """Near 1, the digits of its distance from 1."""
    if 0.95 < rate < 1:
        return decimals(min(digits - 1 - int(np.floor(np.log10(1 - rate))), 12))(rate)
    return number(rate, digits).replace("e-0", "e-")


def stacked(*frames: pd.DataFrame) -> pd.DataFrame:
    """Without the empty ones, of which pandas 2 warns."""
    return pd.concat([frame for frame in frames if len(frame)] or frames)


def forest(title: str, estimates: Estimates) -> Panel:
    if len(estimates.rows) > MOST_LABELLED:
        return Panel(title, lambda ax: _ranked(ax, estimates), 6.6, 3.8)
    every = stacked(estimates.rows, estimates.overall)
    counts = list(every["counts"].fillna("")) if "counts" in every else [""] * len(every)
    numbers = ["{} ({} to {})".format(*row) for row in interval_cells(every, estimates.scale)]
    columns = [list(map(short, every.index)), counts, numbers]
    width = max(6.6, 2.9 + 0.072 * sum(max(map(len, column)) for column in columns))
    lines = len(estimates.rows) + 1.4 * len(estimates.overall)
    height = 1.15 + lines * (0.25 if lines < 16 else 0.19)
    return Panel(title, lambda ax: _labelled(ax, estimates, columns), width, height)


def limits_of(estimates: Estimates) -> tuple[float, float]:
    if estimates.limits:
        return estimates.limits
    every = stacked(estimates.rows, estimates.overall)
    ends = [every["median"], [] if estimates.reference is None else [estimates.reference]]
    spans = every[["lower", "upper"]].to_numpy(float)
    raw = every["raw"].dropna().to_numpy(float) if "raw" in every else np.zeros(0)
    raw = raw[(raw > estimates.scale.lower) & (raw < estimates.scale.upper)]
    if len(every) > 2 * MOST_LABELLED:  # a few extremes would flatten all the rest
        spans = np.quantile(spans, [0.002, 0.998], axis=0)
        raw = np.quantile(raw, [0.01, 0.99]) if len(raw) else raw
    if estimates.scale is not REAL:
        # An interval that reaches towards 0 has no end on this scale, and runs off the plot.
        near = coordinate(estimates.scale, np.array(padded(estimates.scale, *ends))) + [-5, 5]
        spans = spans.clip(*natural(estimates.scale, near))
    return padded(estimates.scale, spans, raw, estimates.overall[:1].to_numpy(), *ends, share=0.03)


def _raw_points(
    place: Callable[..., Any],
    raw: np.ndarray,
    at: np.ndarray,
    limits: Any,
    markers: str,
    **style: Any,
) -> None:
    """Values beyond the scale become arrowheads at its ends."""
    low, high = limits
    sides = (raw < low, (raw >= low) & (raw <= high), raw > high)
    for shown, marker in zip(sides, markers, strict=True):
        if shown.any():
            place(raw[shown].clip(low, high), at[shown], **style | {"marker": marker})


def _labelled(ax: Axes, estimates: Estimates, columns: list[list[str]]) -> None:
    rows, overall, limits = estimates.rows, estimates.overall, limits_of(estimates)
    y = np.concatenate([np.arange(len(rows)), len(rows) + 0.4 + np.arange(len(overall))])
    own, below = y[: len(rows)], y[len(rows) :]
    set_scale(ax, "x", estimates.quantity, estimates.scale)
    ax.set(xlim=limits, ylim=(y[-1] + 0.7, -0.7))
    ax.grid(axis="x", color=FAINT, lw=0.6)
    if estimates.reference is not None:
        ax.axvline(estimates.reference, color=GREY, lw=0.9)
    ax.hlines(own, rows["lower"], rows["upper"], color=BLUE, lw=1.6)
    dot: dict[str, Any] = {"color": BLUE, "marker": "o", "ms": 5}
    entries = {f"posterior median, {100 * estimates.level:g}% interval": Line2D([], [], **dot)}
    if "raw" in rows:
        larger: dict[str, Any] = _RAW | {"ms": 7, "mfc": "none", "clip_on": False, "zorder": 3}
        _raw_points(ax.plot, rows["raw"].to_numpy(float), own, limits, "<o>", **larger)
        entries = {"raw": Line2D([], [], **larger)} | entries
    ax.plot(rows["median"].clip(*limits), own, ls="", clip_on=False, zorder=4, **dot)
    if len(overall):
        first = overall.iloc[0]
        ax.axvline(first["median"], color=INK, lw=0.8, ls=":")
        corners = first[["lower", "median", "upper", "median"]]
        ax.fill(corners, below[0] + np.array([0, 0.3, 0, -0.3]), color=INK, lw=0.8, zorder=3)
        ax.hlines(below[1:], overall["lower"][1:], overall["upper"][1:], color=GREY, lw=1.6)
        ax.plot(overall["median"][1:].clip(*limits), below[1:], "s", color=GREY, ms=4)

    ax.spines["left"].set_visible(False)
    labels, counts, numbers = columns
    gap = 0.62 * SMALL * max(map(len, counts))
    ax.tick_params(axis="y", length=0, pad=10 + gap + 7 * bool(gap))
    ax.set_yticks(y, labels)
    beside: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    beside |= {"annotation_clip": False, "va": "center_baseline", "size": SMALL}
    for at, label, count, text in zip(y, ax.get_yticklabels(), counts, numbers, strict=True):
        weight = "bold" if at in below[:1] else "normal"
        label.set_fontweight(weight)
        ax.annotate(count, (0, at), (-10, 0), ha="right", color=GREY, **beside)
        ax.annotate(text, (1, at), (10, 0), color=INK, weight=weight, **beside)
    legend(ax, entries)


def _ranked(ax: Axes, estimates: Estimates) -> None:
    rows, limits = estimates.rows.sort_values("median", kind="stable"), limits_of(estimates)
    rank, dense = np.arange(1, len(rows) + 1), len(rows) > 500
    some = f"{len(rows):,} of " if estimates.of else ""
    set_scale(
        ax,
        "x",
        f"{some}{plural(estimates.of or len(rows), estimates.unit)}, in order of their medians",
        whole=True,
    )
    set_scale(ax, "y", estimates.quantity, estimates.scale)
    ax.set(xlim=padded(REAL, rank, share=0.01), ylim=limits)
    # Faint enough that, where many intervals share a pixel, the shade shows how many reach there.
    step = -(-len(rows) // _MOST_INTERVALS)
    ends = rows[["lower", "upper"]][::step].clip(*limits)
    thin: dict[str, Any] = {
        "lw": np.clip(250 / len(ends), 0.5, 2.5),
        "alpha": min(1, 900 / len(ends)),
    }
    ax.vlines(rank[::step], ends["lower"], ends["upper"], color=SKY, rasterized=dense, **thin)
    entries = {}
    if "raw" in rows:
        dots: dict[str, Any] = _RAW | {
            "mfc": ORANGE,
            "mew": 0,
            "ms": 1.6 if dense else 3,
            "rasterized": dense,
        }
        dots |= {"alpha": min(1, 2500 / len(rows)) ** 0.6, "clip_on": False}
        raw = rows["raw"].to_numpy(float)
        _raw_points(lambda y, x, **k: ax.plot(x, y, **k), raw, rank, limits, "vo^", **dots)
        entries["raw"] = Line2D([], [], color=ORANGE, marker="o", ms=3.5, ls="")
    (entries["posterior median"],) = ax.plot(rank, rows["median"], color=BLUE, lw=1.8)
    entries[f"{100 * estimates.level:g}% interval"] = Line2D(
        [], [], color=SKY, lw=6, alpha=0.7, solid_capstyle="butt"
    )
    if len(estimates.overall):
        line = ax.axhline(estimates.overall["median"].iloc[0], color=INK, lw=0.9, ls=":")
        entries[estimates.overall.index[0].lower()] = line
    if estimates.reference is not None:
        ax.axhline(estimates.reference, color=GREY, lw=0.9)
    legend(ax, entries, 90)
