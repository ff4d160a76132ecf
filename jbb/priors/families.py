"""The families of priors."""

import math
from functools import cached_property
from typing import ClassVar

import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import EPSILON, Array, is_traced, xp
from jbb.numerics.rule import DEPTH, Window
from jbb.numerics.special import LOG_SQRT_TWO_PI
from jbb.priors.base import Prior, Tails
from jbb.priors.supports import HEAVY_TAILED, REAL, UNIT, Support, Value


def _exp(x: Array) -> Array:
    return xp.exp(xp.minimum(x, 300.0))


def reach(shape: Array, depth: Array) -> Array:
    """How far left of its mode the log of a Gamma(shape) variable has dropped by `depth`."""
    ratio = depth / shape
    return xp.sqrt(ratio * (2 + ratio)) + ratio / (2 + ratio)


class Beta(Prior):
    """Density proportional to x^(alpha - 1) (1 - x)^(beta - 1), between 0 and 1."""

    _fields = ("alpha", "beta")
    support = UNIT
    alpha: Array
    beta: Array

    def __init__(self, alpha: Array, beta: Array) -> None:
        super().__init__(alpha, beta)

    @property
    def mean(self) -> Array:
        return beta_moments(self.alpha, self.beta)[0]

    @property
    def sd(self) -> Array:
        return beta_moments(self.alpha, self.beta)[1]

    @property
    def effective_sample_size(self) -> Array:
        """The number of trials that this prior is worth."""
        return self.alpha + self.beta

    def log_marginal(self, successes: Array, failures: Array) -> Array:
        """log E[rate^successes (1 - rate)^failures]."""
        return special.log_beta_ratio(self.alpha, self.beta, successes, failures)

    def updated(self, successes: Array, failures: Array) -> tuple[Array, Array, Array]:
        """The posterior, as `BetaMixture` gives it: one component's weight, alpha and beta."""
        columns = np.broadcast_arrays(1.0, self.alpha + successes, self.beta + failures)
        return columns[0][None], columns[1][None], columns[2][None]

    def log_density(self, x: Array) -> Array:
        rate = Value.of_log_odds(x)
        log_norm = special.log_beta(self.alpha, self.beta)
        if (
            np.ndim(log_norm) == 1
            and np.ndim(x) > 1
            and x.shape[-1] == 1
            and not is_traced(self, x)
        ):
            # Many priors at the same nodes: a matrix product.
            logs = np.stack([rate.log, rate.log_complement, 0 * x - 1], axis=-1).reshape(-1, 3)
            shapes = np.array(np.broadcast_arrays(self.alpha, self.beta, log_norm))
            return (logs @ shapes).reshape(*x.shape[:-1], -1)
        return self.alpha * rate.log + self.beta * rate.log_complement - log_norm

    def log_prob(self, value: Array) -> Array:
        rate = Value.of(value)
        # Not `special.times`, which would lose the gradient in a parameter that equals 1.
        left = xp.where((value == 0) & (self.alpha == 1), 0.0, rate.log)
        right = xp.where((value == 1) & (self.beta == 1), 0.0, rate.log_complement)
        log_norm = special.log_beta(self.alpha, self.beta)
        return (self.alpha - 1) * left + (self.beta - 1) * right - log_norm

    def window(self, depth: Array = DEPTH) -> Window:
        return beta_window(self.alpha, self.beta, depth)

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return generator.beta(self.alpha, self.beta, shape)

    @property
    def tails(self) -> Tails:
        return Tails(self.alpha[()], self.beta[()])

    @cached_property
    def rounding(self) -> Array:
        size = xp.minimum(self.alpha, self.beta) * (2 + abs(xp.log(self.alpha / self.beta)))
        return 8 * EPSILON * size.sum()


def beta_moments(alpha: Array, beta: Array) -> tuple[Array, Array]:
    """The mean and the sd."""
    total = alpha + beta
    return alpha / total, xp.sqrt(alpha / total * beta / total / (total + 1))


