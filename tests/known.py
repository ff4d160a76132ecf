"""Ordinary and hard inputs, with their log evidence from nested quadrature in 80-bit arithmetic."""

import json
from pathlib import Path

import numpy as np

import jbb

CASES = {
    case["name"]: case
    for case in json.loads(Path(__file__).with_name("known_evidence.json").read_text())
}
MODELS = jbb.standard_models() | {
    f"{name}_textbook": jbb.standard_models("textbook")[name] for name in ("pooled", "hierarchical")
}


def counts(name):
    case = CASES[name]
    return jbb.Counts(case["successes"], case["trials"], frequency=case.get("frequency"))


def tolerance(data):
    return 1e-6 + 1e-14 * np.sum(data.trials * data.frequency.astype(float), axis=-1)


def assert_right(result, truth, data):
    """Within the promised tolerance, and within its own estimate of the error."""
    assert np.all(result.converged)
    missed = np.abs(result.log_evidence - truth)
    np.testing.assert_array_less(missed, tolerance(data))
    np.testing.assert_array_less(missed, result.error)


def wild(generator, groups, most_trials=1e9):
    """Successes and trials at any rate and any spread, sometimes with structural zeros."""
    size = 10 ** generator.uniform(0, np.log10(most_trials))
    trials = np.ceil(size * 10 ** generator.uniform(-generator.choice([0.1, 1, 4]), 0, groups))
    log_odds = generator.uniform(-1, 1) * generator.choice([2, 18.4])
    log_odds += 10 ** generator.uniform(-5, 0.7) * generator.normal(size=groups)
    rates = (generator.random(groups) > generator.choice([0, 0, 0.3])) / (1 + np.exp(-log_odds))
    return generator.binomial(trials.astype(int), rates), trials.astype(int)
