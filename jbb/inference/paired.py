"""The posterior of a model of paired groups."""

from typing import Any

import numpy as np

from jbb.data.tables import Summary
from jbb.inference.quadrature.grid import Grid
from jbb.inference.quadrature.integrand import Integrand, tolerance
from jbb.models.effects import MEAN, SPREAD, PairedModel

# Nodes for the mean cost little, since the likelihood is interpolated along it.
_SIZES: dict[tuple[str, ...], tuple[int, ...]] = {
    (): (),
    (MEAN,): (192,),
    (SPREAD,): (56,),
    (SPREAD, MEAN): (48, 112),
}
_MOST_EFFORT, _MOST_SPREADS = 3.0, 2**15


class PairedGrid(Grid):
    """Its `error` includes that of the integrals over the groups' own effects."""

    model: PairedModel

    def __init__(self, model: PairedModel, tilt: Any = None) -> None:
        self.model, self.table, self.eager = model, model.pairs.totals, True
        summary, sizes = Summary.of(self.table), _SIZES[model.nesting]
        if SPREAD in model.free:
            with np.errstate(all="ignore"):
                sizes = (min(max(sizes[0], model.spreads[1]), _MOST_SPREADS), *sizes[1:])
        while True:
            integrand = Integrand(self.model, (), summary, tilt)
            self._integrate(integrand, sizes, self.table)
            settled = self._missed <= tolerance(summary.trials[0]) / 8
            if settled or tilt or self.model.effort > _MOST_EFFORT:
                return
            self.model = self.model._replace(effort=1.5 * self.model.effort)
            del self.weights, self.values

    def tilted(self, tilt: Any) -> Grid:
        return PairedGrid(self.model, tilt)

    def _likelihood_error(self) -> float:
        """From a few nodes, spread over the posterior, done again with finer rules."""
        model, integral, self._missed = self.model, self.integral, 0.0
        mean, spread = model.point(self.values)
        if spread.any() and np.isfinite(self.weights).all():
            count = 12 if len(model.pairs.used) < 1000 else 4
            # In transposed order the spread changes slowest, so its whole range is sampled.
            picked = np.searchsorted(self.weights.T.cumsum(), (np.arange(count) + 0.6) / count)
            used = integral.log_value + sum(
                shares - np.log(steps) - model.priors[name].log_density(nodes)
                for name, nodes, steps, shares in zip(model.nesting, *integral[2:], strict=True)
            )
            mean, spread, used = (
                x.T.ravel()[picked] for x in np.broadcast_arrays(mean, spread, used)
            )
            finer = model.pairs.sums(mean, spread, 1.6 * model.effort).value
            self._missed = 2 * np.abs(finer - used).mean()
        # The tabulated likelihood is good to about this for each group.
        return self._missed + 5e-14 * model.pairs.weight.sum()
