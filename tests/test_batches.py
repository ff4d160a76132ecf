"""Batches on shared nodes, and data sets of very many groups, against slower ways to the same."""

import jax
import numpy as np
import pytest
import reference
from scipy import integrate, special, stats

import jbb
from jbb.inference import criteria, group_marginals, posterior
from jbb.inference.quadrature import adaptive
from jbb.numerics.stencils import Stencils

HIERARCHICAL = jbb.Hierarchical()
QUANTILES = {"median": 0.5, "lower": 0.025, "upper": 0.975}


def simulated(size, most_trials=50, groups=6, seed=0):
    trials = np.random.default_rng(seed).integers(0, most_trials, (size, groups))
    return jbb.simulate(HIERARCHICAL, trials, seed)


def paired(shape, most_trials, base, seed=0):
    generator = np.random.default_rng(seed)
    control = generator.normal(base, 0.7, shape)
    effects = generator.normal(0, 0.8, (*shape[:-1], 1)) + generator.normal(0, 0.4, shape)
    trials = generator.integers(0, most_trials, (2, *shape))
    rates = special.expit([control + effects, control])
    return [jbb.Counts(*own) for own in zip(generator.binomial(trials, rates), trials, strict=True)]


def assert_same(row, distribution):
    """Within the promised 1e-4 of a standard deviation, or 2e-5 in probability, for each of two."""
    assert row["mean"] == pytest.approx(
        distribution.mean, abs=1e-4 * np.nan_to_num(row["sd"]), nan_ok=True
    )
    assert row["sd"] == pytest.approx(distribution.sd, rel=5e-4, nan_ok=True)
    for column, probability in QUANTILES.items():
        is_near = (
            abs(row[column] - distribution.quantile(probability)) <= 2e-4 * distribution.sd < np.inf
        )
        assert is_near or distribution.cdf(row[column]) == pytest.approx(probability, abs=4e-5)


@pytest.mark.parametrize("inflated", [False, True])
@pytest.mark.parametrize("most_trials", [50, 20_000])
def test_the_evidence_against_the_reference(inflated, most_trials):
    data, model = (
        simulated(60, most_trials),
        jbb.ZeroInflated(HIERARCHICAL) if inflated else HIERARCHICAL,
    )
    found = jbb.evidence(model, data)
    assert found.converged.all()
    for i in np.argsort((data.successes == 0).sum(axis=1))[[0, 45]]:
        truth = reference.hierarchical_evidence(
            data.successes[i], data.trials[i], zero_share=(1, 1) if inflated else None
        )
        assert abs(found.log_evidence[i] - truth) < found.error[i]


