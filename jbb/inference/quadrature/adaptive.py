"""The route for one data set, which adds nodes until the error is small enough."""

import math
from typing import Any

import numpy as np

from jbb.data.tables import Table
from jbb.data.tallies import MOST_ROWS, Tallies
from jbb.inference.quadrature.integrand import Extras, Integrand, target
from jbb.inference.quadrature.sizes import MOST_NODES, MOST_ON_AN_AXIS
from jbb.models.hints.base import Hints
from jbb.numerics.arrays import padded_size
from jbb.runtime.kernels import LIKELIHOOD_COST, Kernel

_MOST_REFINEMENTS = 3  # of a costly likelihood


def arrange(hints: Hints, table: Table) -> Integrand:
    """The data set in the layout that suits it."""
    summary = hints.summarise(table)
    parts: list[Any] = []
    for part in hints.split(table):
        if parts and hints.counts_each:
            parts.append(part)
            continue
        part = (part.distinct()[0] if part.width > 8 else part).packed()
        used = np.count_nonzero(part.weight, axis=1).max(initial=1)
        if hints.separable and not parts and Tallies.suit(part):
            parts.append(Tallies.of(part))
        else:
            parts.append(part.resized(used if hints.costly else padded_size(used, MOST_ROWS, 8)))
    return Integrand(hints, tuple(parts), summary)


def _cost(integrand: Integrand, sizes: tuple[int, ...]) -> float:
    """The seconds that two passes take on NumPy."""
    rows = [
        len(part.basis) if isinstance(part, Tallies) else np.count_nonzero(part.weight) + 2
        for part in integrand.parts
    ]
    terms = zip(integrand.hints.terms(integrand.parts, integrand.summary), rows, strict=False)
    # The likelihood is computed on two axes at most; a further one adds little to it.
    work = sum(
        count * max(math.prod(sizes[:2]), math.prod(sizes[: t.depth]) / 6) for t, count in terms
    )
    return 2 * work * LIKELIHOOD_COST


@Kernel
def _integrate(integrand: Integrand, *, sizes: tuple[int, ...], extras: Extras | None) -> dict:
    prepared = integrand.prepared()
    integral = prepared.integrate(sizes)
    outputs = {"log_evidence": integral.log_value, "errors": prepared.errors(integral)}
    return outputs | (extras(integrand, integral) if extras else {})


def integrate_adaptively(
    integrand: Integrand, sizes: tuple[int, ...], extras: Extras | None, *, compiled: bool
) -> dict[str, Any]:
    """The `log_evidence`, its `error` and any extras, at the first sizes that meet the target or
    else the largest. Unless `compiled`, that waits until it repays."""
    aim, refinements = target(integrand.summary.trials), 0
    while True:
        cost = np.inf if compiled else 0.0 if integrand.hints.costly else _cost(integrand, sizes)
        outputs = _integrate(integrand, cost=cost, sizes=sizes, extras=extras)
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
        if math.prod(larger) * len(aim) > MOST_NODES // 8:
            # Noise from an inner axis looks like error on the outer ones, so it goes first.
            larger = tuple(
                size * (3 if axis == short[-1] else 1) for axis, size in enumerate(sizes)
            )
        if math.prod(larger) > MOST_NODES or max(larger) > MOST_ON_AN_AXIS:
            return outputs
        sizes = larger
