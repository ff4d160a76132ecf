"""The evidence, against stored values, closed forms and the slow reference."""

import itertools
import json

import jax
import known
import mpmath as mp
import numpy as np
import numpyro.distributions as dist
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import jbb

mp.mp.dps = 120
HIERARCHICAL, INFLATED = jbb.Hierarchical(), jbb.ZeroInflated(jbb.Hierarchical())


@pytest.mark.parametrize("name", known.CASES)
def test_known_values(name):
    data = known.counts(name)
    for model, truth in known.CASES[name]["log_evidence"].items():
        known.assert_right(jbb.evidence(known.MODELS[model], data), truth, data)


def test_known_values_when_compiled(monkeypatch):
    monkeypatch.setattr("jbb.runtime.kernels._COMPILING", 0)
    for name, case in known.CASES.items():
        data, truth = known.counts(name), case["log_evidence"]["hierarchical"]
        known.assert_right(jbb.evidence(HIERARCHICAL, data), truth, data)


def test_real_data(real_data):
    for case in json.loads((real_data / "evidence.json").read_text()):
        file, _, arm = case["name"].partition(" ")
        data = jbb.read(real_data / file)
        data = data.arm(arm) if arm else data
        for model, truth in case["log_evidence"].items():
            known.assert_right(jbb.evidence(known.MODELS[model], data), truth, data)


@pytest.mark.parametrize("model", known.MODELS.values(), ids=known.MODELS)
def test_all_outcomes_of_a_small_design_have_total_probability_one(model):
    trials = [1, 3, 4]
    outcomes = list(itertools.product(*(range(n + 1) for n in trials)))
    found = jbb.evidence(model, jbb.Counts(outcomes, trials))
    assert np.exp(found.log_evidence).sum() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_random_inputs_and_priors_against_the_slow_reference(seed):
    generator = np.random.default_rng(seed)
    y, n = known.wild(generator, generator.integers(1, 9))
    mean, share = 10 ** generator.uniform(-0.4, 1, (2, 2))
    scale = 10 ** generator.uniform(-1, 0.5)
    models = jbb.standard_models(
        mean=jbb.Beta(*mean), spread=jbb.HalfNormal(scale), zero_share=jbb.Beta(*share)
    )
    priors = {"mean": mean, "spread": stats.halfnorm(scale=scale)}
    truths = {
        "pooled": reference.pooled_evidence(y, n, mean),
        "zero_inflated": reference.pooled_evidence(y, n, mean, share),
        "hierarchical": reference.hierarchical_evidence(y, n, **priors),
        INFLATED.name: reference.hierarchical_evidence(y, n, zero_share=share, **priors),
    }
    data = jbb.Counts(y, n)
    for name, truth in truths.items():
        known.assert_right(jbb.evidence(models[name], data), truth, data)


@pytest.mark.parametrize(
    ("priors", "truths"),
    [
        ({"spread": dist.Weibull(0.7, 2)}, {"spread": stats.weibull_min(2, scale=0.7)}),
        (
            {"concentration": jbb.LogNormal(3, 2)},
            {"concentration": stats.lognorm(2, scale=np.e**3)},
        ),
    ],
)
def test_other_priors(priors, truths):
    data = known.counts("tiny beside huge")
    truth = reference.hierarchical_evidence(data.successes, data.trials, **truths)
    known.assert_right(jbb.evidence(jbb.Hierarchical(**priors), data), truth, data)


@pytest.mark.parametrize("name", ["eczema control", "rare events", "all zeros"])
def test_vague_gammas_are_a_beta_mean_and_a_gamma_concentration(name):
    data, vague = known.counts(name), jbb.Gamma(0.01, 0.01)
    found = jbb.evidence(jbb.Hierarchical(alpha=vague, beta=vague), data)
    same = jbb.Hierarchical(jbb.Beta(0.01, 0.01), concentration=jbb.Gamma(0.02, 0.01))
    known.assert_right(found, jbb.evidence(same, data).log_evidence, data)


def test_tallies_of_many_large_groups_keep_their_precision():
    generator = np.random.default_rng(0)
    y, n = generator.binomial(10**8, generator.beta(0.1, 0.7, 900)), np.full(900, 10**8)
    truth = reference.beta_binomial(*np.array([[0.1], [0.7]], reference.WIDE), y, n).sum()
    found = jbb.evidence(jbb.Hierarchical(alpha=0.1, beta=0.7), jbb.Counts(y, n))
    assert found.log_evidence == pytest.approx(float(truth), abs=1e-14 * n.sum())
    assert abs(found.log_evidence - truth) < found.error


def test_fixed_parameters_and_separate_rates_under_any_prior():
    y, n = np.array([3, 0, 8]), np.array([9, 4, 10])
    density = stats.truncnorm(-1, 4, 0.2, 0.2).pdf

    def mixed(y, n):
        return integrate.quad(lambda p: stats.binom.pmf(y, n, p) * density(p), 0, 1)[0]

    for model, each in [
        (jbb.Pooled(0.3), stats.binom.pmf(y, n, 0.3)),
        (jbb.Hierarchical(alpha=2, beta=3), stats.betabinom.pmf(y, n, 2, 3)),
        (jbb.Separate(jbb.Beta([1, 2, 3], 4)), stats.betabinom.pmf(y, n, [1, 2, 3], 4)),
        (
            jbb.Separate(dist.TruncatedNormal(0.2, 0.2, low=0, high=1)),
            list(map(mixed, y, n, strict=True)),
        ),
    ]:
        found = jbb.evidence(model, jbb.Counts(y, n))
        assert found.log_evidence == pytest.approx(np.log(each).sum(), abs=1e-6)


