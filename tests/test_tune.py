"""Priors learnt by gradient, and the sensitivity of a Bayes factor."""

import json
import shlex

import numpy as np
import optax
import pandas as pd
import pytest
import reference
from batches import long_table, simulate
from scipy import optimize, stats

import jbb
from jbb.data.tables import Table
from jbb.learning import tuning
from jbb.learning.gradients import evaluate


def numbers(prior):
    return [float(prior.alpha), float(prior.beta)]


@pytest.fixture(scope="module")
def batch():
    return jbb.Counts(simulate(lambda g: g.beta(3, 6, 2000), 3, 10, 0)[0], 10)


@pytest.fixture(scope="module")
def optimum(batch):
    """By SciPy alone: under the pooled model, the totals are beta-binomial."""
    totals = batch.successes.sum(axis=1)
    found = optimize.minimize(
        lambda x: -stats.betabinom.logpmf(totals, 30, *np.exp(x)).sum(),
        [1, 1],
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-10},
    )
    return np.exp(found.x)


def test_lbfgs_finds_the_optimum(batch, optimum):
    result = jbb.tune(jbb.Pooled(), batch)
    assert (result.converged, result.at_bound, result.notes) == (True, {}, [])
    assert numbers(result.model.rate) == pytest.approx(optimum, rel=1e-3)
    assert result.trace["log_evidence"].is_monotonic_increasing
    assert result.log_evidence == pytest.approx(
        jbb.evidence(result.model, batch).log_evidence.sum()
    )


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"optimizer": optax.adam(0.2)}, 0.01),
        ({"optimizer": optax.lbfgs()}, 0.01),
        ({"batch_size": 200, "steps": 200}, 0.05),
    ],
)
def test_other_optimisers_find_it_too(batch, optimum, options, tolerance):
    result = jbb.tune(jbb.Pooled(), batch, **options)
    assert result.converged
    assert numbers(result.model.rate) == pytest.approx(optimum, rel=tolerance)


def test_too_few_steps_give_a_warning(batch):
    with pytest.warns(jbb.ConvergenceWarning, match="after 1 step"):
        assert not jbb.tune(jbb.Pooled(), batch, steps=1).converged


def test_a_held_number_stays(batch):
    prior = jbb.tune(jbb.Pooled(jbb.Beta(2, 1)), batch, fixed="rate.alpha").model.rate
    totals = batch.successes.sum(axis=1)
    best = optimize.minimize_scalar(
        lambda beta: -stats.betabinom.logpmf(totals, 30, 2, beta).sum(), bounds=(1, 10)
    )
    assert numbers(prior) == pytest.approx([2, best.x], rel=1e-3)


def test_priors_and_shares_are_recovered_in_few_passes(monkeypatch):
    generator, size = np.random.default_rng(1), 20_000
    spread = 0.7 * generator.normal(size=(size, 1))
    data = jbb.Counts(simulate(lambda g: g.beta(4, 8, size), 6, 30, 0.4, spread)[0], 30)
    sizes, call = [], tuning.SummedEvidence.__call__
    monkeypatch.setattr(
        tuning.SummedEvidence, "__call__", lambda s, x: sizes.append(len(s)) or call(s, x)
    )
    result = jbb.tune(["pooled", "hierarchical"], data)
    tuned = result.models["hierarchical"]
    assert (result.converged, result.at_bound) == (True, {})
    assert tuned.mean == result.models["pooled"].rate
    assert [*numbers(tuned.mean), tuned.spread.scale] == pytest.approx([4, 8, 0.7], rel=0.06)
    assert result.shares["hierarchical"] == pytest.approx(0.4, abs=0.04)
    assert sum(sizes) <= 12 * size


def test_optima_at_a_bound_are_reported():
    even = jbb.Counts(np.tile([4, 5, 6, 5], (100, 1)), 10)
    result = jbb.tune(jbb.Hierarchical(jbb.Beta(5, 5)), even, fixed="mean")
    assert (result.converged, result.at_bound) == (True, {"spread": "its scale goes to 0"})
    result = jbb.tune(["pooled", "separate"], even, priors={"rate": "Beta(1, 1)"}, fixed="rate")
    assert result.at_bound == {"share of separate": "it goes to 0"}
    assert jbb.tune(jbb.Separate(), even).at_bound == {"rate": "the prior narrows to a point"}
    assert "rate" in jbb.tune(jbb.Pooled(), jbb.Counts([[0, 0], [0, 0]], 10)).at_bound


