"""Estimates with their intervals: a row each for a few, and a ranked band for many."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jbb.data.nouns import plural_of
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
    all_short,
    legend,
)
from jbb.report.scales import coordinate, natural, padded, set_scale
from jbb.text.display import decimals, number

MOST_LABELLED = 75
_MOST_INTERVALS = 3000  # several to each pixel
_LETTER = 0.62 * SMALL  # points, at most, for a digit
SPAN = ["median", "lower", "upper"]
_RAW: dict[str, Any] = {"marker": "o", "ms": 4.5, "mfc": "white", "mec": ORANGE, "ls": ""}


class Estimates(NamedTuple):
    """What a forest plot shows.

    Attributes:
        rows: By label: `median`, `lower`, `upper`, and perhaps `raw` and the `counts` as text.
            With `raw_lower`, `raw_upper` and `weight` too, it is a meta-analysis's plot.
        overall: The same for the summaries, which go below.
        reference: A value to mark with a line, such as a ratio of 1.
        of: The number of groups, where `rows` are only some of them.
        limits: Of the axis, where several plots share it.
        unit: What a row is.
        sides: What lies left and right of the `reference`.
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
    sides: tuple[str, str] | None = None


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
    return pd.concat([frame for frame in frames if len(frame)] or frames)


def _spans(rows: pd.DataFrame, scale: Support) -> list[str]:
    known = rows[SPAN].notna().all(axis=1).to_numpy()
    texts = iter(interval_cells(rows[known], scale) if known.any() else [])
    return ["{} ({} to {})".format(*next(texts)) if has else "" for has in known]


def forest(title: str, estimates: Estimates) -> Panel:
    if len(estimates.rows) > MOST_LABELLED:
        narrow = Panel(title, lambda ax: _ranked(ax, estimates, 40), 3.9, 3.6)
        return Panel(title, lambda ax: _ranked(ax, estimates, 90), 6.6, 3.8, narrow=narrow)
    every, count = stacked(estimates.rows, estimates.overall), len(estimates.rows)
    counts = list(every["counts"].fillna("")) if "counts" in every else [""] * len(every)
    right = {"": (numbers := _spans(every, estimates.scale))}
    if "weight" in every:
        own = every[["raw", "raw_lower", "raw_upper"]].set_axis(SPAN, axis=1)
        weights = ["" if np.isnan(share) else f"{share:.1%}" for share in every["weight"]]
        numbers = _spans(own, estimates.scale)[:count] + numbers[count:]
        right = {
            f"own ({estimates.level:.0%} interval)": numbers,
            "weight": weights,
            "shrunken": right[""][:count] + [""] * (len(every) - count),
        }
    lines = count + 1.4 * len(estimates.overall)
    height = 1.15 + lines * (0.25 if lines < 16 else 0.2) + 0.3 * bool(estimates.sides)
    labels = all_short(every.index)
    letters = sum(max(map(len, column)) for column in (labels, counts, *right.values()))
    narrow = Panel(
        title,
        partial(
            _labelled,
            estimates=estimates,
            left=(all_short(every.index, 15), [""] * len(every)),
            right={"": numbers},
            room=30,
        ),
        4.1,
        height + 0.2,
    )
    drawn = partial(_labelled, estimates=estimates, left=(labels, counts), right=right, room=70)
    return Panel(title, drawn, max(6.6, 2.9 + 0.068 * letters), height, narrow=narrow)


def limits_of(estimates: Estimates) -> tuple[float, float]:
    if estimates.limits:
        return estimates.limits
    every = stacked(estimates.rows, estimates.overall)
    ends = [every["median"], [] if estimates.reference is None else [estimates.reference]]
    spans = every[["lower", "upper"]].to_numpy(float)
    if "weight" in every and len(every) <= MOST_LABELLED:  # the widest own intervals may run off
        own = every[["raw_lower", "raw_upper"]].dropna().to_numpy(float)
        spans = np.vstack([spans, own.clip(spans.min() / 8, spans.max() * 8)])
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


