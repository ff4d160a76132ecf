"""Logarithms and gamma-function ratios that vectorise and keep their derivatives.

XLA's own `log` and `gammaln` are scalar loops on the CPU, and differences of log-gammas cancel at
large arguments. Everything here is branch-free arithmetic, so that it fuses into one SIMD loop.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial, wraps

import jax
import numpy as np
from scipy.special import gammaln

from jbb.numerics.arrays import Array, in_jax, on_accelerator, xp

# (atanh(s) / s - 1) / s^2 as a polynomial in s^2, for |s| < 0.172; error 5e-18.
_ATANH = (
    0.3333333333333335,
    0.19999999999949752,
    0.14285714312987743,
    0.1111110556739754,
    0.09091444562630861,
    0.07665860800278021,
    0.07308224842521703,
)
# x times Stirling's remainder as a rational function of 1 / x^2, for x >= 1; error 2e-15.
_STIRLING_ABOVE = (
    0.08333333333333183,
    0.9029176510049144,
    3.0243579139863273,
    3.8224591397840806,
    1.7775618796531116,
    0.24647027448791692,
    0.004904743289215133,
)
_STIRLING_BELOW = (
    1.0,
    10.868345145375955,
    36.64504933219067,
    46.994645994157274,
    22.615764586651316,
    3.438824348036537,
    0.09819571089543817,
)
# The numerator of the (6, 6) Pade approximant of exp.
_PADE = tuple(math.comb(6, power) / math.perm(12, power) for power in range(7))
# log 2 in two parts; the first has so few bits that its integer multiples are exact.
_LOG_TWO_HIGH, _LOG_TWO_LOW = 0.693145751953125, 1.4286068203094173e-06
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


def _differentiated_as(plain: Callable[[Array], Array]) -> Callable[[Callable], Callable]:
    """Use the short function `plain` on NumPy, on accelerators and under differentiation.

    The derivatives of a long, vectorising formula would take seconds to compile.
    """

    def decorate(fast: Callable[[Array], Array]) -> Callable[[Array], Array]:
        compiled = jax.custom_jvp(fast)
        compiled.defjvp(partial(jax.jvp, plain))
        return wraps(fast)(
            lambda x: compiled(x * 1.0) if in_jax(x) and not on_accelerator() else plain(x)
        )

    return decorate


def _horner(coefficients: Sequence[float], x: Array) -> Array:
    total: Array = coefficients[-1] + 0 * x if len(coefficients) == 1 else coefficients[-1]
    for step, coefficient in enumerate(coefficients[-2::-1]):
        total = operator.imul(total, x) if step else total * x  # NumPy reuses the one array
        total += coefficient
    return total


_compiled_horner = jax.custom_jvp(_horner, nondiff_argnums=(0,))


@_compiled_horner.defjvp
def _(coefficients: Sequence[float], x: tuple[Array], tangent: tuple[Array]) -> tuple[Array, Array]:
    derivative = tuple(power * c for power, c in enumerate(coefficients))[1:] or (0.0,)
    return _polynomial(coefficients, *x), _polynomial(derivative, *x) * tangent[0]


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    return (_compiled_horner if in_jax(x) else _horner)(coefficients, x)


def _logarithm(z: Array, z_minus_one: Array) -> tuple[Array, Array, Array]:
    """log z = exponent log 2 + 2 s (1 + series), with that s and series."""
    z = xp.asarray(z, dtype=np.float64)
    exponent = (z.view(np.int64) - _SQRT_HALF_BITS) >> 52
    mantissa = z * ((1023 - exponent) << 52).view(np.float64)
    # XLA fuses a division only if it has one consumer, which the halving provides.
    s = 0.5 * (xp.where(exponent == 0, z_minus_one, mantissa - 1) / (0.5 * mantissa + 0.5))
    square = s * s
    series = square * _horner(_ATANH, square)
    return exponent * math.log(2) + 2 * (s + s * series), s, series


@_differentiated_as(np.errstate(divide="ignore")(xp.log))
def log(x: Array) -> Array:
    """log x for normal, finite x; -inf at 0."""
    return xp.where(x == 0, -np.inf, _logarithm(x, x - 1)[0])


@_differentiated_as(xp.log1p)
def log1p(x: Array) -> Array:
    """log(1 + x) for finite x > -1."""
    return _logarithm(1 + x, x)[0]


def _held(x: Array) -> Array:
    if not in_jax(x):
        return np.clip(x, -708.0, 708.0)
    return xp.where(x < -708.0, -708.0, xp.where(x > 708.0, 708.0, x))


@_differentiated_as(lambda x: xp.exp(_held(x)))
def exp(x: Array) -> Array:
    """exp x, with x held within ±708 so that the result is always positive and finite."""
    x = _held(x)
    exponent = xp.rint(x * (1 / math.log(2)))
    rest = (x - exponent * _LOG_TWO_HIGH) - exponent * _LOG_TWO_LOW
    even, odd = _horner(_PADE[::2], rest * rest), rest * _horner(_PADE[1::2], rest * rest)
    return (even + odd) * ((exponent.astype(np.int64) + 1023) << 52).view(np.float64) / (even - odd)


def _plain_growth(x: Array) -> tuple[Array, Array]:
    s = x / (2 + x)
    return xp.log1p(x), s + (1 + s) * s * s * _polynomial(_ATANH, s * s)


@_differentiated_as(_plain_growth)
def _growth(x: Array) -> tuple[Array, Array]:
    """log(1 + x), and for x < 0.4 also (1 + x) log(1 + x) / x - 1, without its cancellation."""
    logarithm, s, series = _logarithm(1 + x, x)
    return logarithm, s + (1 + s) * series


def times(count: Array, logarithm: Array) -> Array:
    """count x logarithm, with 0 x -inf = 0."""
    return count * xp.where(count == 0, 0.0, logarithm)


def stirling_remainder(inverse: Array) -> Array:
    """log Gamma(x) - (x - 1/2) log x + x - log sqrt(2 pi), at x = 1 / inverse >= 1."""
    square = inverse * inverse
    return inverse * _polynomial(_STIRLING_ABOVE, square) / _polynomial(_STIRLING_BELOW, square)


def log_rising_excess(inverse: Array) -> Callable[[Array], Array]:
    """k -> log(a (a + 1) ... (a + k - 1) / a^k), at a = 1 / inverse.

    It is smooth at inverse = 0, where it vanishes, and is defined for real k >= 1. Work that does
    not depend on k is done once, outside the returned function.
    """
    # The first factor is 1. The rest start at a + 1 >= 1, where Stirling's remainder holds.
    shifted = inverse / (1 + inverse)
    start = 1 / xp.maximum(shifted, 1e-30)
    slope = log1p(inverse)
    remainder = stirling_remainder(shifted)

    def excess(count: Array) -> Array:
        k = xp.maximum(count - 1, 0.0)
        x = k * shifted
        growth, series = _growth(x)
        # (a + 1 + k) log(1 + x) - k, by its series where the two would cancel.
        leading = xp.where(x < 0.4, k * series, (start + k) * growth - k)
        end = 0.5 * (shifted / (0.5 + 0.5 * x))
        return leading - 0.5 * growth + k * slope + (stirling_remainder(end) - remainder)

    return excess


def _log_beta_above_one(a: Array, b: Array) -> Array:
    remainders = (
        stirling_remainder(1 / a) + stirling_remainder(1 / b) - stirling_remainder(1 / (a + b))
    )
    entropy = (a - 0.5) * log1p(b / a) + (b - 0.5) * log1p(a / b)
    return LOG_SQRT_TWO_PI - 0.5 * log(a + b) - entropy + remainders


def log_beta(a: Array, b: Array) -> Array:
    """log B(a, b), to a few roundings of its own size."""
    if in_jax(a, b) or np.ndim(a) or np.ndim(b):
        return _log_beta(a, b)
    return _constant_log_beta(float(a), float(b))  # a prior's, asked for again and again


def _log_beta(a: Array, b: Array) -> Array:
    return _log_beta_above_one(a + 1, b + 1) + log(a + b) + log(a + b + 1) - log(a) - log(b)


@lru_cache(256)
def _constant_log_beta(a: float, b: float) -> float:
    return _log_beta(np.float64(a), np.float64(b))  # which, unlike floats, divide by zero


def log_gamma(x: Array) -> Array:
    if not in_jax(x):
        return gammaln(x)
    stirling = (x + 0.5) * xp.log1p(x) - (x + 1) + LOG_SQRT_TWO_PI
    return stirling + stirling_remainder(1 / (x + 1)) - xp.log(x)


def digamma_excess(inverse: Array) -> Array:
    """digamma(x) - log x, at x = 1 / inverse; 0 at inverse = 0."""
    w = inverse / (1 + 8 * inverse)
    series = w * w * _polynomial((1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132), w * w)
    return log1p(8 * inverse) - w / 2 - series - sum(inverse / (1 + j * inverse) for j in range(8))


@cache
def _small_choices() -> np.ndarray:
    return log_choose(*np.ogrid[:256.0, :256.0])


def log_choose(successes: Array, failures: Array) -> Array:
    """The log binomial coefficient of whole numbers; exactly 0 where either is 0."""
    many = not in_jax(successes, failures) and np.size(successes) > 10**4
    if many and max(successes.max(), np.max(failures)) < 256:
        return _small_choices().take((256 * successes + failures).astype(np.intp))
    ways = -log1p(successes + failures) - _log_beta_above_one(successes + 1, failures + 1)
    return xp.where((successes == 0) | (failures == 0), 0.0, ways)


def log_beta_ratio(a: Array, b: Array, successes: Array, failures: Array) -> Array:
    """log B(a + successes, b + failures) - log B(a, b), by the form that rounds less."""
    trials = successes + failures
    difference = log_beta(a + successes, b + failures) - log_beta(a, b)
    weak = a + b < xp.maximum(trials, 100.0)
    if not in_jax(difference) and np.all(weak):
        return np.where(trials == 0, 0.0, difference)
    rising = (
        log_rising_excess(1 / a)(successes)
        + log_rising_excess(1 / b)(failures)
        - log_rising_excess(1 / (a + b))(trials)
        - successes * xp.log1p(b / a)
        - failures * xp.log1p(a / b)
    )
    return xp.where(weak & (trials > 0), difference, rising)


def log_sum_exp(logs: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    top = xp.maximum(xp.max(logs, axis=axis, keepdims=True), -1e300)
    with np.errstate(divide="ignore"):
        return xp.log(xp.sum(xp.exp(logs - top), axis=axis)) + xp.squeeze(top, axis=axis)
