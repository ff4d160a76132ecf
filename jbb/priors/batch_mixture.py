"""A screen's prior: mixtures of fixed components, of which only the weights are learnt."""

import ast
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from jbb.errors import InputError
from jbb.numerics.arrays import Array
from jbb.numerics.special import LOG_SQRT_TWO_PI
from jbb.priors.base import format_number

KEY = "mixture"  # among a screen's priors
WIDTH = 0.6  # of a component of the log odds, whose neighbours lie 1 away and add up smoothly
_EFFECT_WIDTH = 0.25  # of a component of the effect, over its size
_STRAYS = 1e-4  # the share of data sets that are expected far from every component
_MOST_COMPONENTS = 64


def normal_density(x: np.ndarray, scale: Any) -> np.ndarray:
    return np.exp(np.maximum(-0.5 * (x / scale) ** 2, -600) - LOG_SQRT_TWO_PI) / scale


def rounded(numbers: Array, digits: int) -> Array:
    """As they are printed, so that the prior as text is the prior."""
    return np.vectorize(lambda x: float(format_number(x, digits)), otypes=[float])(numbers)


@dataclass(frozen=True, eq=False, repr=False)
class BatchMixture:
    """Weights count in proportion.

    Attributes:
        log_odds: The means of the normal components of a data set's log odds. There are none where
            a rate is given, or conditioned away.
        spreads, concentrations: The values that the variation among its groups can take, as one of
            these. A spread of 0 or a concentration of `inf` is no variation.
        weights: A row for each of those values, and a column for each component of the log odds.
        effects: The sizes of a log odds ratio that is not 0. Each is a pair of normal components,
            one on either side of 0.
        effect_weights: One for each.
        tilts: For two arms, a factor on each column of `weights` where there is an effect. Effects
            are seldom as common at every rate.
        shift_weights: For two arms, of the second's concentration. First that it lies so many
            places above the first's, from all but one below to all but one above; then that it is
            each of the values, whatever the first's.
    """

    log_odds: Any = ()
    spreads: Any = ()
    concentrations: Any = ()
    weights: Any = ()
    effects: Any = ()
    effect_weights: Any = ()
    tilts: Any = ()
    shift_weights: Any = ()

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, np.asarray(getattr(self, field.name), float))

    @classmethod
    def parsed(cls, text: str) -> BatchMixture:
        """From its `repr`. Nothing is evaluated."""
        try:
            call: Any = ast.parse(text.replace("inf", "1e999").strip(), mode="eval").body
            prior = cls(**{word.arg: ast.literal_eval(word.value) for word in call.keywords})
            if prior._is_sound():
                return prior
        except SyntaxError, ValueError, TypeError, AttributeError, RecursionError, MemoryError:
            pass
        raise InputError(f"the prior {KEY!r} must be as a screen printed it, not {text[:60]!r}")

    def _is_sound(self) -> bool:
        lists = [self.log_odds, self.spreads, self.concentrations, self.effects]
        finite = np.hstack(
            [
                self.spreads,
                self.weights.ravel(),
                self.effects,
                self.effect_weights,
                self.tilts,
                self.shift_weights,
            ]
        )
        return bool(
            all(own.ndim == 1 and len(own) <= _MOST_COMPONENTS for own in lists)
            and not (self.spreads.size and self.concentrations.size)
            and self.weights.shape == (len(self.dispersions), max(len(self.log_odds), 1))
            and self.effect_weights.shape == self.effects.shape
            and self.shift_weights.shape in ((0,), (3 * len(self.dispersions) - 1,))
            and self.tilts.shape == (len(self.log_odds) * bool(self.shift_weights.size),)
            and self.tilts.all()
            and ((finite >= 0) & (finite < 1e9)).all()
            and (abs(self.log_odds) < 100).all()
            and (np.hstack([self.concentrations, self.effects]) > 1e-9).all()
            and self.weights.any()
            and self.effect_weights.any() == bool(self.effects.size)
        )

    def __repr__(self) -> str:
        def spelt(numbers: np.ndarray) -> str:
            if numbers.ndim > 1:
                return f"[{', '.join(map(spelt, numbers))}]"
            return f"[{','.join(f'{x:.12g}' for x in numbers)}]"

        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return f"Mixture({', '.join(f'{name}={spelt(own)}' for name, own in given if own.size)})"

    @property
    def dispersions(self) -> np.ndarray:
        return self.spreads if self.spreads.size else self.concentrations

    def rows(self, chosen: slice) -> BatchMixture:
        """Given that the variation is among these."""
        return replace(
            self,
            spreads=self.spreads[chosen],
            concentrations=self.concentrations[chosen],
            weights=self.weights[chosen],
        )

    @cached_property
    def given_effect(self) -> BatchMixture:
        return replace(self, weights=self.weights * self.tilts) if self.tilts.size else self

    @cached_property
    def _shares(self) -> np.ndarray:
        return self.weights / self.weights.sum()

    @property
    def dispersion_shares(self) -> np.ndarray:
        return (1 - _STRAYS) * self._shares.sum(axis=1) + _STRAYS / len(self.weights)

    def components(self, log_odds: np.ndarray) -> np.ndarray:
        """Their densities, along a new last axis."""
        return normal_density(log_odds[..., None] - self.log_odds, WIDTH)

    def density(self, log_odds: np.ndarray) -> np.ndarray:
        """Of the log odds together with each dispersion, along a new last axis.

        A rate beyond the components would read as variation or as an effect, since either gives it
        a wider reach. So a few data sets are expected to stray.
        """
        low, high = self.log_odds.min(), self.log_odds.max()
        far = normal_density(log_odds[..., None] - (low + high) / 2, (high - low) / 4 + 2)
        near = self.components(log_odds) @ self._shares.T
        return (1 - _STRAYS) * near + _STRAYS * far / len(self.weights)

    @cached_property
    def shifts(self) -> np.ndarray:
        """For each shift, a matrix from the second arm's concentrations to the first's."""
        places = np.arange(size := len(self.dispersions))
        shifted = (places + np.arange(1 - size, size)[:, None]).clip(0, size - 1)
        return np.eye(size)[np.vstack([shifted, places[:, None] + 0 * places])]

    @cached_property
    def second_given_first(self) -> np.ndarray:
        weights = self.shift_weights / max(self.shift_weights.sum(), 1e-9) + _STRAYS / 10
        return np.tensordot(weights / weights.sum(), self.shifts, 1)

    def effect_components(self, effect: np.ndarray, step: np.ndarray) -> np.ndarray:
        """Their masses, along a new last axis, at multiples of a step. One that is narrower than
        the step is widened to it, at the same mean square."""
        size = self.effects / step[..., None]
        scale = np.maximum(_EFFECT_WIDTH * size, np.minimum(size, 0.65))
        mean = np.sqrt((1 + _EFFECT_WIDTH**2) * size**2 - scale**2)
        multiples = np.arange(-8, 9).reshape(-1, *[1] * size.ndim)
        totals = np.where(scale < 1.2, normal_density(multiples - mean % 1, scale).sum(axis=0), 1)
        at = (effect / step)[..., None]
        return (normal_density(at - mean, scale) + normal_density(at + mean, scale)) / (2 * totals)

    def effect_masses(self, effect: np.ndarray, step: np.ndarray) -> np.ndarray:
        near = (
            self.effect_components(effect, step) @ self.effect_weights / self.effect_weights.sum()
        )
        return (1 - _STRAYS) * near + _STRAYS * normal_density(effect, self.effects.max()) * step

    def effect_below(self, effect: np.ndarray) -> np.ndarray:
        scores = effect[..., None] / self.effects / _EFFECT_WIDTH
        each = (ndtr(scores - 1 / _EFFECT_WIDTH) + ndtr(scores + 1 / _EFFECT_WIDTH)) / 2
        return each @ self.effect_weights / self.effect_weights.sum()
