"""The numbers in the priors of several models, as one vector for an optimiser."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jbb.errors import InputError
from jbb.learning.gradients import fields, is_tunable
from jbb.models.base import RATES, Model
from jbb.priors.base import Prior, format_number
from jbb.priors.families import Beta, Gamma, LogNormal

# Beyond these a prior is, for any counts, a point or a pair of points at the ends of its range.
_SHAPES = (math.log(1e-3), math.log(1e6))
_PLACES = (-32.0, 32.0)
_SCALES = (math.log(1e-7), math.log(1e14))


class Slot(NamedTuple):
    """A prior that is tuned, and everywhere that it is used.

    Its coordinates are chosen so that each limit of the family, such as a Beta narrowing to a
    point, lies at the end of one of them.
    """

    name: str
    prior: Prior
    users: list[tuple[str, str]]  # each a model's label and its parameter
    free: tuple[str, ...]  # the fields that are not held

    @property
    def paired(self) -> bool:
        return isinstance(self.prior, Beta | Gamma) and len(self.free) == 2

    def coordinates(self) -> list[tuple[str, float, float, float]]:
        """Each one's name, its value at this prior, and its bounds."""
        numbers = [float(getattr(self.prior, field)) for field in self.free]
        if self.paired:
            a, b = numbers
            size = a * b / (a + b) if isinstance(self.prior, Beta) else a
            return [("centre", math.log(a / b), *_PLACES), ("precision", math.log(size), *_SHAPES)]
        return [
            (field, number, *_PLACES)
            if field in self.prior._signed
            else (field, math.log(number), *self._bounds(field))
            for field, number in zip(self.free, numbers, strict=True)
        ]

    def _bounds(self, field: str) -> tuple[float, float]:
        if isinstance(self.prior, LogNormal):
            return math.log(1e-3), math.log(1e2)
        return _SHAPES if field == "shape" or isinstance(self.prior, Beta) else _SCALES

    def numbers(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The free fields at these coordinates, and their Jacobian (coordinates by fields)."""
        if not self.paired:
            signed = np.isin(self.free, self.prior._signed)
            return np.where(signed, point, np.exp(point)), np.diag(np.exp(point * ~signed))
        ratio, size = np.exp(point)
        if isinstance(self.prior, Beta):
            numbers = size * np.array([1 + ratio, 1 + 1 / ratio])
            return numbers, np.array([[size * ratio, -size / ratio], numbers])
        numbers = np.array([size, size / ratio])
        return numbers, np.array([[0, -numbers[1]], numbers])


class Hyperparameters:
    """The free numbers in the models' priors.

    Equal priors on the same parameter are one prior, and so are equal ones on `rate` and `mean`.

    Args:
        fixed: Priors to hold, as "spread", or single numbers of them, as "mean.alpha".
    """

    def __init__(self, models: Mapping[str, Model], fixed: Iterable[str] = ()) -> None:
        self.models = dict(models)
        held = self._held(fixed)
        slots: dict[tuple[str, Prior], Slot] = {}
        for label, model in models.items():
            for name, prior in model.priors.items():
                role = _role(name)
                free = tuple(f for f in prior._fields if not held & {(role, ""), (role, f)})
                if is_tunable(prior) and free:
                    taken = any(slot.name == name for slot in slots.values())
                    slot = Slot(f"{label}.{name}" if taken else name, prior, [], free)
                    slots.setdefault((role, prior), slot).users.append((label, name))
        self.slots = list(slots.values())
        ends = np.cumsum([len(slot.free) for slot in self.slots], dtype=int)
        self._spans = [slice(e - len(s.free), e) for s, e in zip(self.slots, ends, strict=True)]
        rows = [(slot, *row) for slot in self.slots for row in slot.coordinates()]
        self.axes: list[tuple[Slot, str]] = [row[:2] for row in rows]
        self.start, lower, upper = np.reshape([row[2:] for row in rows], (-1, 3)).T
        self.lower, self.upper = np.minimum(lower, self.start), np.maximum(upper, self.start)
        self.names = [f"{slot.name}.{field}" for slot in self.slots for field in slot.free]

    def _held(self, fixed: Iterable[str]) -> set[tuple[str, str]]:
        known = [name for model in self.models.values() for name in model.priors]
        known += [f"{n}.{f}" for model in self.models.values() for n, f in fields(model)]

        def parsed(text: str) -> tuple[str, str]:
            name, _, field = str(text).strip().replace("-", "_").partition(".")
            return _role(name), field

        for text in (fixed := list(fixed)):
            if parsed(text) not in map(parsed, known):
                raise InputError(
                    f"cannot hold {text!r} fixed; choose from {', '.join(dict.fromkeys(known))}"
                )
        return set(map(parsed, fixed))

    def numbers(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values of `names` at a point, and their Jacobian (coordinates by names)."""
        numbers, jacobian = np.zeros(len(point)), np.zeros((len(point),) * 2)
        for slot, span in zip(self.slots, self._spans, strict=True):
            numbers[span], jacobian[span, span] = slot.numbers(point[span])
        return numbers, jacobian

    def models_at(self, point: np.ndarray, digits: int = 17) -> dict[str, Model]:
        """With the numbers rounded, so that a prior as printed is the prior that was used."""
        numbers = [np.array(float(format_number(n, digits))) for n in self.numbers(point)[0]]
        models = dict(self.models)
        for slot, span in zip(self.slots, self._spans, strict=True):
            prior = slot.prior._replace(**dict(zip(slot.free, numbers[span], strict=True)))
            for label, name in slot.users:
                models[label] = models[label].with_priors(**{name: prior})
        return models

    def selection(self, label: str) -> np.ndarray:
        """The matrix that takes one model's gradient to the gradient in `names`."""
        own = fields(self.models[label])
        rows = [
            [(label, name) in slot.users and field == free for name, field in own]
            for slot in self.slots
            for free in slot.free
        ]
        return np.array(rows, float).reshape(len(rows), len(own))


def _role(name: str) -> str:
    return RATES[0] if name in RATES else name
