"""Mixtures of Betas as priors, and as what a fit says of a new group."""

import jax
import numpy as np
import pytest
import reference
from numpyro.infer.util import log_density
from scipy import integrate, optimize, special, stats

import jbb

WEIGHTS, ALPHA, BETA = np.array([0.7, 0.3]), np.array([20.0, 2.0]), np.array([60.0, 1.5])
PRIOR = jbb.BetaMixture(WEIGHTS, ALPHA, BETA)
CONTROL = jbb.datasets.eczema().arm("control")
# Made up: eight control arms at a rate near a quarter.
HISTORY = jbb.Counts([25, 11, 17, 8, 41, 5, 12, 9], [110, 42, 55, 40, 140, 21, 75, 33])


def density(rate):
    return stats.beta.pdf(np.expand_dims(rate, -1), ALPHA, BETA) @ WEIGHTS


def integral(function, upper=1):
    return integrate.quad(function, 0, upper, epsabs=0, epsrel=1e-11, points=[upper / 4])[0]


@pytest.mark.parametrize("model", [jbb.Pooled(PRIOR), jbb.Separate(PRIOR)], ids=repr)
def test_closed_forms_against_quadrature(model):
    y, n = np.array([3, 15, 0]), np.array([12, 20, 4])
    data, sets = jbb.Counts(y, n), [[0], [1], [2]] if model.rates_per_group else [[0, 1, 2]] * 3

    def joint(rate, groups):
        return density(rate) * stats.binom.pmf(y[groups], n[groups], rate).prod()

    def mass(groups, times=lambda rate: 1, upper=1):
        return integral(lambda rate: joint(rate, groups) * times(rate), upper)

    logs = np.log([mass(groups) for groups in sets])
    result, posterior = jbb.compare(data, [model]), jbb.fit(model, data)
    evidence = logs.sum() if model.rates_per_group else logs[0]
    assert result.table["log_evidence"].item() == pytest.approx(evidence, abs=1e-9)
    for index, (row, groups) in enumerate(zip(posterior.groups().itertuples(), sets, strict=True)):
        whole, others = mass(groups), [group for group in groups if group != index]
        assert row.mean == pytest.approx(mass(groups, lambda rate: rate) / whole)
        assert mass(groups, upper=row.upper) / whole == pytest.approx(0.975, abs=1e-8)
        assert result.pointwise.iloc[index, 0] == pytest.approx(np.log(whole / mass(others)))
    drawn = posterior.draws(5000)["group_rate"][:, 1]
    assert stats.kstest(drawn, posterior.rate(position=1).cdf).pvalue > 0.001


def test_a_posterior_is_a_mixture_again():
    first = jbb.fit(jbb.Pooled(PRIOR), jbb.Counts(3, 12))
    in_steps = jbb.fit(jbb.Pooled(first.as_prior()), jbb.Counts(15, 20))
    at_once = jbb.fit(jbb.Pooled(PRIOR), jbb.Counts(18, 32))
    assert in_steps["rate"].describe() == pytest.approx(at_once["rate"].describe())
    other = jbb.fit(jbb.Pooled(0.5), jbb.Counts(0, 0))
    result = jbb.contrast(at_once, other)
    assert result.probability_greater == pytest.approx(at_once["rate"].probability_above(0.5))
    assert result["ratio"].mean == pytest.approx(2 * at_once["rate"].mean)


@pytest.mark.parametrize(
    "shapes", [((20, 60), (2, 1.5)), ((40_000, 50_000), (1, 1))], ids=["smooth", "a spike"]
)
def test_as_a_hierarchical_mean_against_the_slow_reference(shapes):
    model = jbb.Hierarchical(jbb.BetaMixture(WEIGHTS, *np.transpose(shapes)))
    grids = [reference.hierarchical_grid(CONTROL.successes, CONTROL.trials, s) for s in shapes]
    masses = [weight * np.exp(logs) for weight, (_, _, logs) in zip(WEIGHTS, grids, strict=True)]
    total = float(sum(mass.sum() for mass in masses))
    mean = sum((m / (1 + np.exp(-u))).sum() for m, (_, u, _) in zip(masses, grids, strict=True))
    assert jbb.evidence(model, CONTROL).log_evidence == pytest.approx(np.log(total), abs=1e-6)
    with jax.enable_x64():
        assert jbb.log_evidence(model, CONTROL) == pytest.approx(np.log(total), abs=1e-6)
    assert jbb.fit(model, CONTROL)["mean"].mean == pytest.approx(float(mean / total), abs=5e-6)


def test_the_numpyro_program_has_its_density():
    with jax.enable_x64():
        program = jbb.numpyro_model(jbb.Pooled(PRIOR), jbb.Counts(3, 12))
        found, _ = log_density(program, (), {}, {"rate": 0.4})
    assert found == pytest.approx(np.log(density(0.4) * stats.binom.pmf(3, 12, 0.4)), abs=1e-5)