@pytest.mark.parametrize(
    ("model", "size", "most_trials"),
    [
        (HIERARCHICAL, 60, 50),
        (HIERARCHICAL, 40, 3000),
        (jbb.Hierarchical(spread="HalfCauchy(1)"), 30, 12),
        (jbb.Hierarchical(concentration="Gamma(2, 0.1)"), 30, 50),
        (jbb.Hierarchical(alpha=2, beta=3), 10, 50),
        (jbb.Hierarchical(mean=jbb.BetaMixture([0.7, 0.3], [8, 1], [12, 1])), 12, 50),
        (jbb.ZeroInflated(), 30, 20),
        (jbb.ZeroInflated(HIERARCHICAL), 8, 20),
    ],
    ids=str,
)
def test_posteriors_are_those_of_each_data_set(model, size, most_trials):
    batch = jbb.fit(model, data := simulated(size, most_trials, seed=size))
    summary, groups, predicted = batch.summary(), batch.groups(), batch.predict(7)
    passes, interval = batch.pass_at([1, 5]), predicted.interval(0.8)
    for i in range(0, size, -(-size // 4)):
        one = jbb.fit(model, data[i])
        for name, row in summary.loc[i].iterrows():
            assert_same(row, one[name])
        for place, (_, row) in enumerate(groups.loc[i].iterrows()):
            assert_same(row, one.rates.take(place))
        assert predicted.probabilities[:, i] == pytest.approx(
            one.predict(7).probabilities, abs=2e-5
        )
        assert [end[i] for end in interval] == [*one.predict(7).interval(0.8)]
        assert passes[:, i] == pytest.approx(one.pass_at([1, 5]), abs=2e-5)


def test_a_batch_too_large_to_keep_gives_the_same(monkeypatch):
    data = simulated(40)
    kept = jbb.fit(HIERARCHICAL, data)
    expected = kept.summary(), kept["spread"].median
    monkeypatch.setattr(posterior, "_MOST_KEPT", 0)
    again = jbb.fit(HIERARCHICAL, data)
    assert again.summary().equals(expected[0]) and (again["spread"].median == expected[1]).all()


def test_predictions_of_a_batch_of_betas_are_beta_binomial():
    data = simulated(5)
    predicted = jbb.fit(jbb.Pooled(), data).predict(30)
    truth = stats.betabinom(30, data.successes.sum(1) + 0.5, data.failures.sum(1) + 0.5)
    assert predicted.probability(4) == pytest.approx(truth.pmf(4), abs=1e-8)
    assert predicted.cdf([[3], [20]]) == pytest.approx(truth.cdf([[3], [20]]), abs=1e-8)
    assert predicted.sd == pytest.approx(truth.std())
    assert (predicted.median == truth.median()).all()


def test_many_groups_together_are_as_each_by_itself(monkeypatch):
    generator = np.random.default_rng(1)
    trials = generator.integers(1, 2000, 90)
    data = jbb.Counts(
        np.append(generator.binomial(trials, generator.beta(3, 300, 90)), 9), [*trials, 10]
    )
    together = jbb.fit(HIERARCHICAL, data).groups()
    monkeypatch.setattr(group_marginals, "_FEWEST_TOGETHER", np.inf)
    rates = jbb.fit(HIERARCHICAL, data).rates
    for place, (_, row) in enumerate(together.iterrows()):
        assert_same(row, rates.take(place))


@pytest.mark.parametrize(
    ("most_trials", "base", "priors"),
    [
        (50, -0.5, {}),
        (40, -3.5, {"spread": "HalfCauchy(0.5)"}),
        (2000, -2, {"spread": "HalfNormal(0.05)"}),
    ],
)
def test_effects_are_those_of_each_data_set(most_trials, base, priors):
    arms = paired((12, 5), most_trials, base)
    batch = jbb.effect(*arms, priors=priors)
    summary = batch.summary()
    for i in range(0, 12, 4):
        one, table = jbb.effect(*(arm[i] for arm in arms), priors=priors), batch.table.loc[i]
        assert (abs(table["log_evidence"] - one.table["log_evidence"]) <= table["error"]).all()
        for name, row in summary.loc[i].iterrows():
            assert one[name].cdf(np.log(row["lower"])) == pytest.approx(0.025, abs=4e-5)


@pytest.mark.parametrize("sd", [0, 0.01, 0.1, 0.3, 3, 40])
def test_normal_means_of_a_step(sd):
    stencils = Stencils(np.array([-1.0]), np.array([1.0]), np.array([0.18]), 300)
    means = np.array([-20, -2.5, 0.1, 6])
    found = stencils.normal_means(means, sd + 0 * means) @ special.expit(stencils.points)
    truth = integrate.quad_vec(
        lambda z: special.expit(means + sd * z) * stats.norm.pdf(z), -9, 9, epsabs=1e-12
    )[0]
    assert found == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("zeros", [0, 0.1])
def test_very_many_groups_from_the_mode_and_on_few_nodes(monkeypatch, zeros):
    generator = np.random.default_rng(2)
    trials, rates = generator.integers(1, 25, 5000), generator.beta(2, 6, 5000)
    data = jbb.Counts(generator.binomial(trials, rates * (generator.random(5000) > zeros)), trials)
    monkeypatch.setattr(adaptive, "_LONG", 0)
    fast = jbb.compare(data)
    fast.table  # noqa: B018
    monkeypatch.setattr(adaptive, "_MANY_GROUPS", np.inf)
    monkeypatch.setattr(criteria, "_MANY_GROUPS", np.inf)
    slow = jbb.compare(data)
    missed = abs(fast.table - slow.table.drop(columns="converged")).drop(columns="converged")
    assert (missed["log_evidence"] <= fast.table["error"] + slow.table["error"]).all()
    assert missed["dic"].max() < 1e-3
    assert abs(fast.pointwise - slow.pointwise).max().max() < 1e-6


def test_very_many_tables_from_the_mode(monkeypatch):
    arms = paired((1800,), 400, -1)
    fast = jbb.effect(*arms)
    monkeypatch.setattr(adaptive, "_MANY_GROUPS", np.inf)
    monkeypatch.setattr("jbb.models.hints.normal.on_a_box", lambda *_: None)
    slow = jbb.effect(*arms)
    assert fast.table["log_evidence"].tolist() == pytest.approx(
        slow.table["log_evidence"], abs=1e-6
    )
    assert_same(fast["spread"].describe(), slow["spread"])


def test_a_traced_batch_under_vmap_has_each_data_set_s_value_and_gradient():
    data = simulated(520, groups=4)
    data = jbb.Counts(
        np.vstack([data.successes, [5000, 0, 1, 1]]), np.vstack([data.trials, [9000] * 4])
    )

    def one(scale, successes, trials):
        model = jbb.Hierarchical(spread=jbb.HalfNormal(scale))
        return jbb.log_evidence(model, jbb.Counts(successes, trials))

    with jax.enable_x64():
        both = jax.jit(jax.vmap(jax.value_and_grad(one), (None, 0, 0)))
        values, slopes = jax.device_get(both(1.0, data.successes, data.trials))
    below, at, above = (
        jbb.evidence(jbb.Hierarchical(spread=jbb.HalfNormal(s)), data).log_evidence
        for s in (0.995, 1, 1.005)
    )
    assert values == pytest.approx(at, abs=2e-6)
    assert slopes == pytest.approx((above - below) / 0.01, abs=5e-4, rel=5e-4)


def test_the_zero_share_and_the_overall_rate_against_a_mixture_of_betas():
    """Given which zeros are structural, the share and the rate are independent Betas."""
    fitted = jbb.fit(jbb.ZeroInflated(), jbb.Counts([1, 6, 0, 0], [4, 15, 7, 1]))
    cases = [(1 + k, 5 - k, 7.5, 12.5 + sampled) for k, sampled in [(2, 0), (1, 7), (1, 1), (0, 8)]]
    weights = np.array([special.beta(*case[:2]) * special.beta(*case[2:]) for case in cases])
    (a, b, c, d), weights = np.array(cases).T, weights / weights.sum()
    for probability in QUANTILES.values():
        share, rate = (
            fitted[name].quantile(probability) for name in ("zero_share", "overall_rate")
        )
        assert weights @ stats.beta.cdf(share, a, b) == pytest.approx(probability, abs=5e-6)
        above = integrate.quad_vec(
            lambda p, rate=rate: stats.beta.pdf(p, c, d) * stats.beta.cdf(1 - rate / p, a, b),
            rate,
            1,
        )[0]
        assert 1 - weights @ above == pytest.approx(probability, abs=5e-6)
