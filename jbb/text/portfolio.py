"""A portfolio of tests in a few lines."""

from typing import Any

import numpy as np

from jbb.text.display import Block, formatted, number, probability
from jbb.text.wording import plural

_MOST_LISTED = 20


def percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{100 * share:+.{1 if abs(share) < 0.1 else 0}f}%"


def raw_lifts(portfolio: Any, rows: Any) -> np.ndarray:
    table = portfolio.table
    own = table[table.index.get_level_values(-1) == table["reference"]].droplevel(-1)
    baseline = (own["successes"] / own["trials"]).reindex(rows.index.droplevel(-1)).to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        return (rows["successes"] / rows["trials"]).to_numpy() / baseline - 1


def findings(portfolio: Any) -> list[str]:
    leaders, level = portfolio.leaders, portfolio.level
    winners = int((leaders["probability_best"] >= level).sum())
    said = (
        f"Of {plural(len(leaders), 'test')}, {winners:,} {'has' if winners == 1 else 'have'} a "
        f"winner: an arm that is best with a probability of at least {level:g}."
    )
    others = portfolio.challengers
    raw = raw_lifts(portfolio, others)
    if (usable := np.isfinite(raw)).any():
        shrunk, seen = percent(others["lift"][usable].mean()), percent(raw[usable].mean())
        said += (
            f" Where the leader is not the reference arm, its lift is {shrunk} on average; the raw "
            f"counts, which include its luck, show {seen}."
        )
    direction = "Lower" if portfolio.lower_is_better else "Higher"
    return [
        said,
        f"How much arms differ was learnt across the tests. {direction} is taken as better.",
    ]


def tables(portfolio: Any) -> list[Block]:
    top = portfolio.leaders.sort_values("probability_best", ascending=False, kind="stable")
    top = top[:_MOST_LISTED]
    ends = zip(top["lift_lower"], top["lift_upper"], strict=True)
    top = top.assign(interval=[f"{percent(low)} to {percent(high)}" for low, high in ends])
    columns = {
        "rate": ("rate", lambda rate: number(rate, 3)),
        "reference": ("over", lambda arm: arm if isinstance(arm, str) else "-"),
        "lift": ("lift", percent),
        "interval": (f"{portfolio.level:.0%} interval", str),
        "probability_best": ("P(best)", probability),
    }
    more = len(portfolio.leaders) - len(top)
    return [
        "The leading arms, surest first:",
        formatted(top, columns),
        *[f"... and {plural(more, 'more test')}."] * bool(more),
        "--format csv gives every arm, with its expected loss.",
    ]


def left_out(lonely: int, unreferenced: int) -> list[str]:
    said = [f"Left out: {plural(lonely, 'test')} with trials in fewer than two arms."] * bool(
        lonely
    )
    lacking = f"No lift is given for {plural(unreferenced, 'test')} without the reference arm."
    return said + [lacking] * bool(unreferenced)
