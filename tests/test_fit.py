"""Posteriors and predictions, against the worked examples and the slow reference."""

import jax
import known
import numpy as np
import pandas as pd
import pytest
import reference
from scipy import interpolate, optimize, special, stats

import jbb

TEXTBOOK = jbb.standard_models("textbook")
CONTROL, TREATMENT = map(jbb.datasets.eczema().arm, ("control", "treatment"))


def six(value):
    return pytest.approx(value, abs=1e-6)


def test_germination():
    data = jbb.datasets.germination()
    separate, pooled = (jbb.fit(TEXTBOOK[name], data) for name in ("separate", "pooled"))
    assert (list(separate.rates.alpha), list(separate.rates.beta)) == ([36, 16], [16, 6])
    assert (pooled["rate"].alpha, pooled["rate"].beta) == (51, 21)


def test_drinkers():
    data = jbb.datasets.drinkers()
    pooled = jbb.fit(TEXTBOOK["pooled"], data)
    row = pooled.summary().loc["rate", ["mean", "lower", "upper"]]
    assert list(row) == six([0.358974, 0.323907, 0.394803])
    assert 100 * pooled.predict(7).probability(0) == six(4.522163)
    zeros = pooled.check().statistics.loc["zeros"]
    assert (zeros["observed"], zeros["expected"]) == (22, six(4.522163))
    assert zeros["at_least"] < 0.001
    inflated = jbb.fit(TEXTBOOK["zero_inflated"], data)
    assert list(inflated.summary().loc[["rate", "zero_share"], "mean"]) == six([0.452900, 0.213539])
    assert inflated.check().findings == ["The checks find nothing that the model fails to explain."]
    # The share's posterior is Beta(1 + structural zeros, 1 + the other groups), averaged.
    structural = inflated.groups()["structural_zero"]
    assert (1 + 22 * structural.iloc[0]) / 102 == six(0.213539)
    assert not structural.iloc[1:].any()


@pytest.mark.parametrize(
    ("priors", "data", "truth"),
    [
        ("textbook", TREATMENT, {"mean": 0.714984, "Silny 2006": 0.708786}),
        ("textbook", CONTROL, {"mean": 0.442189, "Silny 2006": 0.189535}),
        ("default", TREATMENT, {"mean": 0.751434, "spread": 0.314311, "Silny 2006": 0.744643}),
        ("default", CONTROL, {"mean": 0.442174, "spread": 0.739148, "Silny 2006": 0.224741}),
    ],
)
def test_eczema(priors, data, truth):
    posterior = jbb.fit(jbb.standard_models(priors)["hierarchical"], data)
    means = dict(posterior.summary()["mean"]) | dict(posterior.groups()["mean"])
    assert {name: means[name] for name in truth} == six(truth)


@pytest.mark.parametrize(
    ("successes", "trials", "expected"),
    [
        ([20, 20], 2e7, {"upper": 4.44e-6, "mean": 1.36e-6}),
        ([20], 2e7, {"median": 1.23e-6}),
        ([1, 2], [1200, 2500], {"upper": 0.00687}),
        ([0, 0, 0], [150, 300, 550], {"upper": 0.0103}),
    ],
)
def test_a_few_groups_at_a_rare_rate(successes, trials, expected):
    data = jbb.Counts(successes, trials)
    found = jbb.fit(jbb.Hierarchical(), data)["mean"].describe()
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.005)
    mirrored = jbb.fit(jbb.Hierarchical(), jbb.Counts(data.failures, data.trials))["mean"]
    assert 1 - mirrored.interval()[0] == pytest.approx(found["upper"], rel=1e-3)


@pytest.mark.parametrize("name", ["hierarchical", "zero_inflated_hierarchical"])
def test_estimates_do_not_depend_on_how_rare_the_rate_is(name):
    model, sizes = jbb.standard_models()[name], np.array([1e5, 1e10])
    batch = jbb.fit(model, jbb.Counts([[3, 8, 0]] * 2, np.outer(sizes, [1, 2, 1])))
    rare, rarer = (batch.summary().loc[i].loc["mean"].to_numpy() * sizes[i] for i in (0, 1))
    assert rare == pytest.approx(rarer, rel=0.01)


