"""The ranges that parameters live on, and their unconstrained coordinates."""

from typing import NamedTuple

import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import Array, xp

# Positive values are held within e^±115, far beyond where any likelihood changes, so that their
# squares and reciprocals stay finite. Their logarithms are not held.
_LARGEST_LOG = 115.0


class Value(NamedTuple):
    """A parameter's value, with the forms that rounding would ruin if they were derived from it."""

    value: Array
    log: Array
    complement: Array  # 1 - value
    log_complement: Array

    @classmethod
    def of(cls, value: Array) -> Value:
        """From the natural scale. Logarithms of 0 and below are -inf, with a gradient of 0."""
        positive, below_one = value > 0, value < 1
        return cls(
            value,
            xp.where(positive, xp.log(xp.where(positive, value, 1.0)), -np.inf),
            1 - value,
            xp.where(below_one, xp.log1p(-xp.where(below_one, value, 0.0)), -np.inf),
        )

    @classmethod
    def real(cls, value: Array) -> Value:
        """For a number of either sign, whose logarithms nothing needs."""
        return cls(value, np.nan, np.nan, np.nan)

    @property
    def log_odds(self) -> Array:
        return self.log - self.log_complement

    @classmethod
    def of_log_odds(cls, x: Array) -> Value:
        # Selecting, unlike `abs` and `minimum`, leaves the derivatives right at x = 0.
        above = x > 0
        size = xp.where(above, x, -x)
        odds = special.exp(-size)
        larger = 1 / (1 + odds)
        log_larger = -special.log1p(odds)
        return cls(
            xp.where(above, 1.0, odds) * larger,
            xp.where(above, 0.0, x) + log_larger,
            xp.where(above, odds, 1.0) * larger,
            xp.where(above, -x, 0.0) + log_larger,
        )


class Support(NamedTuple):
    """An interval. Its coordinate is the logit if both ends are finite, and the log if one is. On
    the real line it is the value itself, or its inverse hyperbolic sine for heavy tails."""

    lower: Array
    upper: Array
    # "unit", "positive", "real" and "asinh" have the usual ends; "interval" and "above" any.
    kind: str

    def natural(self, x: Array) -> Array:
        """The value alone."""
        if self.kind == "asinh":
            return xp.sinh(xp.clip(x, -_LARGEST_LOG, _LARGEST_LOG))
        return x if self.kind == "real" else self.value(x).value

    def value(self, x: Array) -> Value:
        if self.kind in ("real", "asinh"):
            return Value.of(self.natural(x))
        if self.kind == "unit":
            return Value.of_log_odds(x)
        if self.kind == "interval":
            share = Value.of_log_odds(x)
            width = self.upper - self.lower
            complement = 1 - self.upper + width * share.complement
            return Value.of(self.lower + width * share.value)._replace(
                complement=complement, log_complement=Value.of(complement).log
            )
        growth = xp.exp(xp.clip(x, -_LARGEST_LOG, _LARGEST_LOG))
        if self.kind == "positive":
            return Value(growth, x, 1 - growth, np.nan)
        value = self.lower + growth
        return Value(value, xp.logaddexp(xp.log(self.lower), x), 1 - value, np.nan)

    def coordinate(self, value: Array) -> Array:
        if self.kind == "real":
            return value
        if self.kind == "asinh":
            return xp.arcsinh(value)
        if self.kind in ("unit", "interval"):
            return xp.log(value - self.lower) - xp.log(self.upper - value)
        return xp.log(value - self.lower)

    def coordinate_of(self, value: Value) -> Array:
        """The same, without the rounding of a rate near 0 or 1."""
        if self.kind in ("unit", "positive"):
            return value.log_odds if self.kind == "unit" else value.log
        return self.coordinate(value.value)

    def log_jacobian(self, x: Array) -> Array:
        if self.kind == "real":
            return 0 * x
        if self.kind == "asinh":
            return xp.log(xp.cosh(xp.clip(x, -700.0, 700.0)))
        if self.kind in ("unit", "interval"):
            share = Value.of_log_odds(x)
            width = self.upper - self.lower
            return share.log + share.log_complement + xp.log(width)
        return x

    def contains(self, value: Array) -> Array:
        return (value >= self.lower) & (value <= self.upper)

    def __str__(self) -> str:
        if self.kind in ("real", "asinh"):
            return "any real number"
        if self.kind in ("unit", "interval"):
            return f"between {self.lower:g} and {self.upper:g}"
        return f"above {self.lower:g}"


UNIT = Support(0.0, 1.0, "unit")
POSITIVE = Support(0.0, np.inf, "positive")
REAL = Support(-np.inf, np.inf, "real")
# In this coordinate a tail that falls as a power falls exponentially, as quadrature needs.
HEAVY_TAILED = Support(-np.inf, np.inf, "asinh")