def beta_window(alpha: Array, beta: Array, depth: Array = DEPTH) -> Window:
    """The window of a Beta variable's log odds."""
    centre = xp.log(alpha / beta)
    variance = 1 / alpha + 1 / beta
    left = xp.sqrt(reach(alpha, depth) ** 2 + 2 * depth / (beta + 0.5))
    right = xp.sqrt(reach(beta, depth) ** 2 + 2 * depth / (alpha + 0.5))
    core = 4 * xp.sqrt(variance / (1 + 0.1 * variance))
    return Window(-left, -xp.minimum(core, left), xp.minimum(core, right), right).shifted(centre)


class Gamma(Prior):
    """Density proportional to x^(shape - 1) exp(-rate x)."""

    _fields: ClassVar[tuple[str, ...]] = ("shape", "rate")
    shape: Array
    rate: Array

    def __init__(self, shape: Array, rate: Array) -> None:
        super().__init__(shape, rate)

    def log_density(self, x: Array) -> Array:
        scaled = x + xp.log(self.rate)
        return self.shape * scaled - _exp(scaled) - special.log_gamma(self.shape)

    def log_prob(self, value: Array) -> Array:
        log = Value.of(value).log
        log = xp.where((value == 0) & (self.shape == 1), 0.0, log)
        log_norm = self.shape * xp.log(self.rate) - special.log_gamma(self.shape)
        return (self.shape - 1) * log - self.rate * value + log_norm

    def window(self, depth: Array = DEPTH) -> Window:
        left = reach(self.shape, depth)
        right = xp.log1p(depth / self.shape + xp.sqrt(2 * depth / self.shape))
        start = xp.maximum(-left, -4 / xp.sqrt(self.shape + 0.5))
        return Window(-left, start, right, right).shifted(xp.log(self.shape / self.rate))

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return generator.gamma(self.shape, 1 / self.rate, shape)

    @property
    def tails(self) -> Tails:
        return Tails(lower=float(self.shape))

    @property
    def rounding(self) -> Array:
        return 4 * EPSILON * self.shape * xp.log1p(self.shape)


class Exponential(Gamma):
    """Density rate exp(-rate x)."""

    _fields = ("rate",)
    shape = np.float64(1.0)

    def __init__(self, rate: Array = 1.0) -> None:
        Prior.__init__(self, rate)


class HalfNormal(Prior):
    """The absolute value of a Normal(0, scale) variable."""

    _fields = ("scale",)
    scale: Array

    def __init__(self, scale: Array = 1.0) -> None:
        super().__init__(scale)

    def log_density(self, x: Array) -> Array:
        return x + self.log_prob(_exp(x))

    def log_prob(self, value: Array) -> Array:
        log_norm = xp.log(self.scale / 2) + LOG_SQRT_TWO_PI
        return -0.5 * (value / self.scale) ** 2 - log_norm

    def window(self, depth: Array = DEPTH) -> Window:
        upper = 0.5 * xp.log(2 * depth)
        return Window(-depth, -3.0, upper, upper).shifted(xp.log(self.scale))

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.abs(generator.normal(0, self.scale, shape))

    @property
    def tails(self) -> Tails:
        return Tails(lower=1.0)


class HalfCauchy(Prior):
    """The absolute value of a Cauchy(0, scale) variable."""

    _fields = ("scale",)
    scale: Array

    def __init__(self, scale: Array = 1.0) -> None:
        super().__init__(scale)

    def log_density(self, x: Array) -> Array:
        share = Value.of_log_odds(2 * (x - xp.log(self.scale)))
        return 0.5 * (share.log + share.log_complement) + math.log(2 / math.pi)

    def log_prob(self, value: Array) -> Array:
        return -xp.log1p((value / self.scale) ** 2) - xp.log(self.scale * math.pi / 2)

    def window(self, depth: Array = DEPTH) -> Window:
        return Window(-depth, -4.0, 4.0, depth).shifted(xp.log(self.scale))

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.scale * np.abs(generator.standard_cauchy(shape))

    @property
    def tails(self) -> Tails:
        return Tails(1.0, 1.0)