def test_only_a_default_prior_is_scaled_and_only_in_estimates():
    data, given = jbb.Counts([20, 20], 2e7), jbb.Hierarchical(jbb.Beta(0.5, 0.5))
    posterior = jbb.fit(jbb.Hierarchical(), data)
    assert f"mean ~ Beta(0.5, {0.1 * (2e7 + 1) / 20.5:.10g})" in " ".join(repr(posterior).split())
    assert jbb.fit(given, data)["mean"].mean == pytest.approx(2.074e-3, rel=1e-3)
    assert jbb.evidence(jbb.Hierarchical(), data) == jbb.evidence(given, data)
    frame = pd.DataFrame({"site": "a", "successes": data.successes, "trials": data.trials})
    assert jbb.screen(frame, "site")["mean"].item() == pytest.approx(posterior["mean"].mean, 1e-3)


def test_single_trials_say_nothing_of_repeated_ones():
    data = jbb.Counts([0, 1], 1, frequency=[60, 40])
    posterior = jbb.fit(jbb.Hierarchical(), data)
    assert posterior.pass_at(1) == pytest.approx(40.5 / 101, abs=1e-5)
    for beyond in (lambda: posterior.pass_at([1, 100]), lambda: posterior.predict(2, group=1)):
        with pytest.raises(jbb.InputError, match="nothing beyond k = 1"):
            beyond()
    one_rate = jbb.fit(jbb.Pooled(), data).pass_at(2)
    assert one_rate == pytest.approx(1 - stats.betabinom.pmf(0, 2, 40.5, 60.5))


def test_draws_have_a_limit():
    posterior = jbb.fit(jbb.Pooled(), CONTROL)
    for many in (lambda: posterior.draws(10**9), lambda: posterior.simulate(replicates=10**8)):
        with pytest.raises(jbb.InputError, match="the limits are"):
            many()


def test_a_moment_that_does_not_exist_is_not_a_number():
    posterior = jbb.fit(jbb.Hierarchical(), CONTROL)
    assert posterior["concentration"].mean == np.inf
    assert 1 < posterior["concentration"].median < 100
    assert "infinite" in repr(posterior)
    assert np.isfinite(jbb.fit(TEXTBOOK["hierarchical"], CONTROL)["concentration"].sd)


def cumulative(x, masses):
    """The integral of an even grid's masses up to any point, along the last axis."""
    spline = interpolate.make_interp_spline(np.arange(x.shape[-1]), masses.T, k=7).antiderivative()
    first, step = np.atleast_1d(x[..., 0], x[..., 1] - x[..., 0])

    def below(point):
        places = np.clip((point - first) / step, 0, x.shape[-1] - 1)
        return np.trace(spline(places).reshape(len(places), -1))

    return below


@pytest.mark.parametrize(
    "name",
    ["eczema control", "rare events", "tiny beside huge", "two modes in dispersion", "all zeros"],
)
def test_means_and_quantiles_against_the_slow_reference(name):
    data = known.counts(name)
    posterior = jbb.fit(jbb.Hierarchical(), data)
    largest = max((data.successes + 0.5) / (data.trials + 1))
    prior = (0.5, max(0.5, 0.1 / largest))
    x, u, logs = reference.hierarchical_grid(data.successes, data.trials, prior, step=0.1)
    x, u, weights = (a.astype(float) for a in (x, u, np.exp(logs - logs.max())))
    weights /= weights.sum()
    for parameter, natural, nodes, masses in (
        ("mean", special.expit, u, weights),
        ("spread", np.exp, x, weights.sum(axis=1)),
    ):
        mean = np.sum(masses * natural(nodes))
        sd = np.sum(masses * (natural(nodes) - mean) ** 2) ** 0.5
        below = cumulative(nodes, masses)
        quantiles = [
            natural(optimize.brentq(lambda at, p=p, f=below: f(at) - p, -60, 60, xtol=1e-13))
            for p in (0.5, 0.025, 0.975)
        ]
        found = posterior.summary().loc[parameter]
        assert list(found) == pytest.approx([mean, sd, *quantiles], abs=1e-4 * sd), parameter
        assert posterior[parameter].probability_above(quantiles[2]) == pytest.approx(0.025, 1e-3)


@pytest.mark.parametrize("name", ["eczema control", "rare events", "all or nothing"])
def test_a_derived_quantity_has_the_quantiles_that_it_has_as_a_parameter(name):
    same = jbb.Hierarchical(jbb.Beta(2, 2), concentration=jbb.Gamma(4, 0.5))
    one, other = (
        jbb.fit(m, known.counts(name)).summary() for m in (TEXTBOOK["hierarchical"], same)
    )
    assert ((one - other).abs().max(axis=1) / one["sd"]).max() < 1e-4


