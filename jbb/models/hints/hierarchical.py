"""Windows for `Hierarchical`, in any of its three pairs of parameters."""

from typing import Any

from jbb.models.base import Values
from jbb.models.hierarchical import Hierarchical
from jbb.models.hints.base import Hints, Summary
from jbb.models.hints.windows import log_odds, rate_window, spread_window
from jbb.models.pooled import JEFFREYS
from jbb.numerics.arrays import xp
from jbb.numerics.rule import Window
from jbb.priors.supports import Value


class HierarchicalHints(Hints):
    serve = Hierarchical
    guesses = separable = True

    @property
    def nesting(self) -> tuple[str, ...]:
        return self.model.free[::-1]

    def guess(self, name: str, outer: Values, summary: Summary, parts: tuple[Any, ...]) -> Window:
        prior, odds = self.model.priors[name], log_odds(summary)
        rate = Value.of_log_odds(odds)
        if name == "mean":
            if "spread" in outer:
                return rate_window(prior, summary, outer["spread"].value ** 2)
            variance = 1 / (outer["concentration"].value * rate.value * rate.complement)
            return rate_window(prior, summary, variance)
        if name == "spread":
            return spread_window(prior, summary)
        if name == "concentration":
            return spread_window(prior, summary, -rate.log - rate.log_complement, -2)
        other = outer.get("beta" if name == "alpha" else "alpha")
        share = rate.complement if name == "beta" else rate.value
        if other is None:
            return spread_window(prior, summary, -xp.log1p(-share), -2)
        if prior.support.kind != "positive":
            return prior.window()
        odds = rate_window(JEFFREYS, summary, 1 / (other.value * share))
        ridge = (odds if name == "alpha" else odds.mirrored()).shifted(other.log)
        return ridge.including(prior.window())
