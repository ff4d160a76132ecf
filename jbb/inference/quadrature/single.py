"""The adaptive route for one data set, which adds nodes until the error is small enough."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import Tallies
from jbb.inference.quadrature.integrand import Integrand, report, target
from jbb.models.base import Model
from jbb.numerics.arrays import Array, padded_size
from jbb.numerics.quadrature import ErrorChecks, Integral
from jbb.priors.from_numpyro import NumPyroPrior
from jbb.runtime.kernels import Kernel, fetch

# Further outputs of a kernel, each with the data sets along its last axis.
Extras = Callable[[Integrand, Integral], dict[str, Array]]

FIRST_SIZES = {0: (), 1: (96,), 2: (40, 28), 3: (40, 32, 40)}
_MOST_NODES, _MOST_ON_AN_AXIS = 2**23, 4096
_ROWS = 128  # the groups that one compiled kernel serves; beyond, tallies are faster
# Tallies round in proportion to the total, where rows' roundings average out.
_MOST_TALLIED_TRIALS = 1e11


def arrange(model: Model, table: Table) -> Integrand:
    """One data set in the layout that suits it."""
    summary = model.summarise(table)
    parts: list[Any] = []
    for part in model.split(table):
        if part.weight.shape[1] > _ROWS:
            part = part.distinct()[0].packed()
            used = np.count_nonzero(part.weight)
            tally = model.separable and not parts and summary.trials < _MOST_TALLIED_TRIALS
            if tally and used > _ROWS:
                parts.append(Tallies.of(part))
            else:
                parts.append(part.resized(padded_size(used, _ROWS, 8)))
        elif parts and model.counts_each:
            parts.append(part)
        else:
            parts.append((part.packed() if part is not table else part).resized(_ROWS))
    return Integrand(model, tuple(parts), summary)


def _outputs(
    integrand: Integrand,
    *,
    sizes: tuple[int, ...],
    extras: Extras | None,
    checks: ErrorChecks = ErrorChecks.ALL,
) -> dict:
    integrand = integrand.prepared()
    integral = integrand.integrate(sizes, checks)
    return report(integral) | (extras(integrand, integral) if extras else {})


_compiled = Kernel(_outputs)


def integrate_one(
    integrand: Integrand,
    extras: Extras | None = None,
    sizes: tuple[int, ...] | None = None,
    *,
    eager: bool = False,
) -> dict[str, Any]:
    """The outputs at the first sizes that meet the target, or else the largest.

    With `eager`, the same code runs on NumPy: some fifty times slower, but with no compiling.
    """
    dimension = len(integrand.model.nesting)
    summary = integrand.summary
    # For a few ordinary groups the guessed windows are nearly always right, at half the cost.
    guessable = not (sizes or extras or eager) and dimension == 2 and len(integrand.parts) == 1
    guessable = guessable and summary.groups[0] <= 8 and summary.trials[0] <= 1000
    sizes = sizes or FIRST_SIZES.get(dimension, (24,) * dimension)
    run = _compiled
    if eager and not any(isinstance(p, NumPyroPrior) for p in integrand.model.priors.values()):
        run = np.errstate(all="ignore")(_outputs)  # type: ignore[assignment]
    aim = target(integrand.summary.trials[0])
    stacked: Array = np.array(integrand.summary)  # one transfer, not five
    integrand = integrand._replace(summary=stacked)
    if guessable:
        found = fetch(
            run(integrand, sizes=(32, 24), extras=None, checks=ErrorChecks.LOCAL)["evidence"]
        )
        if found[1, 0] + found[2, 0] <= aim:
            return {"evidence": found}
    while True:
        outputs = run(integrand, sizes=sizes, extras=extras)
        outputs["evidence"] = fetch(outputs["evidence"])
        errors = outputs["evidence"][1:, 0]
        if errors.sum() <= aim:
            return outputs
        # All axes grow together at first, which keeps the compiled shapes few.
        larger = tuple(size * 3 if dimension < 3 else size * 2 for size in sizes)
        if math.prod(larger) > _MOST_NODES // 16:
            # Noise from an inner axis looks like error on the outer ones, so it goes first.
            short = np.flatnonzero(~(errors <= aim / dimension))[-1]
            larger = tuple(size * (3 if axis == short else 1) for axis, size in enumerate(sizes))
        if math.prod(larger) > _MOST_NODES or max(larger) > _MOST_ON_AN_AXIS:
            return outputs
        sizes = larger
