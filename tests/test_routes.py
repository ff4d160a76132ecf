"""Each route for batches by itself, against the slow reference.

A route may pass a data set on to the next, but what it settles must be right.
"""

from functools import cache

import numpy as np
import pytest
import reference
from scipy import stats

import jbb
from jbb.data.tables import Table
from jbb.inference.problem import Problem
from jbb.inference.quadrature import batch, engine

ROUTES = batch.ROUTES
# Sizes for every route, with none to three groups of no success.
DATA = [
    ([9, 11, 4, 0], [15, 18, 10, 10]),
    ([3, 5, 2, 6, 4], [12, 20, 9, 14, 11]),
    ([0, 0, 1, 0], [30, 8, 41, 2]),
    ([50, 61, 0, 33, 20, 40, 55, 70, 66], [200, 180, 3, 90, 77, 130, 150, 250, 201]),
    ([150, 171, 0, 139], [500, 520, 2, 480]),
    ([30_100, 29_000, 33_000, 0], [100_000, 99_000, 101_000, 1]),
]
# For jbb, and for the reference.
PRIORS = {
    "default": ({}, {}),
    "tight": (
        {"mean": jbb.Beta(300, 700), "spread": jbb.HalfNormal(0.02)},
        {"mean": (300, 700), "spread": stats.halfnorm(scale=0.02)},
    ),
    "heavy-tailed": ({"spread": jbb.HalfCauchy(0.3)}, {"spread": stats.halfcauchy(scale=0.3)}),
}
CASES = [(priors, False) for priors in PRIORS] + [("default", True), ("tight", True)]


@cache
def truth(member, priors, inflated):
    share = (1, 1) if inflated else None
    return reference.hierarchical_evidence(*DATA[member], zero_share=share, **PRIORS[priors][1])


@pytest.mark.parametrize(("priors", "inflated"), CASES)
def test_every_route(monkeypatch, priors, inflated):
    model = jbb.Hierarchical(**PRIORS[priors][0])
    model = jbb.ZeroInflated(model) if inflated else model
    members = [i for i, (successes, _) in enumerate(DATA) if 0 in successes or not inflated]
    table = Table.of(jbb.Counts(*map(list, zip(*(DATA[i] for i in members), strict=True))))

    passed_on = dict.fromkeys(("log_evidence", "error"), np.full(1, np.inf))
    monkeypatch.setattr(engine, "integrate_adaptively", lambda *_, **__: passed_on)

    def integrated(compiled):
        monkeypatch.setattr(engine, "repays", lambda *_, **__: compiled)
        return engine.Quadrature(as_batch=True).integrate(Problem(model, table))

    settled_by = []
    for route in ROUTES:
        monkeypatch.setattr(batch, "ROUTES", (route,))
        result = integrated(compiled=False)
        # Each route compiles for seconds, so other models than the usual compile one of each kind.
        if (not inflated and priors != "heavy-tailed") or route in (ROUTES[0], ROUTES[-1]):
            uncompiled, result = result, integrated(compiled=True)
            assert result["log_evidence"] == pytest.approx(uncompiled["log_evidence"], abs=1e-9)
        settled = np.flatnonzero(np.isfinite(result["error"]))
        settled_by.append(len(settled))
        for place in settled:
            missed = abs(result["log_evidence"][place] - truth(members[place], priors, inflated))
            assert missed < result["error"][place] < 1e-6, (route, DATA[members[place]])
    assert settled_by[-1] == len(members)
    assert all(settled_by) or priors != "default", settled_by
