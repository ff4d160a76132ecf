"""What every prior offers: a small pytree whose numbers can be traced and differentiated."""

import math
from functools import reduce
from typing import Any, ClassVar, NamedTuple, Self

import jax
import numpy as np

from jbb.errors import InputError
from jbb.numerics.arrays import Array, is_traced
from jbb.numerics.rule import DEPTH, Window
from jbb.priors.supports import POSITIVE, Support
from jbb.runtime.pytrees import Pytree


def format_number(number: Array, digits: int = 10) -> str:
    if np.ndim(number):
        return np.array2string(
            np.asarray(number), separator=", ", threshold=8, formatter={"all": format_number}
        )
    return f"{float(number):.{digits}g}"


class Tails(NamedTuple):
    """Towards 0, E[x^-k] is finite for k < lower. Towards 1 or infinity, so is E[(1 - x)^-k] or
    E[x^k] for k < upper. Unless `exact`, moments beyond these orders are unknown, not infinite."""

    lower: Array = math.inf
    upper: Array = math.inf
    exact: Array = True


def least(*orders: Array) -> Array:
    return reduce(np.minimum, orders)


class Prior(Pytree):
    """A proper distribution of one number."""

    _signed: ClassVar[tuple[str, ...]] = ()  # fields that need not be positive
    support: Support = POSITIVE
    # Whether jbb chose it. This stays outside the pytree, so that it costs no compilation.
    is_default = False

    def __init__(self, *numbers: Array) -> None:
        for name, number in zip(self._fields, numbers, strict=True):
            self.__dict__[name] = number if is_traced(number) else self._checked(name, number)

    def _checked(self, name: str, number: Any) -> np.ndarray:
        where = f"{type(self).__name__} prior: {name}"
        try:
            array = np.array(number, dtype=float)
        except TypeError, ValueError:
            raise InputError(f"{where} must be a number, not {number!r}") from None
        if not np.isfinite(array).all():
            raise InputError(f"{where} must be finite, not {format_number(array)}")
        if name not in self._signed and not (array > 0).all():
            raise InputError(
                f"{where} must be above 0, not {format_number(array)}; an improper prior has no "
                "evidence"
            )
        return array

    def as_default(self) -> Self:
        """A copy that is marked as jbb's choice, not the user's."""
        return self._replace(is_default=True)

    def log_density(self, x: Array) -> Array:
        """The log density of the support's coordinate (the logit or the log), at x."""
        raise NotImplementedError

    def log_prob(self, value: Array) -> Array:
        """The log density on the natural scale."""
        raise NotImplementedError

    def window(self, depth: Array = DEPTH) -> Window:
        """Roughly where the coordinate's log density is within `depth` of its peak."""
        raise NotImplementedError

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        raise NotImplementedError

    def scaled(self, factor: float) -> Prior:
        """The distribution of `factor` times this one's variable."""
        if "scale" in self._fields:
            return self._replace(scale=self.__dict__["scale"] * factor)
        if "rate" in self._fields:
            return self._replace(rate=self.__dict__["rate"] / factor)
        raise InputError(f"the prior {self} has no scale to change")

    @property
    def tails(self) -> Tails:
        return Tails()

    @property
    def rounding(self) -> Array:
        """The rounding error of the log density, where it matters."""
        return 0.0

    def __repr__(self) -> str:
        numbers = [self.__dict__[name] for name in self._fields]
        shown = [repr(n) if is_traced(n) else format_number(n) for n in numbers]
        return f"{type(self).__name__}({', '.join(shown)})"

    def __eq__(self, other: object) -> bool:
        ours, theirs = (jax.tree.flatten(prior) for prior in (self, other))
        return ours[1:] == theirs[1:] and all(map(np.array_equal, ours[0], theirs[0], strict=True))

    def __hash__(self) -> int:
        return hash(type(self))


class Fixed(Prior):
    """A parameter held at one value. Models make one from a plain number."""

    _fields = _signed = ("value",)
    value: Array

    def __init__(self, value: Array) -> None:
        super().__init__(value)

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.broadcast_to(self.value, shape)

    def scaled(self, factor: float) -> Prior:
        return Fixed(self.value * factor)

    def __repr__(self) -> str:
        return super().__repr__()[len("Fixed(") : -1]
