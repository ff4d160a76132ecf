"""Checks on the small arguments that many calls share."""

import numbers
from typing import Any

import jax
import numpy as np

from jbb.errors import InputError
from jbb.limits import MOST_DRAWN, MOST_DRAWS


def whole(number: Any, name: str, least: int = 1) -> int:
    """A count given as any kind of number, such as 1e3."""
    value = np.asarray(number)[()]
    if not (isinstance(value, numbers.Real) and float(value).is_integer()) or value < least:
        raise InputError(f"{name} must be one whole number, {least} or more, not {number!r}")
    return int(value)  # type: ignore[call-overload]


def between(number: Any, name: str, low: float, high: float = np.inf) -> float:
    """One number strictly between these."""
    try:
        if low < (value := float(number)) < high:
            return value
    except TypeError, ValueError:
        pass
    within = f"above {low:g}" if high == np.inf else f"between {low:g} and {high:g}"
    raise InputError(f"{name} must be a number {within}, not {number!r}")


def flag(value: Any, name: str) -> bool:
    """Text such as "no" would count as true, so it is refused."""
    if not (isinstance(value, numbers.Integral | np.bool_) and value in (0, 1)):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_drawn(draws: int, groups: int) -> None:
    if draws > MOST_DRAWS or draws * int(groups) > MOST_DRAWN:
        raise InputError(
            f"that is {draws:,} draws of {groups:,} groups; the limits are {MOST_DRAWS:,} draws, "
            f"and {MOST_DRAWN:,} draws times groups"
        )


def generator_of(seed: Any) -> np.random.Generator:
    """From a whole number, a key of JAX's, or a generator; from None, an unseeded one."""
    if isinstance(seed, jax.Array) and (
        seed.ndim or not jax.numpy.issubdtype(seed.dtype, np.number)
    ):
        return np.random.default_rng(np.asarray(jax.random.key_data(seed)).ravel())
    if seed is None or isinstance(seed, np.random.Generator):
        return np.random.default_rng(seed)
    return np.random.default_rng(whole(seed, "seed", 0))