def test_group_rates_against_the_slow_reference():
    y, n = np.array([0, 2, 30, 19, 8, 0]), np.array([40, 35, 41, 20, 30, 0])
    x, u, logs = (a.astype(float) for a in reference.hierarchical_grid(y, n))
    weights = np.exp(logs - special.logsumexp(logs))
    alpha, beta = (np.exp(-2 * x)[:, None] * (1 + np.exp(sign * u)) for sign in (1, -1))
    posterior = jbb.fit(jbb.Hierarchical(), jbb.Counts(y, n))
    for row in posterior.groups().itertuples():
        a, b = alpha + row.successes, beta + row.trials - row.successes
        assert row.mean == pytest.approx(np.sum(weights * a / (a + b)), abs=1e-4 * row.sd)
        for level, found in ((0.025, row.lower), (0.5, row.median), (0.975, row.upper)):
            near = np.clip(found + np.array([-1e-4, 1e-4]) * row.sd, 0, 1)
            low, high = (np.sum(weights * special.betainc(a, b, end)) for end in near)
            assert low < level < high
    assert posterior.rate().interval() == pytest.approx(posterior.rate(6).interval())


def test_many_groups_on_few_nodes_get_the_same_rates_as_one_on_many():
    generator = np.random.default_rng(0)
    trials = generator.integers(1, 300, 100)
    data = jbb.Counts(generator.binomial(trials, generator.beta(3, 9, 100)), trials)
    posterior = jbb.fit(jbb.Hierarchical(), data)
    for index in (trials.argmin(), trials.argmax()):
        row, alone = posterior.groups().iloc[index], posterior.rate(index + 1).describe()
        assert dict(row[list(alone)]) == pytest.approx(alone, abs=2e-5 * row["sd"])


def test_extreme_conjugate_posteriors():
    uniform = TEXTBOOK["pooled"]
    bounds = [jbb.fit(uniform, jbb.Counts(0, n))["rate"].quantile(0.95) for n in (25, 5000)]
    assert bounds == pytest.approx([1 - 0.05 ** (1 / 26), 1 - 0.05 ** (1 / 5001)])
    assert jbb.fit(uniform, jbb.Counts(1e8 - 1, 2e8 - 2))["rate"].median == pytest.approx(
        0.5, 1e-12
    )


@pytest.mark.parametrize("model", jbb.standard_models().values(), ids=lambda model: model.name)
def test_predictions_are_ratios_of_evidence(model):
    y, n = list(CONTROL.successes), list(CONTROL.trials)
    posterior, alone = jbb.fit(model, CONTROL), jbb.evidence(model, CONTROL).log_evidence
    joint = [jbb.evidence(model, jbb.Counts([*y, k], [*n, 4])).log_evidence for k in range(5)]
    truth = np.exp(np.array(joint) - alone)
    assert list(posterior.predict(4).probabilities) == pytest.approx(truth, abs=2e-5)
    assert posterior.pass_at(4) == pytest.approx(1 - truth[0], abs=2e-5)
    # Four more failures in Silny's group, which has no success to reorder.
    longer = jbb.evidence(model, jbb.Counts(y, [*n[:-1], 14])).log_evidence
    assert posterior.pass_at(4, "Silny 2006") == pytest.approx(-np.expm1(longer - alone), abs=2e-5)


def test_the_prior_from_historical_controls_recovers_a_beta():
    fixed = jbb.fit(jbb.Hierarchical(alpha=3, beta=9), CONTROL).as_prior(components=1)
    assert (fixed.alpha, fixed.effective_sample_size) == pytest.approx((3, 12), rel=1e-4)


def test_a_posterior_serves_as_the_next_prior():
    first = jbb.fit(jbb.Pooled(), jbb.Counts(3, 10))
    assert jbb.fit(jbb.Pooled(first.as_prior()), jbb.Counts(4, 5))["rate"].alpha == 7.5


def test_a_number_names_the_group_that_is_shown_under_it():
    for labels in (None, [1, 2, 3], [7, 1, 0]):
        posterior = jbb.fit(jbb.Separate(), jbb.Counts([1, 5, 9], 10, groups=labels))
        shown = posterior.groups().rename(index=str).loc["1", "mean"]
        assert posterior.predict(10, group=1).mean == pytest.approx(10 * shown)


def test_seeds_and_sizes_as_people_give_them():
    posterior = jbb.fit(jbb.Pooled(), CONTROL)
    one, two = (
        posterior.draws(1e3, key(1))["rate"] for key in (jax.random.key, jax.random.PRNGKey)
    )
    assert (len(one), list(one)) == (1000, list(two))
    for slip in (lambda: posterior.predict([5, 10]), lambda: posterior.draws(seed=-1)):
        with pytest.raises(jbb.InputError, match="one whole number"):
            slip()
    with pytest.raises(jbb.InputError, match="one data set"):
        posterior.simulate([[10, 10], [10, 10]])


