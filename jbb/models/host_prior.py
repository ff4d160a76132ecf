"""NumPyro priors for models that run on NumPy alone."""

import math

import jax
import numpy as np

from jbb.numerics.arrays import Array, pad, padded_size
from jbb.numerics.rule import DEPTH, Window
from jbb.priors.base import Prior, Tails
from jbb.priors.from_numpyro import NumPyroPrior
from jbb.priors.supports import HEAVY_TAILED, REAL
from jbb.runtime.kernels import Kernel


@Kernel
def _log_density(prior: Prior, x: Array) -> dict[str, Array]:
    return {"value": prior.log_density(x)}


class HostPrior(Prior):
    """A NumPyro prior that takes and gives NumPy arrays."""

    _fields = ("prior",)
    _static = ("support", "_window")

    def __init__(self, prior: NumPyroPrior) -> None:
        self.prior, self.support = prior, prior.support
        if prior.support is not REAL:
            with jax.enable_x64():
                self._window = Window(*map(float, prior.window()))
            return
        values = 1e-9 * np.sinh(np.linspace(-32, 32, 8191))
        logs = self._own_log_density(values)
        loc, scale = values[logs.argmax()], 0.4 * math.exp(-logs.max())
        self.support = HEAVY_TAILED
        x = np.arcsinh(loc + scale * np.sinh(np.linspace(-100, 100, 2001)))
        logs = self.log_density(x)
        lower, upper = x[logs > logs.max() - DEPTH - 2][[0, -1]]
        start, stop = np.arcsinh(loc + scale * np.array([-4, 4])).clip(lower, upper)
        self._window = Window(lower, start, stop, upper)

    def _own_log_density(self, x: Array) -> np.ndarray:
        padded = pad(np.ravel(x).astype(float), padded_size(np.size(x), 8192, 8))
        found = np.asarray(_log_density(self.prior, padded)["value"])
        return found[: np.size(x)].reshape(np.shape(x))

    def log_density(self, x: Array) -> Array:
        if self.support is not HEAVY_TAILED:
            return self._own_log_density(x)
        jacobian = np.where(np.abs(x) <= 100, self.support.log_jacobian(x), -np.abs(x))
        return self._own_log_density(self.support.value(x).value) + jacobian

    def window(self, depth: Array = DEPTH) -> Window:
        return self._window

    @property
    def tails(self) -> Tails:
        return self.prior.tails

    def __repr__(self) -> str:
        return repr(self.prior)