def test_saxony_gives_the_published_figures(real_data):
    result = jbb.tune(jbb.Separate(), jbb.read(real_data / "saxony.csv"))
    assert numbers(result.model.rate) == pytest.approx([34.10, 31.57], abs=0.01)
    assert "no longer gives a fair Bayes factor" in " ".join(repr(result).split())


def test_priors_tuned_on_half_of_upworthy_suit_the_other_half(real_data):
    tests = pd.read_csv(real_data / "upworthy.csv.gz")
    # Tests of one size, which take few of the batch's routes and so little compiling.
    tests = tests[
        tests.groupby("dataset")
        .trials.transform(lambda n: len(n) == 4 and n.min() > 500)
        .astype(bool)
    ]
    data = jbb.Counts(*(tests[name].to_numpy().reshape(-1, 4) for name in ("successes", "trials")))
    tuned, other = jbb.tune(jbb.Hierarchical(), data[::2]).model, Table.of(data[1::2])
    before, after = (evaluate(m, other).log_evidence for m in (jbb.Hierarchical(), tuned))
    assert after.mean() > before.mean() + 1


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (jbb.Pooled(), {"fixed": "spread"}, "choose from rate, rate.alpha"),
        (jbb.Pooled(), {"fixed": "rate"}, "nothing to tune"),
        (jbb.Pooled(0.3), {}, "nothing to tune"),
        (jbb.Pooled(), {"steps": 0}, "1 or more"),
        (jbb.Pooled(), {"optimizer": "adam"}, "optax"),
        (jbb.Pooled, {}, r"write Pooled\(\)"),
    ],
)
def test_bad_arguments_are_refused(batch, model, options, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.tune(model, batch, **options)


def test_the_command_prints_options_that_read_back(batch, optimum, jbb_command, tmp_path):
    long_table(batch.successes, 10).to_csv(path := tmp_path / "batch.csv", index=False)
    command = ["tune", path, "--by", "key", "--model", "pooled"]
    printed = jbb_command(*command).stdout.splitlines()
    options = shlex.split(next(line for line in printed if line.lstrip().startswith("--prior")))
    assert numbers(jbb.Pooled(options[1].removeprefix("rate=")).rate) == pytest.approx(
        optimum, 1e-3
    )
    (record,) = json.loads(jbb_command(*command, *options, "--format", "json").stdout)
    assert (f"rate={record['prior']}", record["converged"]) == (options[1], True)


def test_sensitivity_agrees_with_the_reference():
    y, n = np.array([9, 11, 4, 0]), np.array([15, 18, 10, 10])

    def log_bayes_factor(scale=1.0, alpha=0.5):
        spread, rate = stats.halfnorm(scale=scale), (alpha, 0.5)
        varying = reference.hierarchical_evidence(y, n, mean=rate, spread=spread)
        return varying - reference.pooled_evidence(y, n, rate=rate)

    result = jbb.sensitivity(jbb.Counts(y, n), scales=[4, 0.25])
    expected = {scale: log_bayes_factor(scale) for scale in (0.25, 4)}
    assert result.table["log_bayes_factor"].to_dict() == pytest.approx(expected, abs=2e-6)
    slopes = [
        (log_bayes_factor(scale=1.001) - log_bayes_factor(scale=0.999)) / 0.002,
        (log_bayes_factor(alpha=0.501) - log_bayes_factor(alpha=0.499)) / 0.002,
    ]
    assert result.gradient[["spread.scale", "rate.alpha"]].tolist() == pytest.approx(
        slopes, abs=1e-5
    )


def test_sensitivity_names_no_winner_where_the_data_cannot():
    assert "cannot tell" in jbb.sensitivity(jbb.Counts([0, 0], 10), scales=[1]).verdict
    with pytest.raises(jbb.InputError, match="above 0"):
        jbb.sensitivity(jbb.Counts([1, 2], 10), scales=[0])
    with pytest.raises(jbb.InputError, match="has a spread"):
        jbb.sensitivity(jbb.Counts([1, 2], 10), ["pooled", "separate"])
