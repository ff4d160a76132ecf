"""Pictures of a screen and of a portfolio."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from jbb.errors import InputError
from jbb.priors.batch_mixture import KEY, BatchMixture
from jbb.priors.supports import POSITIVE, REAL
from jbb.report.canvas import BLUE, GREY, ORANGE, Panel, legend, say, short
from jbb.report.scales import padded, scale_for_rates, set_scale
from jbb.text.portfolio import raw_lifts
from jbb.text.screen import LEVEL
from jbb.text.wording import plural

_MOST_POINTS = 50_000
_SUREST = 20  # powers of ten, at which a volcano is cut off


def kinds(frame: pd.DataFrame) -> dict[str, Callable[[], Any]]:
    has_effect = "log_odds_ratio" in frame
    needed = ["local_fdr" if has_effect else "mean", "q_value", *["spread"] * (not has_effect)]
    if lacking := [name for name in needed if name not in frame]:
        raise InputError(
            f"only screen's table can be plotted, and this has no column {lacking[0]!r}"
        )
    if not has_effect:
        return {"overview": lambda: [_variation(frame), _by_error_rate(frame)]}
    own = {"volcano": lambda: _volcano(frame), "discoveries": lambda: _by_error_rate(frame)}
    if "priors" in frame.attrs:  # which CSV does not keep
        own["prior"] = lambda: _effect_prior(frame)
    return {"overview": lambda: [_volcano(frame), own.get("prior", own["discoveries"])()]} | own


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, marked: np.ndarray, names: list[str]) -> None:
    """Of very many, a sample; but rare marked ones all stay."""
    shown = np.flatnonzero(np.isfinite(x))
    if len(shown) > _MOST_POINTS:
        sample = np.random.default_rng(0).choice(shown, _MOST_POINTS, replace=False)
        shown = sample if marked.sum() > 2000 else np.union1d(sample, shown[marked[shown]])
    entries = {}
    for members, name, colour, marker in zip(
        (~marked, marked), names, ("#8A949E", ORANGE), "o^", strict=True
    ):
        at = shown[members[shown]]
        style: dict[str, Any] = {"color": colour, "marker": marker, "ls": "", "mew": 0}
        entries[name] = Line2D([], [], ms=6, **style)
        size = np.clip(60 / max(len(shown), 1) ** 0.35, 2, 6)
        alpha = min(1, 500 / max(len(at), 1)) ** 0.4
        ax.plot(x[at], y[at], ms=size, alpha=alpha, rasterized=len(at) > 500, **style)
    legend(ax, dict(reversed(entries.items())))


def _data_sets(ax: Axes, frame: pd.DataFrame, x: np.ndarray, y: np.ndarray) -> None:
    found = frame["q_value"].to_numpy(float) <= LEVEL
    names = [plural((~found).sum(), "other"), plural(found.sum(), "discovery", "discoveries")]
    _points(ax, x, y, found, names)


def _variation(frame: pd.DataFrame) -> Panel:
    mean, spread, q = (frame[n].to_numpy(float) for n in ("mean", "spread", "q_value"))

    def scatter(ax: Axes) -> None:
        if not (shown := np.isfinite(mean)).any():
            return say(ax, "No data set has an estimate.")
        # Where no model has a spread, the q-value takes its place.
        has_spread = bool((spread[shown] > 0).any())
        y, scale = (spread, POSITIVE) if has_spread else (q, REAL)
        across = scale_for_rates(*[mean[shown]] * 3)
        set_scale(ax, "x", "mean rate", across)
        set_scale(ax, "y", "spread" if has_spread else "q-value", scale)
        ax.set(xlim=padded(across, mean[shown]), ylim=padded(scale, y[shown]))
        return _data_sets(ax, frame, mean, y)

    return Panel(f"Screen of {plural(len(frame), 'data set')}", scatter)


def _ratio_axis(ax: Axes, frame: pd.DataFrame, reach: float) -> None:
    sides = " over ".join(short(arm, 14) for arm in frame.attrs.get("arms", ()))
    set_scale(ax, "x", "odds ratio" + f", {sides}" * bool(sides), POSITIVE)
    ax.set_xlim(np.exp(-reach), np.exp(reach))


def _volcano(frame: pd.DataFrame) -> Panel:
    ratio, null = (frame[name].to_numpy(float) for name in ("log_odds_ratio", "local_fdr"))
    height = -np.log10(np.maximum(null, 10.0**-_SUREST))

    def draw(ax: Axes) -> None:
        top = np.nanmax(height, initial=2)
        _ratio_axis(ax, frame, 1.06 * np.nanmax(abs(ratio), initial=1e-3))
        set_scale(ax, "y", "−log₁₀ local FDR" + f", up to {_SUREST}" * int(top > _SUREST - 0.01))
        ax.set_ylim(-0.03 * top, 1.04 * top)
        _data_sets(ax, frame, np.exp(ratio), height)

    return Panel(f"Screen of {plural(len(frame), 'data set')}", draw)


def _effect_prior(frame: pd.DataFrame) -> Panel:
    prior, share = BatchMixture.parsed(frame.attrs["priors"][KEY]), frame.attrs["shares"]["effect"]
    below = prior.effect_weights.cumsum() / prior.effect_weights.sum()
    reach = 1.7 * prior.effects[np.searchsorted(below, 0.95)]
    effects, step = np.linspace(-reach, reach, 801, retstep=True)

    def draw(ax: Axes) -> None:
        density = prior.effect_masses(effects, np.array(step)) / step
        area = ax.fill_between(np.exp(effects), density, color=BLUE, alpha=0.35, lw=0)
        line = ax.axvline(1, color=GREY, lw=2)
        _ratio_axis(ax, frame, reach)
        ax.set(ylim=(0, 1.1 * density.max()), yticks=[])
        ax.spines["left"].set_visible(False)
        places = 0 if 0.05 < share < 0.95 else 1
        legend(
            ax, {f"no effect, {1 - share:.{places}%}": line, f"effects, {share:.{places}%}": area}
        )

    return Panel("The learnt prior of the effect", draw)


def _by_error_rate(frame: pd.DataFrame) -> Panel:
    q = frame["q_value"].to_numpy(float)

    def draw(ax: Axes) -> None:
        rates, found = np.linspace(0, 5 * LEVEL, 401), (q <= LEVEL).sum()
        counts = np.searchsorted(np.sort(q), rates, side="right")
        ax.plot(rates, counts, color=BLUE, lw=1.7, drawstyle="steps-post", clip_on=False)
        (mark,) = ax.plot(LEVEL, found, "^", color=ORANGE, ms=7, clip_on=False)
        set_scale(ax, "x", "false discovery rate")
        set_scale(ax, "y", "discoveries", whole=True)
        ax.set(xlim=rates[[0, -1]], ylim=(0, 1.05 * max(int(counts[-1]), 1)))
        legend(ax, {f"{found:,} at {LEVEL:.0%}": mark})

    return Panel("Discoveries by error rate", draw)


def winners_curse(portfolio: Any) -> Panel:
    rows = portfolio.challengers
    raw, lift = 100 * raw_lifts(portfolio, rows), 100 * rows["lift"].to_numpy()
    is_sure = rows["probability_best"].to_numpy() >= portfolio.level

    def draw(ax: Axes) -> None:
        if not (shown := np.isfinite(raw)).any():
            return say(ax, "The reference arm leads in every test.")
        ends = padded(REAL, np.quantile(raw[shown], [0.005, 0.995]), 0)
        ax.axline((0, 0), slope=1, color=GREY, lw=0.8)
        set_scale(ax, "x", "raw lift (%)")
        set_scale(ax, "y", "estimated lift (%)")
        ax.set(xlim=ends, ylim=ends)
        names = [f"{(~is_sure).sum():,} not settled", plural(is_sure.sum(), "winner")]
        return _points(ax, raw, lift, is_sure, names)

    return Panel("Each test's leader", draw)
