"""How two arms differ, in a reader's own terms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jbb.data.nouns import Nouns
from jbb.distributions.scalar import Distribution, tail_of
from jbb.numerics.arrays import Array
from jbb.text.display import percents, probability

MISMATCH = 0.001  # the usual p-value below which arms' sizes are taken not to fit their split


def span(distribution: Distribution, level: float) -> np.ndarray:
    return distribution.quantile(np.array([0.5, tail_of(level), 1 - tail_of(level)]))


class Lead:
    """A difference and a ratio of two arms' rates, turned so that the arm that leads comes first.

    Attributes:
        points, lift: The median and the interval's ends, in hundredths, as text.
    """

    def __init__(
        self, names: Sequence[str], difference: np.ndarray, ratio: np.ndarray, lowest: bool
    ) -> None:
        is_turned = difference[0] > 0 if lowest else difference[0] < 0
        if is_turned:
            with np.errstate(divide="ignore"):
                names, difference, ratio = names[::-1], -difference[[0, 2, 1]], 1 / ratio[[0, 2, 1]]
        self.first, self.second = names
        self.side, sign = ("lower", -1) if lowest else ("higher", 1)
        order = [0, 2, 1] if lowest else [0, 1, 2]
        # What is left of a median of 0 is the root finder's own error.
        difference = difference * (abs(difference) > 1e-7 * np.ptp(difference))
        self.points = percents(*sign * difference[order])
        self.lift = percents(*sign * (ratio[order] - 1))
        self.is_large = bool(ratio[2] > 11)

    def sentence(self, nouns: Nouns, level: float, where: str = "") -> str:
        """A lift of thousands of percent says less than the points do."""
        start = f"{where}{'t' if where else 'T'}he rate of {nouns.successes} in {self.first} is"
        points = "{} percentage points {side} ({level} {} to {})"
        interval = f"{100 * level:g}% interval"
        if self.is_large:
            than = f"{self.side} than in {self.second}"
            return f"{start} {points.format(*self.points, side=than, level=interval)}."
        return (
            f"{start} {self.lift[0]}% {self.side} than in {self.second} ({interval} "
            f"{self.lift[1]}% to {self.lift[2]}%). That is "
            f"{points.format(*self.points, side=self.side, level='from')}."
        )

    def rows(self, where: str = "") -> dict[str, list[str]]:
        return {f"percent {self.side}{where}": self.lift, f"points {self.side}{where}": self.points}


def table_of(rows: dict[Any, list[str]], level: float) -> pd.DataFrame:
    tail = 50 * (1 - level)
    return pd.DataFrame.from_dict(
        rows, "index", columns=["median", f"{tail:g}%", f"{100 - tail:g}%"]
    )


def beside_margin(difference: Distribution, margin: float, lowest: bool) -> dict[str, Array]:
    """The probabilities that the first arm is better by more than it, within it, and worse."""
    below, above = difference.cdf(-margin), 1 - difference.cdf(margin)
    better, worse = (below, above) if lowest else (above, below)
    return {"better": better, "within": np.maximum(1 - below - above, 0), "worse": worse}


def on_margin(chances: dict[str, Array], margin: float, first: str, lowest: bool) -> str:
    better, within, worse = map(probability, chances.values())
    return (
        f"Against a {100 * margin:g}-point margin, and if {'lower' if lowest else 'higher'} is "
        f"better, the probability is {better} that {first} is better by more than that, {within} "
        f"that the arms are within it, and {worse} that {first} is worse by more."
    )


def on_split(
    names: Sequence[str], sizes: np.ndarray, shares: np.ndarray, chance: float, nouns: Nouns
) -> str:
    seen = ", ".join(
        f"{name} {share:.2%}" for name, share in zip(names, sizes / sizes.sum(), strict=True)
    )
    planned = ":".join(f"{100 * share:.3g}" for share in shares)
    if chance >= MISMATCH:
        return f"The {nouns.trials} fit a split of {planned} ({seen})."
    rarity = (
        "less than once in a million"
        if chance < 1e-6
        else f"once in {10 ** round(-math.log10(chance)):,}"
    )
    return (
        f"Do not trust this comparison yet: the {nouns.trials} do not fit a split of {planned} "
        f"({seen}), which chance would give {rarity} tests. Some may have been lost or counted "
        "twice in one arm, and that would bias the rates."
    )