def _marks(ax: Axes, estimates: Estimates, y: np.ndarray) -> dict[str, Any]:
    """The rows' estimates, and the legend's entries."""
    rows, limits, level = (
        estimates.rows,
        limits_of(estimates),
        f"{100 * estimates.level:g}% interval",
    )
    dot: dict[str, Any] = {"color": BLUE, "marker": "o", "ms": 5}
    entries = {f"posterior median, {level}": Line2D([], [], **dot)}
    if "weight" in rows:
        y, above, dot["ms"] = y + 0.2, y - 0.14, 3.2
        ax.hlines(above, rows["raw_lower"], rows["raw_upper"], color=INK, lw=0.9)
        areas = 6 + 60 * rows["weight"] / max(rows["weight"].max(), 1e-300)
        ax.scatter(rows["raw"], above, areas, INK, marker="s", lw=0, zorder=3)
        own = Line2D([], [], color=INK, marker="s", ms=5, lw=0.9)
        entries = {"own": own, "shrunken": Line2D([], [], **dot)}
    elif "raw" in rows:
        larger: dict[str, Any] = _RAW | {"ms": 7, "mfc": "none", "clip_on": False, "zorder": 3}
        _raw_points(ax.plot, rows["raw"].to_numpy(float), y, limits, "<o>", **larger)
        entries = {"raw": Line2D([], [], **larger)} | entries
    ax.hlines(y, rows["lower"], rows["upper"], color=BLUE, lw=1.6)
    ax.plot(rows["median"].clip(*limits), y, ls="", clip_on=False, zorder=4, **dot)
    return entries


def _labelled(
    ax: Axes,
    estimates: Estimates,
    left: tuple[list[str], list[str]],
    right: dict[str, list[str]],
    room: int,
) -> None:
    """`left` has the labels and the counts, and `right` columns of text by their headings."""
    rows, overall, limits = estimates.rows, estimates.overall, limits_of(estimates)
    y = np.concatenate([np.arange(len(rows)), len(rows) + 0.4 + np.arange(len(overall))])
    below = y[len(rows) :]
    set_scale(ax, "x", estimates.quantity, estimates.scale)
    ax.set(xlim=limits, ylim=(y[-1] + 0.7, -0.7))
    ax.grid(axis="x", color=FAINT, lw=0.6)
    if estimates.reference is not None:
        ax.axvline(estimates.reference, color=GREY, lw=0.9)
    entries = _marks(ax, estimates, y[: len(rows)])
    if len(overall):
        first = overall.iloc[0]
        ax.axvline(first["median"], color=INK, lw=0.8, ls=":")
        corners = first[["lower", "median", "upper", "median"]]
        ax.fill(corners, below[0] + np.array([0, 0.3, 0, -0.3]), color=INK, lw=0.8, zorder=3)
        ax.hlines(below[1:], overall["lower"][1:], overall["upper"][1:], color=GREY, lw=1.6)
        ax.plot(overall["median"][1:].clip(*limits), below[1:], "s", color=GREY, ms=4)

    ax.spines["left"].set_visible(False)
    labels, counts = left
    gap = _LETTER * max(map(len, counts))
    ax.tick_params(axis="y", length=0, pad=6 + gap + 9 * bool(gap))
    ax.set_yticks(y, labels)
    beside: dict[str, Any] = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
    beside |= {"annotation_clip": False, "va": "center_baseline", "size": SMALL}
    weights = ["bold" if at in below[:1] else "normal" for at in y]
    for at, label, count, weight in zip(y, ax.get_yticklabels(), counts, weights, strict=True):
        label.set_fontweight(weight)
        if count:
            ax.annotate(count, (0, at), (-8, 0), ha="right", color=GREY, **beside)
    start = 8.0
    for heading, texts in right.items():
        colour = BLUE if heading == "shrunken" else INK
        for at, text, weight in zip([-1.1, *y], [heading, *texts], ["bold", *weights], strict=True):
            if text:
                ax.annotate(text, (1, at), (start, 0), color=colour, weight=weight, **beside)
        start += 0.92 * _LETTER * max(map(len, [heading, *texts])) + 14
    if estimates.sides:
        under: dict[str, Any] = beside | {"xycoords": ("data", "axes fraction"), "color": GREY}
        texts = [f"← {estimates.sides[0]}", f"{estimates.sides[1]} →"]
        for text, side, align in zip(texts, (-5, 5), ("right", "left"), strict=True):
            ax.annotate(text, (estimates.reference or 0, 0), (side, -40), ha=align, **under)
    legend(ax, entries, room)


def _ranked(ax: Axes, estimates: Estimates, room: int) -> None:
    rows, limits = estimates.rows.sort_values("median", kind="stable"), limits_of(estimates)
    rank, dense = np.arange(1, len(rows) + 1), len(rows) > 500
    some = f"{len(rows):,} of " if estimates.of else ""
    set_scale(
        ax,
        "x",
        f"{some}{estimates.of or len(rows):,} {plural_of(estimates.unit)}, in order of their "
        "medians",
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
    legend(ax, entries, room)
