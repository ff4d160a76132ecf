"""NumPyro's distributions as priors, and the reverse."""

import math
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbb.errors import InputError
from jbb.numerics.arrays import Array, is_traced, pad, padded_size, repeat, xp
from jbb.numerics.rule import DEPTH, Window, place
from jbb.priors.base import Prior, Tails, format_number
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import FAMILIES, Beta
from jbb.priors.supports import HEAVY_TAILED, POSITIVE, UNIT, Support
from jbb.runtime.kernels import Kernel

# NumPyro's names for the parameters of the families that jbb has too.
NUMPYRO_FIELDS = {
    "Beta": ("concentration1", "concentration0"),
    "Gamma": ("concentration", "rate"),
    "HalfNormal": ("scale",),
    "Normal": ("loc", "scale"),
    "StudentT": ("df", "loc", "scale"),
    "LogNormal": ("loc", "scale"),
    "Exponential": ("rate",),
    "HalfCauchy": ("scale",),
    "Pareto": ("scale", "alpha"),
}


class NumPyroPrior(Prior):
    """Any other scalar NumPyro distribution. Given NumPy's arrays, it returns NumPy's."""

    _fields = ("distribution", "ends")
    _static = ("kind",)

    def __init__(self, distribution: Any, name: str) -> None:
        self.distribution = jax.tree.map(_float64, distribution)
        support, where = distribution.support, f"prior on {name}: {type(distribution).__name__}"
        if support.is_discrete or support.event_dim or distribution.batch_shape:
            raise InputError(f"{where} is not a density of one number")
        lower = _float64(getattr(support, "lower_bound", -np.inf))
        upper = _float64(getattr(support, "upper_bound", np.inf))
        self.ends = (lower, upper)
        bounded = is_traced(upper) or np.isfinite(upper)
        if not is_traced(lower) and not np.isfinite(lower):
            if bounded:
                raise InputError(f"{where} has an upper end but no lower one")
            self.kind = "asinh"  # its tails may be heavy
        elif is_traced(lower, upper) or lower != 0 or upper not in (1, np.inf):
            self.kind = "interval" if bounded else "above"
        else:
            self.kind = "unit" if bounded else "positive"
        if not is_traced(self) and not abs(self._mass() - 1) < 0.02:
            raise InputError(f"{where} does not integrate to 1; an improper prior has no evidence")

    def _mass(self) -> float:
        try:
            x, steps = place(self.window(), 4001)
            return np.exp(self.log_density(x)) @ steps
        except ValueError:
            return math.nan

    @property
    def support(self) -> Support:  # type: ignore[override]
        usual = {"unit": UNIT, "positive": POSITIVE, "asinh": HEAVY_TAILED}
        return usual.get(self.kind) or Support(*self.ends, self.kind)

    def log_prob(self, value: Array) -> Array:
        return self.distribution.log_prob(value)

    def log_density(self, x: Array) -> Array:
        if not is_traced(self, x):
            padded = pad(np.ravel(x).astype(float), padded_size(np.size(x), 4096, 16))
            with jax.ensure_compile_time_eval():  # a user's jit may be tracing meanwhile
                logs = _compiled_density(self, padded)["logs"]
            return logs[: np.size(x)].reshape(np.shape(x))
        # NumPyro sees only the rounded value, which beyond these limits sits on an end of the
        # support. There the log density goes on as a straight line, as a power law's does.
        lowest = -19.0 if self.kind in ("interval", "above") else -100.0
        inside = jnp.clip(x, lowest, 19.0 if self.kind in ("interval", "unit") else 100.0)
        beyond = x - inside

        def exact(x: Array) -> Array:
            # Taken at the rounded value's own coordinate, which keeps the rounding out of it.
            value = self.support.value(x).value
            return self.log_prob(value) + self.support.log_jacobian(self.support.coordinate(value))

        edge = exact(inside)
        fall = jnp.minimum(edge - exact(inside - jnp.sign(beyond)), 0)
        density = edge + jnp.where(beyond == 0, 0, fall) * jnp.abs(beyond)
        return jnp.where(jnp.isnan(density), -np.inf, density)

    def _span(self, drop: float) -> tuple[Array, Array]:
        """Where the log density is within `drop` of its peak."""

        def zoom(_: Array, x: Array) -> Array:
            density = self.log_density(x)
            matters = density >= density.max() - drop
            first = xp.maximum(xp.argmax(matters) - 1, 0)
            last = xp.minimum(len(x) - xp.argmax(matters[::-1]), len(x) - 1)
            return xp.linspace(x[first], x[last], len(x))

        x = np.sinh(np.linspace(-8.0, 8.0, 512))
        x = repeat(3, zoom, jnp.asarray(x) if is_traced(self) else x)
        return x[0], x[-1]

    def window(self, depth: Array = DEPTH) -> Window:
        (lower, upper), (start, stop) = self._span(DEPTH), self._span(5.0)
        # Tails are taken to be straight, which errs on the wide side.
        stretch = xp.maximum(depth / DEPTH, 1)
        return Window(
            start + (lower - start) * stretch, start, stop, stop + (upper - stop) * stretch
        )

    def sample(self, generator: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        with jax.enable_x64():
            key = jax.random.key(generator.integers(2**31))
            return np.asarray(self.distribution.sample(key, shape))

    @property
    def tails(self) -> Tails:
        lower, upper = self.ends
        return Tails(math.inf if lower > 0 else 0, 0 if upper in (1, np.inf) else math.inf, False)

    def __repr__(self) -> str:
        return type(self.distribution).__name__ if is_traced(self) else _shown(self.distribution)


@Kernel
def _compiled_density(prior: Prior, x: Array) -> dict[str, Array]:
    return {"logs": prior.log_density(x)}


def _shown(distribution: Any) -> str:
    parts = [f"{n}={format_number(getattr(distribution, n))}" for n in distribution.arg_constraints]
    if not parts and hasattr(distribution, "base_dist"):
        parts = [_shown(distribution.base_dist)]
    return f"{type(distribution).__name__}({', '.join(parts)})"


def _float64(number: Array) -> Array:
    return number if is_traced(number) else np.asarray(number, dtype=float)


def from_numpyro(distribution: Any, name: str, support: Support) -> Prior:
    family = type(distribution).__name__
    if type(distribution).__module__.startswith("numpyro.") and family in NUMPYRO_FIELDS:
        return FAMILIES[family](*(getattr(distribution, f) for f in NUMPYRO_FIELDS[family]))
    prior = NumPyroPrior(distribution, name)
    uniform = family == "Uniform" and prior.support is UNIT and support is UNIT
    return Beta(1, 1) if uniform else prior


def to_numpyro(prior: Prior) -> Any:
    """The NumPyro distribution with the same density."""
    if isinstance(prior, NumPyroPrior):
        return prior.distribution
    numpyro = import_module("numpyro.distributions")
    if isinstance(prior, BetaMixture):
        weights, *shapes = map(jnp.asarray, (prior.weights, prior.alpha, prior.beta))
        return numpyro.MixtureSameFamily(numpyro.Categorical(weights), numpyro.Beta(*shapes))
    return getattr(numpyro, type(prior).__name__)(*map(jnp.asarray, jax.tree.leaves(prior)))