def test_independent_draws_follow_the_posterior():
    posterior = jbb.fit(jbb.ZeroInflated(jbb.Hierarchical()), CONTROL)
    draws = posterior.draws(20_000, seed=1)
    for name in ("mean", "spread", "zero_share", "overall_rate"):
        assert stats.kstest(draws[name], posterior[name].cdf).pvalue > 0.001, name
    assert stats.kstest(draws["group_rate"][:, 0], posterior.rate(position=0).cdf).pvalue > 0.001


def test_simulation_from_the_prior_and_the_posterior():
    model = jbb.ZeroInflated(jbb.Hierarchical(alpha=2, beta=3), 0.25)
    truth = 0.75 * stats.betabinom.pmf(range(6), 5, 2, 3) + 0.25 * (np.arange(6) == 0)
    drawn = jbb.simulate(model, [5] * 20_000, seed=3).successes
    assert stats.chisquare(np.bincount(drawn), 20_000 * truth).pvalue > 0.001
    posterior = jbb.fit(jbb.Hierarchical(), CONTROL)
    drawn = posterior.simulate([5], replicates=20_000).successes[:, 0]
    expected = 20_000 * posterior.predict(5).probabilities
    assert stats.chisquare(np.bincount(drawn), expected, sum_check=False).pvalue > 0.001


@pytest.mark.parametrize(
    "model", [jbb.Pooled(), jbb.Hierarchical()], ids=["pooled", "hierarchical"]
)
def test_a_batch_has_the_summaries_of_its_data_sets(model):
    arms = (TREATMENT, CONTROL)
    batch = jbb.fit(model, jbb.Counts([a.successes for a in arms], [a.trials for a in arms]))
    for index, arm in enumerate(arms):
        alone = jbb.fit(model, arm)
        np.testing.assert_allclose(batch.summary().loc[index], alone.summary(), rtol=1e-4)
        np.testing.assert_allclose(batch.groups().loc[index], alone.groups(), rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "data", "words"),
    [
        (jbb.Hierarchical(), jbb.Counts([50] * 8, 100), "vary less than any of the models allows"),
        (
            jbb.ZeroInflated(jbb.Hierarchical()),
            jbb.Counts([0, 1, 0, 0, 1], 1),
            "spread and zero share are not identified",
        ),
        (jbb.Pooled(jbb.Beta(80, 20)), CONTROL, "in conflict with the data"),
        (TEXTBOOK["hierarchical"], known.counts("rare events"), "in conflict with the data"),
    ],
)
def test_notes(model, data, words):
    assert words in " ".join(jbb.fit(model, data).notes)
    assert jbb.fit(jbb.Hierarchical(), CONTROL).notes == []


def test_rates_that_follow_the_trials_get_a_note():
    def notes(*counts, **frequency):
        return " ".join(jbb.fit(jbb.Separate(), jbb.Counts(*counts, **frequency)).notes)

    generator, trials = np.random.default_rng(0), np.tile([2, 10**6], 100)
    for rates in (0, 1e-5, 1, generator.beta(2, 5, 200)):
        assert "number of trials" not in notes(generator.binomial(trials, rates), trials)
    note = notes([1, 300], [10, 1000], frequency=[50, 50])
    assert "0.300 in the larger groups and 0.100 in the smaller" in note


def test_the_checks_name_an_outlying_group():
    data = jbb.Counts([300, 310, 295, 305, 290, 302, 298, 380], 1000, groups=list("abcdefgh"))
    findings = " ".join(jbb.fit(jbb.Pooled(), data).check().findings)
    assert "more variation" in findings
    assert "out of line with the model: h." in findings


def test_surgical(real_data):
    rate = jbb.fit(TEXTBOOK["separate"], jbb.read(real_data / "surgical.csv")).rate(position=3)
    assert (rate.mean, *rate.interval()) == pytest.approx((0.0578, 0.0430, 0.0746), abs=5e-4)


@pytest.mark.parametrize("mirrored", [False, True])
def test_a_tiny_group_with_no_event_does_not_set_the_scale(mirrored):
    def fitted(events, trials):
        counts = np.subtract(trials, events) if mirrored else events
        return jbb.fit(jbb.Hierarchical(), jbb.Counts(counts, trials)).model

    assert fitted([20, 20, 0], [20_000_000] * 2 + [3]) == fitted([20, 20], [20_000_000] * 2)
    assert fitted([0, 0], [100_000, 2]) == fitted([0], [100_000])
