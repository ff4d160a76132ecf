"""Axes whose ticks are plain numbers, for values near 0 and near 1 too."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import Formatter, Locator, MaxNLocator, NullLocator

from jbb.priors.supports import POSITIVE, REAL, UNIT, Support

_POWERS = sorted(range(-300, 50), key=abs)


class _Plain(Formatter):
    """With no offset or common factor in a corner, which readers miss."""

    def __call__(self, x: float, pos: Any = None) -> str:
        return self.format_ticks([x])[0]

    def format_ticks(self, values: Sequence[float]) -> list[str]:
        least = min((abs(x) for x in values if x), default=1)

        def one(x: float) -> str:
            if x and (abs(x) >= 1e6 or (abs(x) < 1e-3 and min(least, abs(x)) < 1e-4)):
                digits, power = f"{x:.10e}".split("e")
                return f"{digits.rstrip('0').rstrip('.')}e{int(power)}"
            if 0 < 1 - x < 9e-6 and np.ptp(coordinate(UNIT, np.array(values))) > 1.5:
                return f"1-{one(float(f'{1 - x:.1e}'))}"
            return f"{x + 0.0:,.13g}"

        return [one(x).replace("-", "−") for x in values]


class _Round(Locator):
    """Round values on the scale of a support's coordinate, as many as have room for labels."""

    def __init__(self, support: Support) -> None:
        self.support = support

    def __call__(self) -> Any:
        axis: Any = self.axis
        return _ticks(
            self.support, *sorted(axis.get_view_interval()), axis.axis_name, _length(axis)
        )


def _length(axis: Any) -> int:
    """In characters along the axis: their widths for x, their heights for y."""
    box = axis.axes.bbox
    return int(
        72 / axis.figure.dpi * (box.width / 5.6 if axis.axis_name == "x" else box.height / 9)
    )


@lru_cache(64)  # matplotlib asks dozens of times for each figure
def _ticks(support: Support, low: float, high: float, which: str, length: int) -> list[float]:
    first, last = coordinate(support, np.array([low, high]))

    def have_room(values: list[float]) -> bool:
        places = coordinate(support, np.array(values)) * length / (last - first)
        labels = _Plain().format_ticks(values if support is REAL else [*values, low])
        sizes = np.array([len(label) * (which == "x") for label in labels[: len(values)]])
        return bool(np.all(np.diff(places) >= (sizes[1:] + sizes[:-1]) / 2 + 2.6))

    chosen: list[float] = []
    if support is REAL or last - first < 2.2:
        for most in range(7, 0, -1):
            even = MaxNLocator(most, steps=[1, 2, 5, 10]).tick_values(low, high)
            chosen = [float(x) for x in even if low <= x <= high]
            if have_room(chosen):
                break
        return chosen
    # The roundest values choose their places first.
    digits = [1] if last - first > 8 else [1, 3] if last - first > 4.6 else [1, 5, 2]
    values = [float(f"{digit}e{power}") for digit in digits for power in _POWERS]
    if support is UNIT:
        values = [0.5, *(y for x in values if x < 0.5 for y in (x, 1 - x))]
    for value in values:
        if low <= value <= high and have_room(more := sorted([*chosen, value])):
            chosen = more
    return chosen


def usual(support: Support) -> Support:
    """The scale for a quantity: log odds for a rate, and logarithmic for the rest."""
    return REAL if support.lower < 0 else UNIT if support.upper <= 1 else POSITIVE


def coordinate(support: Support, value: Any) -> Any:
    """Finite even at the support's ends, where matplotlib may ask for it."""
    if support.kind == "real":
        return value
    inside = np.clip(value, np.nextafter(support.lower, np.inf), np.nextafter(support.upper, 0))
    return np.clip(support.coordinate(inside), -690, 690)


def natural(support: Support, x: Any) -> Any:
    return support.value(np.asarray(x, float)).value


def set_scale(
    ax: Axes, which: str, label: str, support: Support = REAL, whole: bool = False
) -> None:
    """Label the "x" or "y" axis and make it linear in a support's coordinate, or in counts."""
    if support is not REAL:
        functions = (partial(coordinate, support), partial(natural, support))
        getattr(ax, f"set_{which}scale")("function", functions=functions)
    axis = getattr(ax, f"{which}axis")
    axis.set(major_locator=_Round(support), minor_locator=NullLocator(), major_formatter=_Plain())
    if whole:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    if support is not REAL:
        label += " (log odds scale)" if support.upper <= 1 else " (log scale)"
    axis.set_label_text(label)


def padded(support: Support, *values: Any, share: float = 0.05) -> tuple[float, float]:
    """Limits that hold all the values that a scale can show, and a margin."""
    every = np.concatenate([np.ravel(v) for v in values]).astype(float)
    x = coordinate(support, every[(every > support.lower) & (every < support.upper)])
    low, high = (x.min(), x.max()) if len(x) else (0.0, 0.0)
    margin = share * (high - low) or (0.1 * abs(low) if support is REAL else 0) or 0.5
    low, high = natural(support, [low - margin, high + margin])
    return low, high


def scale_for_rates(medians: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Support:
    """Log odds where a linear scale would press most of the rates against one end."""
    inside = medians[(medians > 0) & (medians < 1)]
    if len(inside) < max(1, len(medians) / 2):
        return REAL
    middle = np.median(inside)
    return UNIT if min(middle, 1 - middle) < 0.07 * (upper.max() - lower.min()) else REAL
