"""Binomial log likelihoods as functions of a log odds, in the form that `convolve` takes."""

from functools import cached_property

import numpy as np

from jbb.numerics import special
from jbb.numerics.arrays import Array, in_jax, stop_gradient, xp

_MOST_FOR_PRODUCTS, _FARTHEST = 1e4, 340.0  # events in a curve, and log odds


class LogisticCurves:
    """Each is a sum over some rows, whose log odds are its argument plus their own `shifts`.

    Args:
        successes, failures, shifts: (rows, curves).
        log_ways: What is added to each curve.
    """

    def __init__(self, successes: Array, failures: Array, shifts: Array, log_ways: Array) -> None:
        self.rows, self._log_ways = (successes, failures, shifts), log_ways
        self._totals = successes.sum(axis=0), failures.sum(axis=0)
        self.slopes = xp.stack([self._totals[0], -self._totals[1]])

    @cached_property
    def centres(self) -> Array:
        """Roughly where each one peaks, or bends."""
        (y, f, shifts), (successes, failures) = self.rows, self._totals
        shift = ((y + f) * stop_gradient(shifts)).sum(axis=0) / xp.maximum(successes + failures, 1)
        return xp.log((successes + 0.5) / (failures + 0.5)) - shift

    @property
    def precision(self) -> Array:
        return 1 / sum(1 / (total + 0.5) for total in self._totals)

    def __call__(self, members: Array, x: Array, order: int = 0) -> list[Array]:
        """The values, and their first `order` Taylor coefficients."""
        room = (slice(None), *[None] * max(np.ndim(x) - np.ndim(members), 0))
        if not in_jax(x, *self.rows) and self._products:
            return self._by_products(members, x, room, order)
        y, f, shifts = (xp.take(rows, members, axis=1)[room] for rows in self.rows)
        x, trials = x + shifts, y + f
        # Selecting, unlike `abs`, leaves the derivatives right at x = 0.
        above = x > 0
        odds = special.exp(xp.where(above, -x, x))
        logs = xp.where(above, -f, y) * x - trials * special.log1p(odds)
        terms = [logs.sum(axis=0) + self._log_ways[members]]
        if order:
            rarer = odds / (1 + odds)
            terms.append(xp.where(above, trials * rarer - f, y - trials * rarer).sum(axis=0))
        if order > 1:
            terms.append((trials * rarer * (rarer - 1)).sum(axis=0) / 2)
        return terms

    @cached_property
    def _products(self) -> tuple[np.ndarray, ...]:
        """What `_by_products` needs; nothing where its terms would cancel beyond the rounding."""
        y, f, shifts = self.rows
        if max(total.max(initial=0) for total in self._totals) > _MOST_FOR_PRODUCTS:
            return ()
        shifts = shifts.clip(-_FARTHEST, _FARTHEST)
        return y + f, np.exp(shifts), (y * shifts).sum(axis=0) + self._log_ways

    def _by_products(self, members: Array, x: Array, room: tuple, order: int) -> list[Array]:
        """As y x - n log(1 + odds), where a row's odds are a product, and need no exponential."""
        trials, factors = (rows.take(members, axis=1)[room] for rows in self._products[:2])
        x, successes = np.clip(x, -_FARTHEST, _FARTHEST), self._totals[0][members]
        odds = factors * np.exp(x)
        terms = [successes * x + self._products[2][members] - _summed(trials, np.log1p(odds))]
        if order:
            rates = odds * (rest := 1 / (1 + odds))
            curvature = _summed(trials, rates * rest)
            terms += [successes - _summed(trials, rates), curvature / -2][:order]
        return terms


def _summed(trials: np.ndarray, each: np.ndarray) -> np.ndarray:
    each *= trials
    return each.sum(axis=0) if len(each) > 1 else each[0]