def test_effective_sample_size_is_the_expected_local_information_ratio():
    def ratio(rate, step=1e-5):
        logs = np.log(density(rate + step * rate * (1 - rate) * np.array([-1, 0, 1])))
        return -np.diff(logs, 2)[0] / (step**2 * rate * (1 - rate)) * density(rate)

    rates = (1 - np.cos(np.linspace(0, np.pi, 4001)[1:-1])) / 2
    expected = integrate.simpson([ratio(rate, 1e-3) for rate in rates], x=rates)
    assert PRIOR.effective_sample_size == pytest.approx(expected, rel=1e-3)
    assert jbb.BetaMixture([1], [0.5], [7]).effective_sample_size == 7.5


def test_effective_sample_size_is_predictively_consistent():
    """After any number of trials, the posterior's is that much larger on average."""
    y = np.arange(11)
    chances = stats.betabinom.pmf(y[:, None], 10, ALPHA, BETA) @ WEIGHTS
    sizes = [jbb.fit(jbb.Pooled(PRIOR), jbb.Counts(k, 10)).as_prior() for k in y]
    after = chances @ [prior.effective_sample_size for prior in sizes]
    assert after == pytest.approx(PRIOR.effective_sample_size + 10, rel=1e-6)


def test_where_that_ratio_diverges_the_size_is_that_of_the_moments():
    prior = jbb.BetaMixture([1, 1], [0.5, 0.9], [3, 9])
    assert prior.effective_sample_size == pytest.approx(
        prior.mean * (1 - prior.mean) / prior.sd**2 - 1
    )


def exact_update(history, successes, trials):
    """The mean and interval of a new group's rate, from the slow reference on all the groups."""
    y, n = np.append(history.successes, successes), np.append(history.trials, trials)
    mean = jbb.fit(jbb.Hierarchical(), history).model.mean
    x, u, logs = reference.hierarchical_grid(y, n, (mean.alpha, mean.beta))
    x, u, weights = (
        a.astype(float) for a in (x, u, np.exp(logs - reference.log_sum(logs.ravel())))
    )
    alpha, beta = (np.exp(-2 * x)[:, None] * (1 + np.exp(sign * u)) for sign in (1, -1))
    alpha, beta = alpha + successes, beta + trials - successes

    def quantile(p):
        return optimize.brentq(
            lambda r: np.sum(weights * special.betainc(alpha, beta, r)) - p, 0, 1
        )

    return [np.sum(weights * alpha / (alpha + beta)), quantile(0.025), quantile(0.975)]


@pytest.mark.parametrize("successes", [5, 15])
def test_history_as_a_prior_gives_way_as_the_whole_model_does(successes):
    posterior = jbb.fit(jbb.Hierarchical(), HISTORY)
    rate = jbb.fit(jbb.Pooled(posterior.as_prior()), jbb.Counts(successes, 20))["rate"]
    exact = exact_update(HISTORY, successes, 20)
    assert [rate.mean, *rate.interval()] == pytest.approx(exact, abs=0.06 * rate.sd)


def test_ankylosing_spondylitis(real_data):
    posterior = jbb.fit(jbb.Hierarchical(), jbb.read(real_data / "ankylosing_spondylitis.csv"))
    for prior, expected, within in (
        (posterior.as_prior(), [0.589, 0.367, 0.800], 0.002),
        (posterior.as_prior(components=1), [0.47, 0.33, 0.62], 0.005),
    ):
        rate = jbb.fit(jbb.Pooled(prior), jbb.Counts(15, 20))["rate"]
        assert [rate.mean, *rate.interval()] == pytest.approx(expected, abs=within)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (jbb.Hierarchical(), jbb.Counts([20, 20], 2e7)),
        (jbb.Hierarchical(), jbb.Counts([99, 100, 100], 100)),
        (jbb.ZeroInflated(), jbb.datasets.drinkers()),
    ],
)
def test_the_printed_prior_is_the_prior_and_predicts_as_the_fit_does(model, data):
    posterior = jbb.fit(model, data)
    prior, trials = posterior.as_prior(), int(data.trials[0]) // 4
    assert isinstance(prior, jbb.BetaMixture) and 0 < prior.effective_sample_size < np.inf
    assert jbb.Pooled(repr(prior)) == jbb.Pooled(prior)
    counts = [0, 1, trials - 1, trials]
    found = jbb.fit(jbb.Pooled(prior), jbb.Counts(0, 0)).predict(trials).probability(counts)
    assert found == pytest.approx(posterior.predict(trials).probability(counts), abs=0.003)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("BetaMixture([1, 1], [1, 2], [3])", "same length"),
        ("BetaMixture([1, -1], [1, 2], [3, 4])", "weights must be above 0"),
        ("BetaMixture([1, 1], [1, 2])", r"write BetaMixture\(weights, alpha, beta\)"),
        ("BetaMixture([1, x], [1, 2], [3, 4])", "'x' is not a number"),
        ("Beta([1, 2], 3)", "not a number"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(jbb.InputError, match=message):
        jbb.Pooled(text)
