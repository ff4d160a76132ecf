"""The route for one data set, which adds nodes until the error is small enough."""

import math
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.inference.ladder import Ladder
from jbb.inference.problem import Problem, laid_out, rows_in
from jbb.inference.quadrature.integrand import Extras, Integrand, first_sizes, target
from jbb.inference.quadrature.peak import Peak
from jbb.inference.quadrature.sizes import (
    COARSE,
    COSTLY,
    MOST_NODES,
    MOST_ON_AN_AXIS,
    Sizes,
)
from jbb.models.hints.base import Hints
from jbb.runtime.kernels import LIKELIHOOD_COST, Kernel

_MOST_REFINEMENTS = 3  # of a costly likelihood
# With so many groups, and passes of so many seconds, the mode is found first.
_MANY_GROUPS, _LONG = 500, 0.1


def _two_passes(integrand: Integrand, sizes: tuple[int, ...]) -> float:
    """Their seconds on NumPy."""
    rows = map(rows_in, integrand.parts)
    terms = zip(integrand.hints.terms(integrand.parts, integrand.summary), rows, strict=False)
    # The likelihood is computed on two axes at most; a further one adds little to it.
    work = sum(
        count * max(math.prod(sizes[:2]), math.prod(sizes[: t.depth]) / 6) for t, count in terms
    )
    return 2 * work * LIKELIHOOD_COST


def _cost(integrand: Integrand, sizes: tuple[int, ...], extras: Extras | None) -> float:
    """With many groups and no peak to start from, the windows move several times. That counts for
    the evidence alone, whose kernel is the quickest to compile."""
    moves = integrand.summary.groups[0] >= _MANY_GROUPS and not (integrand.peak or extras)
    return 0.0 if integrand.hints.costly else _two_passes(integrand, sizes) * (4 if moves else 1)


@Kernel
def _integrate(integrand: Integrand, *, sizes: tuple[int, ...], extras: Extras | None) -> dict:
    prepared = integrand.prepared()
    integral = prepared.integrate(sizes)
    outputs = {"log_evidence": integral.log_value, "errors": prepared.errors(integral)}
    return outputs | (extras(integrand, integral) if extras else {})


def integrate_adaptively(
    hints: Hints,
    table: Table,
    sizes: Sizes | tuple[int, ...],
    extras: Extras | None,
    tilt: Any = None,
) -> dict[str, Any]:
    """The `log_evidence`, its `error` and any extras, at the first sizes that meet the target or
    else the largest."""
    problem, is_fine = Problem(hints.model, table), sizes is not COARSE
    integrand = Integrand(hints, laid_out(hints, table), hints.summarise(table), tilt)
    first = (
        sizes if isinstance(sizes, tuple) else first_sizes(hints, COSTLY if hints.costly else sizes)
    )
    peak: Peak | Ladder | None = Ladder.of(problem.compact()) if hints.scales is not None else None
    has_many = first and not peak and integrand.summary.groups[0] >= _MANY_GROUPS
    if has_many and _two_passes(integrand, first) > _LONG:
        peak, is_fine = Peak.of(problem, hints.nesting), is_fine or hints.costly
    if peak and not isinstance(sizes, tuple):
        first = peak.sizes(first, is_fine)
    return _until_accurate(integrand._replace(peak=peak), first, extras)


def _until_accurate(integrand: Integrand, sizes: tuple[int, ...], extras: Extras | None) -> dict:
    aim, refinements = target(integrand.summary.trials), 0
    while True:
        outputs = _integrate(
            integrand, cost=_cost(integrand, sizes, extras), sizes=sizes, extras=extras
        )
        errors = outputs.pop("errors")
        outputs["error"], shares = errors.sum(axis=0), (errors / aim).max(axis=1)
        if (outputs["error"] <= aim).all() or not sizes:
            return outputs
        if shares[-1] > 0.2 and refinements < _MOST_REFINEMENTS:
            integrand = integrand._replace(hints=integrand.hints.refined())
            refinements += 1
            continue
        if not len(short := np.flatnonzero(~(shares[:-1] <= 0.8 / len(sizes)))):
            return outputs
        # All axes grow together at first, which keeps the compiled shapes few.
        larger = tuple(size * 3 if len(sizes) < 3 else size * 2 for size in sizes)
        if isinstance(integrand.peak, Ladder) and len(sizes) == 3:  # never compiled
            factors = np.select([shares[:-1] <= 0.8 / 3, shares[:-1] < 20], [1, 1.5], 2)
            larger = tuple((2 * np.ceil(factors * sizes / 2)).astype(int).tolist())
        elif math.prod(larger) * len(aim) > MOST_NODES // 8:
            # Noise from an inner axis looks like error on the outer ones, so it goes first.
            larger = tuple(
                size * (3 if axis == short[-1] else 1) for axis, size in enumerate(sizes)
            )
        if math.prod(larger) > MOST_NODES or max(larger) > MOST_ON_AN_AXIS:
            return outputs
        sizes = larger
