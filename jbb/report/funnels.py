"""Raw estimates against their precision, within the limits that chance alone would keep them to."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import betaincinv, expit

from jbb.analysis.effect import Effect
from jbb.analysis.fit import Posterior
from jbb.analysis.measures import raw_log_ratios, woolf_variances
from jbb.priors.supports import POSITIVE, REAL
from jbb.report.canvas import BLUE, GREY, INK, SMALL, Panel, all_short, legend, say
from jbb.report.scales import padded, set_scale

_MOST_NAMED = 8


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    size = np.clip(40 / len(x) ** 0.35, 1.5, 5)
    ax.plot(
        x, y, "o", color=BLUE, ms=size, mew=0, alpha=0.8, rasterized=len(x) > 500, clip_on=False
    )


def of_studies(effect: Effect) -> Panel:
    used = effect.data.informative
    ratios, errors = (
        np.exp(raw_log_ratios(effect.data)[used]),
        np.sqrt(woolf_variances(effect.data)[used]),
    )

    def draw(ax: Axes) -> None:
        if not used.any():
            return say(ax, "No group is informative.")
        centre, most = effect["averaged"].median, 1.06 * errors.max()
        sides = np.exp(centre + 1.96 * most * np.array([-1, 0, 1]))
        (limits,) = ax.plot(sides, [most, 0, most], color=GREY, lw=0.9, ls="--")
        overall = ax.axvline(sides[1], color=INK, lw=0.8, ls=":")
        set_scale(ax, "x", "odds ratio", POSITIVE)
        set_scale(ax, "y", "standard error of its log")
        ax.set(xlim=padded(POSITIVE, sides, ratios), ylim=(most, 0))
        _dots(ax, ratios, errors)
        return legend(ax, {"overall": overall, "95% limits of chance": limits})

    return Panel(effect.data.nouns.say("Funnel plot of the groups"), draw)


def of_providers(posterior: Posterior) -> Panel:
    """As in Spiegelhalter (2005). The limits are the binomial's, interpolated between counts."""
    data, used = posterior.data, posterior.data.weights > 0
    trials, rates = data.trials[used], data.successes[used] / data.trials[used]
    pooled = np.average(rates, weights=trials * data.frequency[used]) if used.any() else 0.0

    def draw(ax: Axes) -> None:
        if not 0 < pooled < 1:
            return say(ax, "All the outcomes are the same.")
        sizes = np.geomspace(max(0.8 * trials.min(), 1), 1.1 * trials.max(), 40)
        entries = {"all together": ax.axhline(100 * pooled, color=INK, lw=0.8, ls=":")}
        for name, tail, dashes in (("95%", 0.025, "--"), ("99.8%", 0.001, "-")):
            ends = [_limit(sizes, pooled, chance) for chance in (tail, 1 - tail)]
            entries[name], _ = ax.plot(
                sizes, 100 * np.transpose(ends), color=GREY, lw=0.9, ls=dashes
            )
        set_scale(
            ax, "x", data.nouns.trials, POSITIVE if trials.max() > 30 * trials.min() else REAL
        )
        set_scale(ax, "y", f"rate of {data.nouns.successes} (%)")
        ax.set(
            xlim=sizes[[0, -1]],
            ylim=100 * np.clip(padded(REAL, rates, ends[0][-1], ends[1][-1], share=0.15), 0, 1),
        )
        _dots(ax, trials, 100 * rates)
        lowest, highest = (np.interp(trials, sizes, end) for end in ends)
        beyond = np.flatnonzero((rates < lowest) | (rates > highest))
        if data.groups is not None and len(beyond) <= _MOST_NAMED:
            for at, label in zip(beyond, all_short(data.groups[used][beyond], 16), strict=True):
                ax.annotate(
                    label,
                    (trials[at], 100 * rates[at]),
                    (4, 3),
                    textcoords="offset points",
                    size=SMALL,
                )
        return legend(ax, entries)

    return Panel(data.nouns.say("Funnel plot of the groups"), draw)


def _limit(trials: np.ndarray, rate: float, chance: float) -> np.ndarray:
    """The rate below which a binomial count falls with this mid-probability."""
    low, high = np.full(len(trials), -40.0), np.full(len(trials), 40.0)
    for _ in range(40):
        share = expit(middle := (low + high) / 2)
        is_low = betaincinv(trials * share + 0.5, trials * (1 - share) + 0.5, 1 - chance) < rate
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return expit(low)
