"""Probabilities of models and of arms, and counts beside their predictions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jbb.analysis.checks import Checks
from jbb.report.canvas import BLUE, FAINT, INK, SMALL, Panel, all_short, legend, line_style
from jbb.report.scales import set_scale
from jbb.text.display import probability
from jbb.text.wording import spoken

_MOST_BARS = 30


def probabilities(title: str, values: pd.Series, prior: pd.Series | None = None) -> Panel:
    """A bar for each label; of very many, for the most probable."""
    if len(values) > _MOST_BARS:
        title, values = f"{title}: top {_MOST_BARS} of {len(values):,}", values.nlargest(_MOST_BARS)

    def draw(ax: Axes) -> None:
        y = np.arange(len(values))
        ax.barh(y, 1, 0.3, color=FAINT)
        bars = ax.barh(y, values, 0.3, color=BLUE)
        ax.set(xlim=(0, 1), ylim=(len(y) - 0.65, -0.7), yticks=[])
        set_scale(ax, "x", "probability")
        ax.spines["left"].set_visible(False)
        # Above the bars, where a long label takes none of their width.
        for at, (label, value) in enumerate(zip(all_short(values.index, 44), values, strict=True)):
            ax.text(0, at - 0.27, label, size=SMALL, color=INK)
            ax.text(1, at - 0.27, probability(value), size=SMALL, color=INK, ha="right")
        if prior is not None:
            (marks,) = ax.plot(prior, y, "D", ms=4.5, mfc="white", mec=INK, mew=0.9)
            legend(ax, {"posterior": bars, "prior": marks})

    return Panel(title, draw, height=1.1 + 0.4 * len(values))


def models(table: pd.DataFrame) -> Panel:
    table = table.rename(index=spoken)
    return probabilities(
        "Model probabilities", table["probability"], table.get("prior_probability")
    )


def predicted(checks: Mapping[str, Checks]) -> Panel:
    """The groups by their number of successes, beside what each of some models expects."""

    def draw(ax: Axes) -> None:
        observed = next(iter(checks.values())).frequencies["observed"]
        x = np.arange(len(observed))
        entries: dict[str, Any] = {"observed": ax.bar(x, observed, 0.8, color="#C9CED3")}
        for place, (name, each) in enumerate(checks.items()):
            style: dict[str, Any] = line_style(place) | {
                "marker": "osD"[place % 3],
                "ms": 4,
                "lw": 1.2,
            }
            (entries[name],) = ax.plot(x, each.frequencies["expected"], clip_on=False, **style)
        labels = [_range(label) for label in observed.index]
        step = -(-len(x) // 16)
        crowded = max(map(len, labels)) * len(x[::step]) > 44
        slant: dict[str, Any] = (
            {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        )
        ax.set_xticks(x[::step], labels[::step], **slant)
        set_scale(ax, "y", "groups", whole=True)
        ax.set(xlabel="successes in a group", ylim=(0, None))
        legend(ax, entries)

    return Panel("Observed and predicted counts", draw)


def _range(label: str) -> str:
    return "–".join(f"{int(end):,}" if end.isdigit() else end for end in label.split(" to "))