@pytest.mark.parametrize("most_trials", [60, 1e9])
def test_a_batch_agrees_with_its_data_sets_one_by_one(most_trials):
    generator = np.random.default_rng(1)
    pairs = [known.wild(generator, generator.integers(1, 20), most_trials) for _ in range(150)]
    batch = jbb.Counts(*map(list, zip(*pairs, strict=True)))
    found = jbb.evidence(HIERARCHICAL, batch)
    alone = np.array([jbb.evidence(HIERARCHICAL, jbb.Counts(*pair))[:2] for pair in pairs])
    assert found.converged.all()
    np.testing.assert_array_less(abs(found.log_evidence - alone[:, 0]), found.error + alone[:, 1])


def test_a_zero_inflated_batch_keeps_its_shape_and_sums_to_one():
    outcomes = np.reshape(list(itertools.product(range(5), repeat=3)), (5, 25, 3))
    found = jbb.evidence(INFLATED, jbb.Counts(outcomes, 4))
    assert found.error.shape == (5, 25)
    assert np.exp(found.log_evidence).sum() == pytest.approx(1, abs=1e-6)


groups = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6)), min_size=1, max_size=6)


@settings(max_examples=40)
@given(groups)
def test_order_padding_and_swapping_successes_with_failures_change_nothing(pairs):
    y, f = np.transpose(pairs)
    one = jbb.evidence(HIERARCHICAL, jbb.Counts(y, failures=f))
    other = jbb.evidence(HIERARCHICAL, jbb.Counts([0, *f[::-1]], failures=[0, *y[::-1]]))
    assert abs(one.log_evidence - other.log_evidence) < one.error + other.error


@pytest.mark.parametrize("seed", range(20))
def test_closed_forms_at_the_limit_of_trials(seed):
    y, n = known.wild(np.random.default_rng(seed), 3, 1e3)
    data = jbb.Counts(y * 10**9 + seed * (y < n), n * 10**9)
    ways = sum(
        map(mp.log, map(mp.binomial, data.trials.tolist(), data.successes.tolist(), strict=True))
    )
    for model, (y, f) in (
        (jbb.Pooled(), ([data.successes.sum()], [data.failures.sum()])),
        (jbb.Separate(), (data.successes, data.failures)),
    ):
        betas = sum(mp.log(mp.beta(a + 0.5, b + 0.5) / mp.pi) for a, b in zip(y, f, strict=True))
        known.assert_right(jbb.evidence(model, data), float(ways + betas), data)


def test_a_very_narrow_peak_at_the_end_of_the_first_window_is_found():
    data = jbb.Counts([3e11, 3.1e11, 0], 1e12)
    with pytest.warns(jbb.ConvergenceWarning):  # of rounding, which is just above 0.01
        found = jbb.evidence(jbb.ZeroInflated(zero_share=0.01), data)
    truth = jbb.evidence(jbb.Pooled(), data.select([0, 1])).log_evidence + np.log(0.01 * 0.99**2)
    assert abs(found.log_evidence - truth) < found.error < 0.02


def test_what_rounding_ruins_is_not_called_converged():
    data = jbb.Counts([5 * 10**11], [10**12], frequency=[10**6])
    with pytest.warns(jbb.ConvergenceWarning, match="has not converged"):
        assert not jbb.evidence(jbb.Pooled(), data).converged


def test_many_sizes_need_only_a_handful_of_compilations(caplog, monkeypatch):
    monkeypatch.setattr("jbb.runtime.kernels._COMPILING", 0)
    generator = np.random.default_rng(0)
    # No other test has this pair of families, so its kernel is yet to be compiled.
    model = jbb.Hierarchical(spread=jbb.Exponential(2))
    with jax.log_compiles():
        for size in range(3, 103):
            data = jbb.Counts(generator.binomial(40, generator.beta(4, 6, size)), 40)
            assert jbb.evidence(model, data).converged
    assert 1 <= caplog.text.count("Finished XLA compilation") <= 3


def test_tallies_under_a_rate_of_zero():
    trials = np.arange(1, 400)
    assert jbb.evidence(jbb.Pooled(0.0), jbb.Counts(0, trials)).log_evidence == 0
    assert jbb.evidence(jbb.Pooled(0.0), jbb.Counts(1, trials)).log_evidence == -np.inf


@pytest.mark.parametrize(
    ("successes", "trials", "scale"),
    [
        ([0] * 6, [1, 1, 2, 2, 1, 1], 0.01),  # the likelihood bends far out in the prior's tail
        ([5, 12, 8, 0, 8], [28, 14, 23, 32, 9], 1e-4),  # the prior's peak is left as a minor one
    ],
)
def test_every_route_under_a_narrow_prior_with_a_heavy_tail(successes, trials, scale):
    model, data = jbb.Hierarchical(spread=jbb.HalfCauchy(scale)), jbb.Counts(successes, trials)
    truth = reference.hierarchical_evidence(successes, trials, spread=stats.halfcauchy(scale=scale))
    known.assert_right(jbb.evidence(model, data), truth, data)
    copies = jbb.Counts([successes] * (3000 if scale == 0.01 else 64), trials)
    known.assert_right(jbb.evidence(model, copies), truth, copies)
