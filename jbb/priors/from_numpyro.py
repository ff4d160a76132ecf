"""NumPyro's distributions as priors, and the reverse."""

import math
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jbb.errors import InputError
from jbb.numerics.arrays import Array, is_traced
from jbb.numerics.rule import DEPTH, Window, place
from jbb.priors.base import Prior, Tails, format_number
from jbb.priors.beta_mixture import BetaMixture
from jbb.priors.families import FAMILIES, Beta
from jbb.priors.supports import POSITIVE, REAL, UNIT, Support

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
    """Any other scalar NumPyro distribution."""

    _fields = ("distribution", "ends")
    _static = ("kind",)

    def __init__(self, distribution: Any, name: str) -> None:
        self.distribution = jax.tree.map(_float64, distribution)
        support = distribution.support
        family = type(distribution).__name__
        if support.is_discrete or support.event_dim or distribution.batch_shape:
            raise InputError(f"prior on {name}: {family} is not a density of one number")
        lower = _float64(getattr(support, "lower_bound", -np.inf))
        upper = _float64(getattr(support, "upper_bound", np.inf))
        self.ends = (lower, upper)
        bounded = is_traced(upper) or np.isfinite(upper)
        if not is_traced(lower) and not np.isfinite(lower):
            if bounded:
                raise InputError(f"prior on {name}: {family} has an upper end but no lower one")
            self.kind = "real"
        elif is_traced(lower, upper) or lower != 0 or upper not in (1, np.inf):
            self.kind = "interval" if bounded else "above"
        else:
            self.kind = "unit" if bounded else "positive"
        if not is_traced(self):
            with jax.enable_x64(), jax.ensure_compile_time_eval():
                self._check_proper(f"prior on {name}: {family}")

    def _check_proper(self, where: str) -> None:
        try:
            mass = float(_mass(self))
        except ValueError:
            mass = math.nan
        if not abs(mass - 1) < 0.02:
            raise InputError(f"{where} does not integrate to 1; an improper prior has no evidence")

    @property
    def support(self) -> Support:  # type: ignore[override]
        usual = {"unit": UNIT, "positive": POSITIVE, "real": REAL}
        return usual.get(self.kind) or Support(*self.ends, self.kind)

    def log_prob(self, value: Array) -> Array:
        return self.distribution.log_prob(value)

    def log_density(self, x: Array) -> Array:
        # NumPyro sees only the rounded value, which beyond these limits sits on an end of the
        # support. There the log density goes on as a straight line, as a power law's does.
        limits = {"real": (-np.inf, np.inf), "positive": (-100.0, 100.0), "unit": (-100.0, 19.0)}
        inside = jnp.clip(x, *limits.get(self.kind, (-19.0, 100.0 if self.kind == "above" else 19)))
        beyond = x - inside

        def exact(x: Array) -> Array:
            # Taken at the rounded value's own coordinate, which keeps the rounding out of it.
            value = self.support.value(x).value
            return self.log_prob(value) + self.support.log_jacobian(self.support.coordinate(value))

        edge = exact(inside)
        fall = jnp.minimum(edge - exact(inside - jnp.sign(beyond)), 0)
        density = edge + jnp.where(beyond == 0, 0, fall) * jnp.abs(beyond)
        return jnp.where(jnp.isnan(density), -np.inf, density)

    def window(self, depth: Array = DEPTH) -> Window:
        def span(drop: float) -> tuple[Array, Array]:
            """Where the log density is within `drop` of its peak."""

            def zoom(x: Array, _: None) -> tuple[Array, None]:
                density = self.log_density(x)
                matters = density >= density.max() - drop
                first = jnp.maximum(jnp.argmax(matters) - 1, 0)
                last = jnp.minimum(len(x) - jnp.argmax(matters[::-1]), len(x) - 1)
                return jnp.linspace(x[first], x[last], len(x)), None

            x = jax.lax.scan(zoom, np.sinh(np.linspace(-8.0, 8.0, 512)), length=3)[0]
            return x[0], x[-1]

        (lower, upper), (start, stop) = span(DEPTH), span(5.0)
        # Tails are taken to be straight, which errs on the wide side.
        stretch = jnp.maximum(depth / DEPTH, 1)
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


def _shown(distribution: Any) -> str:
    parts = [f"{n}={format_number(getattr(distribution, n))}" for n in distribution.arg_constraints]
    if not parts and hasattr(distribution, "base_dist"):
        parts = [_shown(distribution.base_dist)]
    return f"{type(distribution).__name__}({', '.join(parts)})"


@jax.jit
def _mass(prior: Prior) -> Array:
    x, steps = place(prior.window(), 4001)
    return jnp.exp(prior.log_density(x)) @ steps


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
