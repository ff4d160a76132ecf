"""A mixture of Betas: conjugate like one Beta, and able to take any shape."""

import math
from itertools import combinations
from typing import Any

import numpy as np

from jbb.errors import InputError
from jbb.numerics import rule, special
from jbb.numerics.arrays import Array, is_traced, xp
from jbb.numerics.rule import DEPTH, Window
from jbb.numerics.splines import gauss_points
from jbb.priors.base import Prior, Tails, format_number
from jbb.priors.families import Beta
from jbb.priors.supports import UNIT, Value

MOST_COMPONENTS = 20


class Component(Beta):
    """One Beta of a mixture. Its numbers are the mixture's, and are not tuned."""


class BetaMixture(Prior):
    """The density sum_k weights[k] Beta(alpha[k], beta[k]), between 0 and 1.

    The weights count in proportion, whatever their sum. After binomial counts the posterior is
    such a mixture again, in which the components that foresaw them have gained weight.

    >>> prior = BetaMixture([0.8, 0.2], alpha=[10, 2], beta=[30, 2])
    >>> print(f"{prior.mean:.2f} {prior.effective_sample_size:.1f}")
    0.30 26.8
    """

    # Single numbers, since an array in a prior holds a value for each group.
    _fields = ("_weights", "components")
    support = UNIT
    _weights: tuple[Array, ...]
    components: tuple[Component, ...]

    def __init__(self, weights: Any, alpha: Any, beta: Any) -> None:
        columns = [
            xp.asarray(numbers) if is_traced(numbers) else self._checked(name, numbers)
            for name, numbers in {"weights": weights, "alpha": alpha, "beta": beta}.items()
        ]
        shapes = {column.shape for column in columns}
        if len(shapes) > 1 or columns[0].ndim != 1 or not 0 < len(columns[0]) <= MOST_COMPONENTS:
            raise InputError(
                "BetaMixture prior: weights, alpha and beta must be three lists of the same "
                f"length, from 1 to {MOST_COMPONENTS}"
            )
        self._weights = tuple(columns[0])
        self.components = tuple(map(Component, *columns[1:], strict=True))

    @property
    def weights(self) -> Array:
        """With a sum of 1."""
        return xp.stack(self._weights) / sum(self._weights)

    @property
    def alpha(self) -> Array:
        return xp.stack([part.alpha for part in self.components])

    @property
    def beta(self) -> Array:
        return xp.stack([part.beta for part in self.components])

    @property
    def mean(self) -> float:
        return float(self.weights @ [part.mean for part in self.components])

    @property
    def sd(self) -> float:
        squares = [part.sd**2 + (part.mean - self.mean) ** 2 for part in self.components]
        return math.sqrt(self.weights @ squares)

    def _weighted(self, logs: list[Array]) -> Array:
        """The components' logs, each plus that of its weight, along a new first axis."""
        return xp.stack([log + xp.log(w) for log, w in zip(logs, self.weights, strict=True)])

    def log_density(self, x: Array) -> Array:
        return special.log_sum_exp(self._weighted([p.log_density(x) for p in self.components]), 0)

    def log_prob(self, value: Array) -> Array:
        return special.log_sum_exp(self._weighted([p.log_prob(value) for p in self.components]), 0)

    def log_marginal(self, successes: Array, failures: Array) -> Array:
        """log E[rate^successes (1 - rate)^failures]."""
        each = [part.log_marginal(successes, failures) for part in self.components]
        return special.log_sum_exp(self._weighted(each), 0)

    def updated(self, successes: Array, failures: Array) -> tuple[Array, Array, Array]:
        """The posterior's weights, alphas and betas, with the components along a first axis."""
        logs = self._weighted([part.log_marginal(successes, failures) for part in self.components])
        weights = np.exp(logs - logs.max(axis=0))
        shapes = (np.add.outer(self.alpha, successes), np.add.outer(self.beta, failures))
        return weights / weights.sum(axis=0), *shapes

    def window(self, depth: Array = DEPTH) -> Window:
        return spanning([part.window(depth) for part in self.components])

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        chosen = generator.choice(len(self.components), shape, p=self.weights)
        return generator.beta(self.alpha[chosen], self.beta[chosen])

    @property
    def tails(self) -> Tails:
        return Tails(float(self.alpha.min()), float(self.beta.min()))

    @property
    def rounding(self) -> Array:
        return sum(part.rounding for part in self.components)

    @property
    def effective_sample_size(self) -> float:
        """The number of trials that this prior is worth: its expected local information ratio.

        That is E[-(log density)'' / (rate (1 - rate))] in the log odds (Neuenschwander, Weber,
        Schmidli and O'Hagan 2020), which for one Beta is alpha + beta. For a mixture it is the
        components' mean, less the variance of their scores.

        A component with a shape below 1 can make that negative or infinite. The size is then that
        of the Beta with the same mean and variance.
        """
        ratio = self._information_ratio()
        return ratio if ratio > 0 else self.mean * (1 - self.mean) / self.sd**2 - 1

    def _information_ratio(self) -> float:
        if any(np.sum(np.unique(shapes) <= 1) > 1 for shapes in (self.alpha, self.beta)):
            return -math.inf
        knots = [rule.place(part.window(), 64)[0] for part in self.components]
        x, steps = gauss_points(np.sort(np.hstack([*knots, np.sinh(np.linspace(-12, 12, 97))])))
        rate, total = Value.of_log_odds(x), self.log_density(x)
        logs = self._weighted([part.log_density(x) for part in self.components])
        log_steps = np.log(steps + 1e-300) - total - rate.log - rate.log_complement
        size = self.weights @ (self.alpha + self.beta)
        for j, k in combinations(range(len(logs)), 2):
            a, b = self.alpha[j] - self.alpha[k], self.beta[j] - self.beta[k]
            # The two scores differ by a (1 - rate) - b rate.
            with np.errstate(divide="ignore"):
                log_gap = np.log(np.abs(a * rate.complement - b * rate.value))
            size -= np.exp(log_steps + logs[j] + logs[k] + 2 * log_gap).sum()
        return float(size)

    def __repr__(self) -> str:
        if is_traced(self):
            return f"BetaMixture(of {len(self.components)})"
        rows = (self._weights, self.alpha, self.beta)
        lists = (f"[{', '.join(map(format_number, row))}]" for row in rows)
        return f"BetaMixture({', '.join(lists)})"


def spanning(windows: list[Window]) -> Window:
    """The window whose core holds all of these cores, and whose tails all of their tails."""
    lower, start, stop, upper = (
        xp.stack(xp.broadcast_arrays(*e)) for e in zip(*windows, strict=True)
    )
    return Window(lower.min(axis=0), start.min(axis=0), stop.max(axis=0), upper.max(axis=0))