class _NormalCoordinate(Prior):
    """A prior whose coordinate is Normal(loc, scale)."""

    _fields = ("loc", "scale")
    _signed = ("loc",)
    loc: Array
    scale: Array

    def __init__(self, loc: Array = 0.0, scale: Array = 1.0) -> None:
        super().__init__(loc, scale)

    def log_density(self, x: Array) -> Array:
        log_norm = xp.log(self.scale) + LOG_SQRT_TWO_PI
        return -0.5 * ((x - self.loc) / self.scale) ** 2 - log_norm

    def window(self, depth: Array = DEPTH) -> Window:
        half = self.scale * xp.sqrt(2 * depth + 2)
        return Window(-half, -4 * self.scale, 4 * self.scale, half).shifted(self.loc)

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.support.value(generator.normal(self.loc, self.scale, shape)).value


class Normal(_NormalCoordinate):
    """Mean `loc` and standard deviation `scale`."""

    support = REAL

    def log_prob(self, value: Array) -> Array:
        return self.log_density(value)


class LogNormal(_NormalCoordinate):
    """A variable whose logarithm is Normal(loc, scale)."""

    def scaled(self, factor: float) -> Prior:
        return LogNormal(self.loc + math.log(factor), self.scale)

    def log_prob(self, value: Array) -> Array:
        x = xp.log(xp.where(value > 0, value, 1.0))
        return xp.where(value > 0, self.log_density(x) - x, -np.inf)


class StudentT(Prior):
    """Density proportional to (1 + ((x - loc) / scale)^2 / df)^(-(df + 1) / 2)."""

    _fields = ("df", "loc", "scale")
    _signed = ("loc",)
    support = HEAVY_TAILED
    df: Array
    loc: Array
    scale: Array

    def __init__(self, df: Array, loc: Array = 0.0, scale: Array = 1.0) -> None:
        super().__init__(df, loc, scale)

    def log_density(self, x: Array) -> Array:
        held = xp.clip(x, -100.0, 100.0)  # beyond, the log density is a straight line
        density = self.log_prob(xp.sinh(held)) + self.support.log_jacobian(held)
        return density - self.df * xp.abs(x - held)

    def log_prob(self, value: Array) -> Array:
        square = ((value - self.loc) / self.scale) ** 2
        log_norm = special.log_beta(self.df / 2, 0.5) + xp.log(self.scale * xp.sqrt(self.df))
        return -(self.df + 1) / 2 * xp.log1p(square / self.df) - log_norm

    def window(self, depth: Array = DEPTH) -> Window:
        half = xp.sqrt(self.df * xp.expm1(xp.minimum((2 * depth + 2) / self.df, 200.0)))
        ends = (-half, -4.0, 4.0, half)
        return Window(*(xp.arcsinh(self.loc + self.scale * end) for end in ends))

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.loc + self.scale * generator.standard_t(self.df, shape)

    @property
    def tails(self) -> Tails:
        return Tails(upper=float(self.df))


class Pareto(Prior):
    """Density proportional to x^(-shape - 1), from `scale` up."""

    _fields = ("scale", "shape")
    scale: Array
    shape: Array

    def __init__(self, scale: Array, shape: Array) -> None:
        super().__init__(scale, shape)

    @property
    def support(self) -> Support:  # type: ignore[override]
        return Support(self.scale, np.inf, "above")

    def log_density(self, x: Array) -> Array:
        share = Value.of_log_odds(x - xp.log(self.scale))
        return xp.log(self.shape) + share.log + self.shape * share.log_complement

    def log_prob(self, value: Array) -> Array:
        return xp.log(self.shape / value) - self.shape * xp.log(value / self.scale)

    def window(self, depth: Array = DEPTH) -> Window:
        return beta_window(1.0, self.shape, depth).shifted(xp.log(self.scale))

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.scale * (1 + generator.pareto(self.shape, shape))

    @property
    def tails(self) -> Tails:
        return Tails(upper=float(self.shape))


FAMILIES: dict[str, type[Prior]] = {
    family.__name__: family
    for family in (
        *(Beta, Gamma, HalfNormal, Normal, StudentT),
        *(LogNormal, Exponential, HalfCauchy, Pareto),
    )
}
